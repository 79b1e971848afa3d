//! Snapshots: what they cost, and how they meet damage, a full store, threads and the other features.
//! The simulator covers crashes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flexcrypt_core::{ErrorKind, Format, Switch, Volume};

use crate::damage::{OnPanic, flipped};
use crate::rig::{
    BLOCK, BLOCK_BYTES, Call, Fault, Rig, Rng, SCHEMES, finish_sweep, layout, read, secret,
    tiny_format,
};

const MIB: u64 = 1 << 20;

fn read_snapshot(volume: &Volume, name: &str) -> flexcrypt_core::Result<Vec<u8>> {
    let snapshot = volume.open_snapshot(name)?;
    let mut bytes = vec![0xa5; snapshot.size_bytes() as usize];
    volume.image(Some(&snapshot)).read(0, &mut bytes).map(|()| bytes)
}

fn kept_bytes(volume: &Volume) -> u64 {
    volume.status().unwrap().snapshot_bytes
}

/// A full volume, its snapshot `old`, and what that holds. Every other flake has changed since.
fn half_changed(format: Format) -> (Rig, Volume, Vec<u8>) {
    let rig = Rig::new(format, 1);
    let (volume, data) = rig.create_filled(rig.format.size_bytes);
    volume.create_snapshot("old", 7).unwrap();
    for offset in (0..volume.size_bytes()).step_by(2 * BLOCK) {
        volume.write(offset, &[1; BLOCK]).unwrap();
    }
    (rig, volume, data)
}

#[test]
fn an_overwrite_keeps_one_flake_however_many_snapshots_share_it_and_deleting_frees_it() {
    let rig = Rig::new(Format::new(16 * MIB, "aes256-gcm"), 1);
    let (volume, data) = rig.create_filled(16 * MIB);
    (0..20).for_each(|number| volume.create_snapshot(&format!("s{number}"), 0).unwrap());
    let (pages, on_host) = (kept_bytes(&volume), rig.device.cut().allocated_bytes());
    for _ in 0..2 {
        (0..512).for_each(|at| volume.write(at * 32 * 1024, &[1; BLOCK]).unwrap());
    }
    assert!((2 * MIB..2 * MIB * 105 / 100).contains(&(kept_bytes(&volume) - pages)));
    for number in 0..19 {
        assert!(volume.snapshots().unwrap().iter().all(|it| it.unique_bytes == 0));
        volume.delete_snapshot(&format!("s{number}")).unwrap();
        finish_sweep(&volume).unwrap();
    }
    assert_eq!(volume.snapshots().unwrap()[0].unique_bytes, 2 * MIB);
    assert!(read_snapshot(&volume, "s19").unwrap() == data);
    let with_kept = rig.device.cut().allocated_bytes();
    volume.delete_snapshot("s19").unwrap();
    finish_sweep(&volume).unwrap();
    assert_eq!(kept_bytes(&volume), 0);
    assert!(rig.device.cut().allocated_bytes() + 2 * MIB <= with_kept, "{on_host} before");
}

#[test]
fn over_a_thousand_snapshots_with_long_names_each_keep_their_moment() {
    let rig = Rig::new(tiny_format(16 * BLOCK_BYTES), 1);
    let (volume, name) = (rig.create().unwrap(), |number: u64| format!("{number:é>120}"));
    for number in 0..1100 {
        volume.write(number % 16 * BLOCK_BYTES, &number.to_le_bytes()).unwrap();
        volume.create_snapshot(&name(number), number).unwrap();
    }
    (0..1100).filter(|it| it % 3 != 0).for_each(|it| volume.delete_snapshot(&name(it)).unwrap());
    finish_sweep(&volume).unwrap();
    volume.close().unwrap();
    let volume = rig.open_read_only().unwrap();
    let listed = volume.snapshots().unwrap();
    assert!(listed.iter().map(|it| it.unix_seconds).eq((0..1100).step_by(3)));
    for number in (18..1100).step_by(3) {
        let bytes = read_snapshot(&volume, &name(number)).unwrap();
        for then in number - 15..=number {
            assert_eq!(bytes[then as usize % 16 * BLOCK..][..8], then.to_le_bytes());
        }
    }
}

#[test]
fn a_full_store_fails_the_write_keeps_the_snapshot_and_lets_it_be_deleted() {
    let rig = Rig::new(Format::new(8 * MIB, "aes256-gcm"), 1);
    let (volume, data) = rig.create_filled(8 * MIB);
    volume.create_snapshot("old", 0).unwrap();
    rig.device.behave(|behaviour| behaviour.full = true);
    let fails = |at: &u64| volume.write(at * MIB, &[1; MIB as usize]).is_err();
    let offset = (0..8).find(fails).expect("a write needs room") * MIB;
    assert_eq!(volume.zero(offset, 4 * MIB).unwrap_err().kind(), ErrorKind::NoSpace);
    assert!(read(&volume, offset..8 * MIB).unwrap() == data[offset as usize..]);
    assert!(read_snapshot(&volume, "old").unwrap() == data);
    volume.delete_snapshot("old").unwrap();
    volume.write(offset, &[1; BLOCK]).unwrap();
    volume.close().unwrap();
}

