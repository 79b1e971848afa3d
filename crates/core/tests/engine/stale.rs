//! The last good copy of a mirrored volume's data is never destroyed unasked.

use flexcrypt_core::{ErrorKind, RegionRole, Volume};

use crate::rig::{BLOCK, Fault, Image, Rig, SECOND_STORE, finish_sweep, read, tiny_format};

const SIZE: u64 = 128 << 10;

fn mirrored() -> (Rig, Volume, Vec<u8>) {
    let rig = Rig::new(tiny_format(SIZE), 1);
    let (volume, data) = rig.create_filled(SIZE);
    volume.add_mirror("chacha20", Some(rig.second_store())).unwrap();
    finish_sweep(&volume).unwrap();
    (rig, volume, data)
}

fn role(volume: &Volume, region: usize) -> RegionRole {
    volume.status().unwrap().regions[region].role
}

fn with_second_store_of(mut image: Image, old: &Image) -> Image {
    for block in image.used_blocks().into_iter().filter(|&block| block >= SECOND_STORE) {
        image.set_block(block, old.block(block).clone());
    }
    image
}

/// Zeros the last flake in the second store.
fn damaged(rig: &Rig) -> Rig {
    let mut image = rig.device.cut();
    image.set_block(*image.used_blocks().last().unwrap(), [0; BLOCK].into());
    rig.with_image(image)
}

#[test]
fn an_old_copy_of_a_store_never_costs_data_however_little_it_is_behind() {
    for (flushes, closes) in [(1, true), (1, false), (2, false), (3, false)] {
        let (rig, volume, mut data) = mirrored();
        volume.checkpoint().unwrap();
        let old = rig.device.copy();
        for flake in 0..flushes {
            data[flake * BLOCK..][..BLOCK].fill(5);
            volume.write((flake * BLOCK) as u64, &[5; BLOCK]).unwrap();
            volume.flush().unwrap();
        }
        closes.then(|| volume.close().unwrap());
        for way in [0, 1] {
            let mut image = with_second_store_of(rig.device.cut(), &old);
            image.way.store = way;
            let volume = rig.with_image(image).open().unwrap();
            // One missing commit is what a crash leaves, and opening makes it good.
            if closes || flushes > 1 {
                assert_eq!(role(&volume, 1), RegionRole::Filling);
                volume.drop_region(0).unwrap_err();
            }
            finish_sweep(&volume).unwrap();
            volume.drop_region(0).unwrap();
            assert!(read(&volume, 0..SIZE).unwrap() == data, "{flushes}, {closes}, {way}");
        }
    }
}

#[test]
fn damage_stays_on_record_until_it_is_mended() {
    let (rig, volume, data) = mirrored();
    volume.close().unwrap();
    let rig = damaged(&rig);
    let volume = rig.open().unwrap();
    assert_eq!(volume.check(&mut |_, _| Ok(())).unwrap().bad_copies, 1);

    let volume = rig.with_image(rig.device.cut()).open().unwrap();
    assert_eq!(volume.drop_region(0).unwrap_err().kind(), ErrorKind::WouldOverwrite);
    assert!(volume.repair(&mut |_, _| Ok(())).unwrap().is_clean());
    volume.drop_region(0).unwrap();
    assert!(read(&volume, 0..SIZE).unwrap() == data);
}

#[test]
fn a_read_only_check_hands_over_what_it_found() {
    let (rig, volume, _) = mirrored();
    volume.close().unwrap();
    let rig = damaged(&rig);
    let volume = rig.open_read_only().unwrap();
    assert!(volume.unsaved_damage_note().is_none());
    volume.check(&mut |_, _| Ok(())).unwrap();
    assert_eq!(rig.device.take_log().changes, 0);
    volume.unsaved_damage_note().unwrap().write_to(rig.device.store(0)).unwrap();

    let volume = rig.open().unwrap();
    assert_eq!(volume.drop_region(0).unwrap_err().kind(), ErrorKind::WouldOverwrite);
    volume.drop_region_with(0, true).unwrap();
}

#[test]
fn a_good_store_that_fails_is_not_left_for_a_damaged_one() {
    let (rig, volume, data) = mirrored();
    volume.close().unwrap();
    let rig = damaged(&rig);
    let volume = rig.open().unwrap();
    volume.check(&mut |_, _| Ok(())).unwrap();
    rig.device.behave(|it| (it.fault, it.spared) = (Some(Fault::outage(0)), Some(1)));
    assert_eq!(volume.write(0, &data[..BLOCK]).unwrap_err().kind(), ErrorKind::Io);
    rig.device.behave(|behaviour| behaviour.fault = None);
    assert!(read(&volume, 0..SIZE).unwrap() == data);
}

#[test]
fn a_stale_store_is_not_refilled_from_a_damaged_one() {
    let (rig, volume, data) = mirrored();
    volume.close().unwrap();
    let alone = damaged(&rig).alone(1);
    let volume = alone.open().unwrap();
    assert_eq!(read(&volume, 0..SIZE).unwrap_err().kind(), ErrorKind::Damaged);
    volume.close().unwrap();

    let rig = rig.with_image(alone.device.cut());
    assert_eq!(role(&rig.open().unwrap(), 0), RegionRole::Stale);
    assert!(read(&rig.alone(0).open_read_only().unwrap(), 0..SIZE).unwrap() == data);
}

#[test]
fn a_drop_notices_that_the_survivor_was_replaced_while_open() {
    let (rig, volume, _) = mirrored();
    let old = rig.device.copy();
    volume.write(0, b"newer").unwrap();
    volume.checkpoint().unwrap();
    rig.device.replace(with_second_store_of(rig.device.copy(), &old));
    assert_eq!(volume.drop_region(0).unwrap_err().kind(), ErrorKind::WouldOverwrite);
    assert_eq!(read(&volume, 0..5).unwrap(), b"newer");
}

#[test]
fn a_store_from_a_fork_of_the_pair_never_makes_ours_stale() {
    let (rig, volume, _) = mirrored();
    volume.close().unwrap();
    let fork = rig.with_image(rig.device.cut());
    for (rig, flushes) in [(&rig, 1), (&fork, 5)] {
        let volume = rig.open().unwrap();
        for _ in 0..flushes {
            volume.write(0, &[flushes]).unwrap();
            volume.checkpoint().unwrap();
        }
        volume.close().unwrap();
    }
    let mixed = rig.with_image(with_second_store_of(rig.device.cut(), &fork.device.cut()));
    assert!(mixed.open().err().unwrap().to_string().contains("each used without the other"));
    assert_eq!(mixed.device.take_log().written, []);
}
