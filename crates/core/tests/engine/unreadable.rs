//! A block that will not read is never given up, except by a repair or a salvage.

use flexcrypt_core::{Content, ErrorKind, Result, Volume};

use crate::rig::{BLOCK, BLOCK_BYTES, Rig, finish_sweep, layout, read, secret, tiny_format};

const SIZE: u64 = 128 << 10;

/// A closed, full volume, with its content and the blocks of its region that are in use.
fn closed() -> (Rig, Vec<u8>, Vec<u64>) {
    let rig = Rig::new(tiny_format(SIZE), 1);
    let (volume, data) = rig.create_filled(SIZE);
    volume.close().unwrap();
    let mut blocks = rig.device.cut().used_blocks();
    blocks.retain(|&block| block >= layout::log(64).end);
    (rig, data, blocks)
}

fn fail_reads(rig: &Rig, blocks: &[u64]) {
    rig.device.behave(|behaviour| behaviour.unreadable = blocks.iter().copied().collect());
}

#[test]
fn background_work_waits_for_a_block_and_loses_nothing() {
    let jobs: [fn(&Volume) -> Result<()>; 3] = [
        |volume| volume.rekey(&[(0, &secret(0).1)]),
        |volume| volume.add_mirror("chacha20", None),
        |volume| volume.pin(0, SIZE, "chacha8"),
    ];
    let (closed, data, blocks) = closed();
    for job in jobs {
        let mut waits = 0;
        for &block in &blocks {
            let rig = closed.with_image(closed.device.cut());
            fail_reads(&rig, &[block]);
            let volume = rig.open().unwrap();
            job(&volume).unwrap();
            if let Err(error) = finish_sweep(&volume) {
                assert_eq!(error.kind(), ErrorKind::Io, "block {block}: {error}");
                waits += 1;
            }
            fail_reads(&rig, &[]);
            finish_sweep(&volume).unwrap();
            assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean(), "block {block}");
            assert!(read(&volume, 0..SIZE).unwrap() == data, "block {block}");
        }
        assert!(waits >= SIZE / BLOCK_BYTES);
    }
}

#[test]
fn a_fill_copies_all_that_it_can_before_it_waits() {
    let rig = Rig::new(tiny_format(SIZE), 1);
    let volume = rig.create().unwrap();
    rig.device.take_log();
    volume.write(0, &[7; SIZE as usize]).unwrap();
    let first = rig.device.take_log().written[0];
    volume.add_mirror("chacha20", None).unwrap();
    fail_reads(&rig, &[first]);
    finish_sweep(&volume).unwrap_err();
    let copied = volume.status().unwrap().regions[1].bytes_by_cipher["chacha20"];
    assert_eq!(copied, SIZE - u64::from(volume.nugget_bytes()));
}

#[test]
fn a_close_keeps_the_journal_when_the_checkpoint_cannot_read() {
    let (closed, mut data, blocks) = closed();
    let volume = closed.open().unwrap();
    closed.device.take_log();
    data[..BLOCK].fill(9);
    volume.write(0, &data[..BLOCK]).unwrap();
    let journalled = closed.device.take_log().written;
    volume.flush().unwrap();
    let crashed = closed.device.cut();
    for unreadable in [journalled, blocks] {
        let rig = closed.with_image(crashed.clone());
        let volume = rig.open().unwrap();
        fail_reads(&rig, &unreadable);
        assert_eq!(volume.close().unwrap_err().kind(), ErrorKind::Io);
        fail_reads(&rig, &[]);
        assert!(read(&rig.open().unwrap(), 0..SIZE).unwrap() == data);
    }
}

#[test]
fn a_repair_frees_a_checkpoint_that_waits_for_a_bad_sector() {
    let (rig, data, _) = closed();
    let volume = rig.open().unwrap();
    rig.device.take_log();
    volume.write(0, &[9; BLOCK]).unwrap();
    fail_reads(&rig, &rig.device.take_log().written);
    assert_eq!(volume.checkpoint().unwrap_err().kind(), ErrorKind::Io);
    let found = volume.check(&mut |_, _| Ok(())).unwrap();
    assert_eq!((found.unreadable_bytes, found.damaged_bytes), (BLOCK_BYTES, BLOCK_BYTES));
    assert_eq!(found.bad_copies, found.unreadable_copies);
    assert!(found.damaged_snapshots.is_empty() && !found.snapshots_lost);

    let left = volume.repair(&mut |_, _| Ok(())).unwrap();
    assert_eq!((left.damaged_bytes, left.damaged[0].start), (BLOCK_BYTES, 0));
    assert_eq!(read(&volume, 0..1).unwrap_err().kind(), ErrorKind::Damaged);
    assert!(read(&volume, BLOCK_BYTES..SIZE).unwrap() == data[BLOCK..]);
    volume.close().unwrap();
}

#[test]
fn a_scan_and_a_backup_give_up_only_when_told_to() {
    let (rig, _, blocks) = closed();
    fail_reads(&rig, &blocks[blocks.len() - 1..]);
    let volume = rig.open_read_only().unwrap();
    let scan = |salvage| {
        let mut skipped = 0;
        volume.scan_with(0..SIZE, salvage, &mut |bytes, content| {
            skipped += if matches!(content, Content::Damaged) { bytes.count() } else { 0 };
            Ok(())
        })?;
        Result::<_>::Ok(skipped)
    };
    assert_eq!(scan(false).unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(scan(true).unwrap(), BLOCK);
    assert_eq!(volume.backup().chunk(7).err().unwrap().kind(), ErrorKind::Io);
    assert_eq!(volume.backup().salvage(true).chunk(7).unwrap().lost_bytes, BLOCK_BYTES);
}

#[test]
fn roots_that_will_not_read_are_an_error_and_no_damage() {
    let (rig, ..) = closed();
    fail_reads(&rig, &layout::ROOTS);
    assert_eq!(rig.open().err().unwrap().kind(), ErrorKind::Io);
}