#[test]
fn any_kind_of_write_finishes_a_revert_that_a_passing_fault_interrupted() {
    let writes: [fn(&Volume) -> flexcrypt_core::Result<()>; 3] = [
        |volume| volume.write(0, &[0; BLOCK]),
        |volume| volume.write_scratch(0, &mut [0; BLOCK]),
        |volume| volume.zero(0, BLOCK_BYTES),
    ];
    for write in writes {
        let interrupted = |after| {
            let (rig, volume, data) = half_changed(Format::new(MIB, "aes256-gcm"));
            let fault = Fault { call: Some(Call::Read), after, count: u64::MAX };
            rig.device.behave(|behaviour| behaviour.fault = Some(fault));
            volume.revert_to_snapshot("old", false).expect_err("no fault came late enough");
            rig.device.behave(|behaviour| behaviour.fault = None);
            (read(&volume, 0..MIB).unwrap() == data).then_some((rig, volume, data))
        };
        let (rig, volume, mut data) = (0..).step_by(16).find_map(interrupted).unwrap();
        write(&volume).unwrap();
        volume.close().unwrap();
        let volume = rig.open().unwrap();
        assert!(read_snapshot(&volume, "old").unwrap() == data);
        data[..BLOCK].fill(0);
        assert!(read(&volume, 0..MIB).unwrap() == data);
    }
}

#[test]
fn writes_do_not_repeat_a_revert_that_a_bad_sector_holds_up() {
    let interrupted = |after| {
        let rig = Rig::new(Format::new(8 * MIB, "aes256-gcm"), 1);
        let (volume, data) = rig.create_filled(8 * MIB);
        volume.create_snapshot("old", 0).unwrap();
        volume.zero(0, 7 * MIB).and_then(|()| volume.checkpoint()).unwrap();
        rig.device.take_log();
        volume.zero(7 * MIB, MIB).unwrap();
        let kept_last = rig.device.take_log().written;
        let fault = Fault { call: Some(Call::Read), after, count: u64::MAX };
        rig.device.behave(|behaviour| behaviour.fault = Some(fault));
        volume.revert_to_snapshot("old", false).expect_err("no fault came late enough");
        rig.device.behave(|behaviour| behaviour.fault = None);
        let has_begun = read(&volume, 0..8 * MIB).unwrap() == data;
        has_begun.then_some((rig, volume, data, kept_last[kept_last.len() * 3 / 4]))
    };
    let (rig, volume, data, sector) = (0..).step_by(4).find_map(interrupted).unwrap();
    rig.device.behave(|behaviour| behaviour.unreadable = [sector].into());
    let blocks_for_a_write = || {
        rig.device.take_log();
        assert_eq!(volume.write(0, &data[..BLOCK]).unwrap_err().kind(), ErrorKind::Io);
        rig.device.take_log().written.len()
    };
    assert!(blocks_for_a_write() > 1000 && blocks_for_a_write() == 0);
    rig.device.behave(|behaviour| behaviour.unreadable.clear());
    volume.write(0, &data[..BLOCK]).unwrap();
    assert!(read(&volume, 0..8 * MIB).unwrap() == data);
}

#[test]
fn a_log_that_lacks_what_a_revert_or_a_shrink_built_on_is_damage() {
    let changes: [fn(&Volume) -> flexcrypt_core::Result<()>; 2] =
        [|volume| volume.revert_to_snapshot("old", false), |volume| volume.resize(BLOCK_BYTES)];
    let mut refusals = 0;
    for change in changes {
        let (rig, volume, data) = half_changed(tiny_format(24 * BLOCK_BYTES));
        volume.checkpoint().and_then(|()| change(&volume)).unwrap();
        let (due, whole) = (read(&volume, 0..volume.size_bytes()).unwrap(), rig.device.cut());
        for first in whole.used_blocks().into_iter().filter(|it| layout::log(64).contains(it)) {
            let mut image = whole.clone();
            (first..layout::log(64).end).for_each(|at| image.set_block(at, [0; BLOCK].into()));
            match rig.with_image(image).open_read_only() {
                Ok(volume) => {
                    assert!(read(&volume, 0..volume.size_bytes()).unwrap() == due);
                    assert!(read_snapshot(&volume, "old").unwrap() == data);
                }
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Damaged);
                    refusals += 1;
                }
            }
        }
    }
    assert!(refusals > 0);
}

