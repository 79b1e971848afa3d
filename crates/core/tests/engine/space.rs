//! What a volume costs its store, in space and in traffic. These are counts, never timings.

use flexcrypt_core::{ErrorKind, Format, Volume};

use crate::rig::{BLOCK_BYTES, Rig, Rng, read, secret};

const MIB: u64 = 1 << 20;

fn default_rig(size_bytes: u64) -> Rig {
    Rig::new(Format::new(size_bytes, "aes256-gcm"), 0)
}

fn fill(volume: &Volume, request_bytes: u64) {
    let data = vec![7; request_bytes as usize];
    for request in 0..volume.size_bytes() / request_bytes {
        volume.write(request * request_bytes, &data).unwrap();
    }
}

#[test]
fn each_route_stays_within_its_write_amplification() {
    let rig = default_rig(128 * MIB);
    let volume = rig.create().unwrap();
    let measure = |route: &str, limit: f64, work: &dyn Fn()| {
        rig.device.take_log();
        let before = volume.status().unwrap().io;
        work();
        volume.checkpoint().unwrap();
        let (after, log) = (volume.status().unwrap().io, rig.device.take_log());
        let stored = log.written.len() as u64 * BLOCK_BYTES;
        assert_eq!(after.store_written_bytes - before.store_written_bytes, stored);
        let ratio = stored as f64 / (after.written_bytes - before.written_bytes) as f64;
        println!("{route}: {ratio:.3} bytes stored per byte written");
        assert!((1.0..=limit).contains(&ratio), "{route}: {ratio:.3} is over {limit}");
    };
    measure("first fill", 1.05, &|| fill(&volume, 128 << 10));
    measure("overwrite in 1 MiB requests", 1.05, &|| fill(&volume, MIB));
    measure("overwrite in 128 KiB requests", 1.1, &|| fill(&volume, 128 << 10));
    measure("random 4 KiB overwrite", 2.5, &|| {
        let mut rng = Rng::new(1);
        for _ in 0..16_384 {
            volume.write(rng.below(128 * MIB / BLOCK_BYTES) * BLOCK_BYTES, &[8; 4096]).unwrap();
        }
    });
}

#[test]
fn trimmed_space_goes_back_to_the_host() {
    let rig = default_rig(32 * MIB);
    let volume = rig.create().unwrap();
    let allocated = || rig.device.cut().allocated_bytes();
    let empty = allocated();
    // The second pass moves nuggets, so that they no longer lie where they began.
    fill(&volume, MIB);
    fill(&volume, MIB);
    volume.checkpoint().unwrap();
    let full = allocated();
    assert!(full >= empty + 32 * MIB);

    for nugget in 0..64 {
        volume.zero(nugget * MIB / 2, MIB / 4).unwrap();
    }
    volume.checkpoint().unwrap();
    assert_eq!((full - allocated() + MIB / 4) / MIB, 16);
    volume.zero(0, 32 * MIB).unwrap();
    volume.close().unwrap();
    // Pages and spare slots stay allocated.
    assert_eq!((full - allocated() + MIB / 4) / MIB, 32);
    assert!(read(&rig.open().unwrap(), 0..32 * MIB).unwrap().iter().all(|&byte| byte == 0));
}

#[test]
fn the_store_is_little_larger_than_the_volume() {
    for size in [BLOCK_BYTES, MIB, 100 * MIB, 500 * MIB, 1 << 30, 16 << 30, 100 << 30, 1 << 40] {
        let overhead = Format::new(size, "chacha20").store_bytes().unwrap() - size;
        let allowance = size * 3 / 100 + if size <= 1 << 30 { 32 * MIB } else { 0 };
        assert!(overhead <= allowance, "{overhead} bytes on top of {size}");
    }
}

#[test]
fn a_new_tebibyte_takes_little_space_and_little_traffic() {
    let rig = default_rig(1 << 40);
    let volume = rig.create().unwrap();
    volume.write((1 << 40) - 3, b"end").unwrap();
    volume.close().unwrap();
    assert!(rig.device.take_log().written.len() < 100);
    assert!(rig.device.cut().allocated_bytes() <= 128 * MIB);
    let volume = rig.open().unwrap();
    assert!(volume.status().unwrap().io.store_read_bytes <= 32 * MIB);
    assert_eq!(read(&volume, (1 << 40) - 4..1 << 40).unwrap(), b"\0end");
}

#[test]
fn a_full_host_refuses_new_data_and_recovers_when_space_is_freed() {
    let rig = default_rig(8 * MIB);
    let volume = rig.create().unwrap();
    volume.write(0, b"kept").unwrap();
    volume.flush().unwrap();
    rig.device.behave(|behaviour| behaviour.full = true);
    assert_eq!(volume.write(4 * MIB, &[1; 8192]).unwrap_err().kind(), ErrorKind::NoSpace);
    drop(volume);

    let volume = rig.open().unwrap();
    assert_eq!(read(&volume, 0..4).unwrap(), b"kept");
    rig.device.behave(|behaviour| behaviour.full = false);
    volume.write(4 * MIB, &[1; 8192]).unwrap();
    volume.close().unwrap();
}

#[test]
fn ranges_outside_the_volume_are_refused_whole() {
    let volume = default_rig(MIB).create().unwrap();
    for offset in [MIB - 1, MIB, u64::MAX - 1, u64::MAX] {
        let results = [
            volume.read(offset, &mut [0; 2]),
            volume.write(offset, &[1; 2]),
            volume.zero(offset, 2),
        ];
        for result in results {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfRange);
        }
    }
    assert_eq!(volume.zero(1, u64::MAX).unwrap_err().kind(), ErrorKind::OutOfRange);
    volume.write(MIB, &[]).unwrap();
    assert_eq!(read(&volume, MIB - 1..MIB).unwrap(), [0]);
}

#[test]
fn a_rekey_that_failed_half_way_does_not_cover_a_slot_removed_later() {
    let rig = default_rig(8 * MIB);
    let volume = rig.create().unwrap();
    let (kept, (slot, removed)) = (secret(0).1, secret(1));
    volume.set_key_slot(1, Some((&slot, &removed))).unwrap();
    volume.write(0, b"old").unwrap();
    volume.checkpoint().unwrap();
    rig.device.take_log();
    volume.write(0, b"the checkpoint must read this from the journal").unwrap();
    let journalled = rig.device.take_log().written;
    rig.device.behave(|behaviour| behaviour.unreadable.extend(journalled));
    assert_eq!(volume.rekey(&[(0, &kept), (1, &removed)]).unwrap_err().kind(), ErrorKind::Io);
    rig.device.behave(|behaviour| behaviour.unreadable.clear());
    volume.set_key_slot(1, None).unwrap();
    assert!(!volume.can_join_rekey());
}
