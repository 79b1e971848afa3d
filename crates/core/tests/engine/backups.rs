//! The sealed pieces of a backup, and power cuts during a restore.

use flexcrypt_core::{CounterPolicy, ErrorKind, Integrity, Result, Volume};

use crate::rig::{
    EXTRA_CRYPT, Image, Pieces, Rig, finish_sweep, flakes_by_crypt, link, read, secret, tiny_format,
};

const SIZE: u64 = 512 << 10;

fn blank(rig: &Rig) -> Rig {
    rig.with_image(Image::blank(rig.format.store_bytes().unwrap(), true))
}

fn content(volume: &Volume) -> Vec<u8> {
    read(volume, 0..volume.size_bytes()).unwrap()
}

#[test]
fn a_cut_restore_leaves_no_volume_or_the_whole_one() {
    for seed in 0..12 {
        let rig = Rig::new(tiny_format(SIZE), seed);
        let (volume, _) = rig.create_filled(SIZE * 3 / 4);
        volume.zero(20_000, 50_000).unwrap();
        let (pieces, whole) = (Pieces::of(&volume), content(&volume));
        // Over the same volume, later commits and roots lie in wait under the same key.
        for round in 0..seed {
            volume.write(round * 9000, &[7; 9000]).unwrap();
            volume.flush().unwrap();
        }
        let later = content(&volume);
        volume.flush().unwrap();
        drop(volume);
        let target = if seed % 3 == 0 { blank(&rig) } else { rig.with_image(rig.device.copy()) };
        target.device.behave(|behaviour| behaviour.cuts_per_sync = 6);
        assert_eq!(pieces.restore(&target).unwrap(), 0);

        let (mut refused, mut restored) = (0, 0);
        for cut in target.device.take_log().cuts {
            let Ok(volume) = target.after(cut).open() else {
                refused += 1;
                continue;
            };
            let found = content(&volume);
            // Until its keys are gone, the volume that was there is untouched.
            assert!(found == whole || found == later && seed % 3 != 0, "seed {seed}");
            restored += u32::from(found == whole);
            volume.write(0, &[9; 20_000]).unwrap();
            volume.close().unwrap();
        }
        assert!(refused > 0 && restored > 0, "seed {seed}");
        let volume = target.with_image(target.device.cut()).open().unwrap();
        assert!(content(&volume) == whole && volume.check(&mut |_, _| Ok(())).unwrap().is_clean());
        rig.host.check_nonces().unwrap();
    }
}

#[test]
fn a_backup_follows_every_change_of_settings() {
    let changes: [fn(&Volume) -> Result<()>; 7] = [
        |volume| volume.pin(8192, 40_960, EXTRA_CRYPT),
        |volume| volume.pin(65_536, 65_536, "adiantum"),
        |volume| volume.rekey(&[(0, &secret(0).1)]),
        |volume| volume.resize(SIZE + 4096),
        |volume| volume.add_mirror("chacha20", None),
        |volume| volume.resize(SIZE / 2 + 4096),
        |volume| volume.drop_region(0),
    ];
    for integrity in [Integrity::Merkle, Integrity::Compress, Integrity::Entropy] {
        let mut format = tiny_format(SIZE);
        (format.extra_room_bytes, format.integrity) = (32, integrity);
        if integrity == Integrity::Entropy {
            format.crypt = "adiantum".into();
        }
        let rig = Rig::new(format, 1);
        let (volume, _) = rig.create_filled(SIZE);
        volume.write(50_000, &[1; 50_000]).unwrap();
        for (step, change) in changes.into_iter().enumerate() {
            change(&volume).unwrap();
            for is_finished in [false, true] {
                if is_finished {
                    finish_sweep(&volume).unwrap();
                }
                let (pieces, target) = (Pieces::of(&volume), blank(&rig));
                pieces.check(&target).and_then(|()| pieces.restore(&target)).unwrap();
                let copy = target.open().unwrap();
                assert!(content(&copy) == content(&volume), "{integrity:?} {step}");
                if is_finished {
                    assert_eq!(flakes_by_crypt(&copy), flakes_by_crypt(&volume));
                }
                copy.rekey(&[(0, &secret(0).1)]).and_then(|()| finish_sweep(&copy)).unwrap();
            }
        }
        rig.host.check_nonces().unwrap();
    }
}

#[test]
fn only_the_right_pieces_make_a_volume() {
    let rig = Rig::new(tiny_format(SIZE), 2);
    let (volume, _) = rig.create_filled(SIZE / 4);
    let old = Pieces::of(&volume);
    volume.write(0, &[1; 4096]).unwrap();
    let good = Pieces::of(&volume);
    let edits: [&dyn Fn(&mut Pieces); 9] = [
        &|pieces| pieces.chunks.swap(1, 2),
        &|pieces| drop(pieces.chunks.pop()),
        &|pieces| pieces.chunks.push(good.chunks[0].clone()),
        &|pieces| pieces.chunks[0].clone_from(&old.chunks[0]),
        &|pieces| pieces.summary.clone_from(&old.summary),
        &|pieces| pieces.chunks[3][100] ^= 1,
        &|pieces| pieces.chunks[3][9000] ^= 1,
        &|pieces| pieces.chunks[3].truncate(8192),
        &|pieces| pieces.summary[5000] ^= 1,
    ];
    for edit in edits {
        let (mut pieces, target) = (good.clone(), blank(&rig));
        edit(&mut pieces);
        assert_eq!(pieces.check(&target).unwrap_err().kind(), ErrorKind::Damaged);
        assert_eq!(pieces.restore(&target).unwrap_err().kind(), ErrorKind::Damaged);
        assert!(target.open().is_err());
    }
}

#[test]
fn a_restored_volume_opens_only_once_it_is_accepted() {
    let rig = Rig::new(tiny_format(SIZE), 3);
    let (volume, _) = rig.create_filled(SIZE);
    volume.attach_counter(link("sim:first", 0), false).unwrap();
    let (pieces, whole, mut target) = (Pieces::of(&volume), content(&volume), blank(&rig));
    drop(volume);
    pieces.restore(&target).unwrap();
    assert_eq!(target.open().err().unwrap().kind(), ErrorKind::RolledBack);
    rig.open().unwrap().close().unwrap();
    target.access.counter = CounterPolicy::Accept;
    assert!(content(&target.open().unwrap()) == whole);
    assert_eq!(rig.open().err().unwrap().kind(), ErrorKind::RolledBack);
}

#[test]
fn half_a_restore_is_no_volume_even_with_its_header() {
    let rig = Rig::new(tiny_format(SIZE), 20);
    let pieces = Pieces::of(&rig.create_filled(SIZE).0);
    let target = blank(&rig);
    let restore = pieces.unlock(&target).unwrap().restore(target.device.store(0), &target.access);
    restore.unwrap().add(&pieces.chunks[0]).unwrap();
    let mut image = target.device.copy();
    image.set_block(0, std::sync::Arc::new(*pieces.summary.first_chunk().unwrap()));
    assert_eq!(rig.with_image(image).open().err().unwrap().kind(), ErrorKind::Damaged);
}

#[test]
fn a_backup_does_not_outlive_the_keys_that_it_began_with() {
    let changes: [fn(&Volume) -> Result<()>; 2] =
        [Volume::erase, |it| it.rekey(&[(0, &secret(0).1)])];
    for change in changes {
        let (volume, _) = Rig::new(tiny_format(SIZE), 21).create_filled(SIZE);
        let backup = volume.backup();
        change(&volume).unwrap();
        assert!(backup.chunk(0).is_err() && backup.moment().is_err());
    }
}