#[test]
fn a_refused_revert_gives_back_the_room_that_it_took() {
    let rig = Rig::new(Format::new(8 * MIB, "aes256-gcm"), 1);
    let (volume, _) = rig.create_filled(8 * MIB);
    volume.create_snapshot("old", 0).unwrap();
    volume.zero(0, 7 * MIB).and_then(|()| volume.checkpoint()).unwrap();
    rig.device.take_log();
    volume.zero(7 * MIB, MIB).unwrap();
    let kept_last = rig.device.take_log().written;
    volume.close().unwrap();
    let mut image = rig.device.cut();
    let harmed = kept_last[kept_last.len() / 4];
    image.set_block(harmed, flipped(image.block(harmed), &mut Rng::new(2)));

    let volume = rig.with_image(image).open().unwrap();
    assert_eq!(volume.revert_to_snapshot("old", false).unwrap_err().kind(), ErrorKind::Damaged);
    assert!(volume.extents(0, 8 * MIB, 99).unwrap().iter().all(|extent| !extent.written));
}

#[test]
fn a_mirror_keeps_any_one_harmed_block_from_costing_a_snapshot() {
    let (rig, volume, data) = half_changed(tiny_format(24 * BLOCK_BYTES));
    volume.add_mirror("chacha20", None).and_then(|_| finish_sweep(&volume)).unwrap();
    volume.close().unwrap();
    let (whole, mut rng) = (rig.device.cut(), Rng::new(2));
    for index in whole.used_blocks() {
        let (_context, mut image) = (OnPanic(format!("block {index}")), whole.clone());
        image.set_block(index, flipped(whole.block(index), &mut rng));
        let volume = rig.with_image(image).open_read_only().unwrap();
        assert!(read_snapshot(&volume, "old").unwrap() == data);
        assert!(!volume.snapshots().unwrap()[0].damaged);
        assert!(volume.check(&mut |_, _| Ok(())).unwrap().damaged_snapshots.is_empty());
    }
}

#[test]
fn a_temporary_snapshot_gives_way_to_a_write_and_is_gone_after_a_crash() {
    let (rig, volume, _) = half_changed(Format::new(8 * MIB, "aes256-gcm"));
    volume.delete_snapshot("old").unwrap();
    finish_sweep(&volume).unwrap();
    let snapshot = volume.temporary_snapshot().unwrap();
    volume.write(0, &[2; 8 * BLOCK]).unwrap();
    volume.flush().unwrap();

    let crashed = rig.with_image(rig.device.cut()).open().unwrap();
    assert!(kept_bytes(&crashed) > 0);
    finish_sweep(&crashed).unwrap();
    assert_eq!((crashed.snapshots().unwrap(), kept_bytes(&crashed)), (vec![], 0));

    rig.device.behave(|behaviour| behaviour.full = true);
    (0..2048).for_each(|at| volume.write(at * BLOCK_BYTES, &[3; BLOCK]).unwrap());
    assert!(snapshot.has_given_way());
    volume.image(Some(&snapshot)).read(0, &mut [0]).unwrap_err();
}

#[test]
fn a_volume_that_never_had_a_snapshot_takes_no_temporary_one_and_sets_no_flag() {
    let rig = Rig::new(tiny_format(MIB), 1);
    let (volume, flags) = (rig.create().unwrap(), || rig.device.copy().block(0)[17]);
    assert!(volume.temporary_snapshot().is_none() && volume.snapshots().unwrap().is_empty());
    for name in ["", "a\nb", &"x".repeat(256)] {
        assert_eq!(volume.create_snapshot(name, 0).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(flags(), 0);
    volume.create_snapshot("a", 0).unwrap();
    assert_eq!(flags(), 1);
}

#[test]
fn rekey_switch_and_mirror_reach_what_snapshots_keep_under_each_scheme() {
    for (integrity, crypt) in [(Default::default(), "chacha8")].into_iter().chain(SCHEMES) {
        let mut format = tiny_format(64 * BLOCK_BYTES);
        (format.integrity, format.crypt, format.extra_room_bytes) = (integrity, crypt.into(), 32);
        let (rig, volume, data) = half_changed(format);
        let ciphers = || volume.snapshots().unwrap()[0].ciphers.clone();
        assert_eq!(ciphers(), [crypt]);

        let mut switch = Switch::to("chacha20");
        switch.converge = true;
        volume.switch(&switch).and_then(|()| finish_sweep(&volume)).unwrap();
        assert_eq!(ciphers(), ["chacha20"]);

        // Once it ends the old key is gone, so whatever it missed would no longer read.
        volume.rekey(&[(0, &secret(0).1)]).and_then(|()| finish_sweep(&volume)).unwrap();
        assert!(read_snapshot(&volume, "old").unwrap() == data);

        volume.add_mirror("aes256-gcm", Some(rig.second_store())).unwrap();
        finish_sweep(&volume).and_then(|()| volume.drop_region(0)).unwrap();
        assert_eq!(ciphers(), ["aes256-gcm"]);
        volume.revert_to_snapshot("old", false).unwrap();
        assert!(read(&volume, 0..volume.size_bytes()).unwrap() == data);
    }
}

#[test]
fn a_snapshot_outlives_a_shrink_and_is_reverted_to_only_once_it_fits() {
    let (_rig, volume, data) = half_changed(tiny_format(64 * BLOCK_BYTES));
    volume.resize(5 * BLOCK_BYTES).and_then(|()| finish_sweep(&volume)).unwrap();
    assert!(read_snapshot(&volume, "old").unwrap() == data);
    assert_eq!(
        volume.revert_to_snapshot("old", false).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    volume.resize(70 * BLOCK_BYTES).unwrap();
    volume.write(69 * BLOCK_BYTES, &[1]).unwrap();
    volume.revert_to_snapshot("old", false).unwrap();
    assert!(read(&volume, 0..70 * BLOCK_BYTES).unwrap() == [data, vec![0; 6 * BLOCK]].concat());
}

#[test]
fn any_harmed_or_replayed_block_gives_the_right_snapshot_or_an_error_that_check_reports() {
    let (rig, volume, data) = half_changed(tiny_format(24 * BLOCK_BYTES));
    volume.checkpoint().unwrap();
    let (earlier, later) = (rig.device.cut(), read(&volume, 0..volume.size_bytes()).unwrap());
    volume.create_snapshot("new", 0).unwrap();
    volume.zero(0, 9 * BLOCK_BYTES).and_then(|()| volume.close()).unwrap();
    let (whole, mut rng, mut refusals) = (rig.device.cut(), Rng::new(2), 0);
    for index in whole.used_blocks() {
        for block in [flipped(whole.block(index), &mut rng), earlier.block(index).clone()] {
            let (_context, mut image) = (OnPanic(format!("block {index}")), whole.clone());
            image.set_block(index, block);
            let volume = rig.with_image(image).open().unwrap();
            let report = volume.check(&mut |_, _| Ok(())).unwrap();
            let mut lost = Vec::new();
            for (name, due) in [("old", &data), ("new", &later)] {
                match read_snapshot(&volume, name) {
                    Ok(found) => assert!(found == *due),
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Damaged);
                        let is_named = report.damaged_snapshots.contains(&name.into());
                        assert!(is_named || report.damaged_bytes > 0, "{report:?}");
                        lost.push(name);
                    }
                }
            }
            if let [name, ..] = report.damaged_snapshots.as_slice() {
                let refused = volume.revert_to_snapshot(name, false).unwrap_err();
                assert_eq!(refused.kind(), ErrorKind::Damaged);
                assert!(read(&volume, 0..BLOCK_BYTES).unwrap() == [0; BLOCK]);
                refusals += 1;
            }
            volume.repair(&mut |_, _| Ok(())).unwrap();
            lost.iter().for_each(|name| volume.delete_snapshot(name).unwrap());
            finish_sweep(&volume).unwrap();
            let left = volume.check(&mut |_, _| Ok(())).unwrap();
            assert!(left.is_clean() || report.damaged_bytes > 0, "{left:?}");
        }
    }
    assert!(refusals >= 12);
}

#[test]
fn a_snapshot_taken_and_read_under_writers_is_one_moment() {
    let rig = Rig::new(tiny_format(32 * BLOCK_BYTES), 1);
    let (volume, is_done) = (rig.create().unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for half in [0, 16] {
            let (volume, is_done) = (&volume, &is_done);
            // Each half counts up flake by flake, so at any moment its numbers are consecutive.
            scope.spawn(move || {
                for count in (0u64..).take_while(|_| !is_done.load(Relaxed)) {
                    volume.write((half + count % 16) * BLOCK_BYTES, &count.to_le_bytes()).unwrap();
                }
            });
        }
        let look = || {
            for round in 0..40 {
                let name = round.to_string();
                volume.create_snapshot(&name, 0).unwrap();
                let bytes = read_snapshot(&volume, &name).unwrap();
                for half in bytes.chunks(16 * BLOCK) {
                    let counts =
                        half.chunks(BLOCK).map(|it| u64::from_le_bytes(*it.first_chunk().unwrap()));
                    assert!(counts.clone().max().unwrap() - counts.min().unwrap() < 16);
                }
                assert!(read_snapshot(&volume, &name).unwrap() == bytes);
                if round % 3 != 0 {
                    volume.delete_snapshot(&name).and_then(|()| finish_sweep(&volume)).unwrap();
                }
            }
        };
        let outcome = scope.spawn(look).join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
}
