//! Forward and Selective switching put each flake under the crypt that was asked for, and no sooner.

use flexcrypt_core::{ErrorKind, OnRead, Switch, Volume};

use crate::rig::{
    BLOCK, BLOCK_BYTES, EXTRA_CRYPT, Rig, finish_sweep, flakes_by_crypt, read, secret, tiny_format,
};

const NUGGET: u64 = 4 * BLOCK_BYTES;

/// Ten nuggets of four flakes, under AES-GCM.
fn filled() -> (Rig, Volume, Vec<u8>) {
    let rig = Rig::new(tiny_format(20 * NUGGET), 0);
    let (volume, data) = rig.create_filled(10 * NUGGET);
    (rig, volume, data)
}

fn switch(volume: &Volume, crypt: &str, change: impl FnOnce(&mut Switch)) {
    let mut switch = Switch::to(crypt);
    change(&mut switch);
    volume.switch(&switch).unwrap();
}

fn after_reading(volume: &Volume, flake: u64) -> String {
    read(volume, flake * BLOCK_BYTES..(flake + 1) * BLOCK_BYTES).unwrap();
    finish_sweep(volume).unwrap();
    flakes_by_crypt(volume)
}

#[test]
fn the_first_read_converts_its_nugget_off_its_own_path() {
    let (rig, volume, data) = filled();
    switch(&volume, "chacha8", |_| ());
    rig.device.take_log();
    read(&volume, 0..1).unwrap();
    assert_eq!(rig.device.take_log().changes, 0);
    assert_eq!(after_reading(&volume, 0), "aes256-gcm 36, chacha8 4");
    assert!(read(&volume, 0..10 * NUGGET).unwrap() == data);
}

#[test]
fn only_a_flake_read_again_is_a_second_read() {
    let (_, volume, _) = filled();
    switch(&volume, "chacha8", |switch| switch.on_read = OnRead::Second);
    (0..4).for_each(|flake| assert_eq!(after_reading(&volume, flake), "aes256-gcm 40"));
    assert_eq!(after_reading(&volume, 2), "aes256-gcm 36, chacha8 4");
}

#[test]
fn with_never_only_writes_use_the_new_crypt() {
    let (rig, volume, _) = filled();
    switch(&volume, "chacha8", |switch| switch.on_read = OnRead::Never);
    volume.close().unwrap();
    let volume = rig.open().unwrap();
    volume.write(0, &[1; BLOCK]).unwrap();
    (0..3).for_each(|_| assert_eq!(after_reading(&volume, 1), "aes256-gcm 39, chacha8 1"));
}

#[test]
fn looking_ahead_converts_the_next_nuggets_and_stops_at_the_end() {
    let (_, volume, _) = filled();
    switch(&volume, "chacha8", |switch| switch.ahead = 2);
    assert_eq!(after_reading(&volume, 5), "aes256-gcm 28, chacha8 12");
    switch(&volume, "chacha8", |switch| switch.ahead = 256);
    assert_eq!(after_reading(&volume, 36), "aes256-gcm 24, chacha8 16");
}

#[test]
fn unwritten_space_costs_nothing_to_switch() {
    let blocks_written = |size_bytes| {
        let rig = Rig::new(tiny_format(size_bytes), 0);
        let (volume, _) = rig.create_filled(NUGGET);
        rig.device.take_log();
        switch(&volume, "chacha8", |switch| switch.converge = true);
        assert!((0..3).any(|_| !volume.convert_step().unwrap()));
        assert_eq!(flakes_by_crypt(&volume), "chacha8 4");
        rig.device.take_log().written.len()
    };
    assert_eq!(blocks_written(1 << 40), blocks_written(NUGGET));
}

#[test]
fn a_sweep_resumes_where_it_stopped() {
    let (rig, volume, data) = filled();
    switch(&volume, "chacha8", |switch| switch.converge = true);
    (0..6).for_each(|_| assert!(volume.convert_step().unwrap()));
    volume.close().unwrap();
    let volume = rig.open().unwrap();
    switch(&volume, "chacha8", |switch| switch.converge = true);
    assert_eq!(volume.sweep_status().unwrap().done_bytes, 6 * NUGGET, "asking again joins it");
    finish_sweep(&volume).unwrap();
    assert_eq!(flakes_by_crypt(&volume), "chacha8 40");
    assert!(read(&volume, 0..10 * NUGGET).unwrap() == data);
}

#[test]
fn a_pin_survives_overwrites_trims_sweeps_and_rekeying() {
    let (rig, volume, _) = filled();
    volume.pin(3 * BLOCK_BYTES, 2 * BLOCK_BYTES, "salsa20").unwrap();
    finish_sweep(&volume).unwrap();
    assert_eq!(flakes_by_crypt(&volume), "aes256-gcm 38, salsa20 2");
    volume.zero(0, 2 * NUGGET).unwrap();
    volume.write_scratch_as(0, &mut [1; 8 * BLOCK], "aes256-gcm").unwrap();
    volume.rekey(&[(0, &secret(0).1)]).unwrap();
    switch(&volume, "chacha8", |switch| switch.converge = true);
    volume.close().unwrap();
    let volume = rig.open().unwrap();
    finish_sweep(&volume).unwrap();
    assert_eq!(flakes_by_crypt(&volume), "aes256-gcm 6, chacha8 32, salsa20 2");
    volume.unpin(0, NUGGET).unwrap();
    assert_eq!(after_reading(&volume, 3), "aes256-gcm 6, chacha8 33, salsa20 1");
}

#[test]
fn a_named_crypt_lasts_until_the_next_write() {
    let (_, volume, _) = filled();
    volume.write_scratch_as(0, &mut [1; 2 * BLOCK], "salsa20").unwrap();
    switch(&volume, "chacha8", |switch| switch.converge = true);
    assert_eq!(after_reading(&volume, 0), "chacha8 38, salsa20 2");
    volume.write(0, &[2]).unwrap();
    assert_eq!(flakes_by_crypt(&volume), "chacha8 39, salsa20 1");
}

#[test]
fn a_sweep_passes_damage_and_never_turns_it_into_zeros() {
    let rig = Rig::new(tiny_format(20 * NUGGET), 0);
    let volume = rig.create().unwrap();
    rig.device.take_log();
    volume.write(0, &[7; 4 * BLOCK]).unwrap();
    let first = rig.device.take_log().written[0];
    volume.checkpoint().unwrap();
    let mut image = rig.device.cut();
    image.set_block(first, [0; BLOCK].into());
    rig.device.replace(image);
    switch(&volume, "chacha8", |switch| switch.converge = true);
    volume.add_mirror("salsa20", None).unwrap();
    finish_sweep(&volume).unwrap();
    volume.drop_region_with(0, true).unwrap();
    assert_eq!(read(&volume, 0..1).unwrap_err().kind(), ErrorKind::Damaged);
    assert!(read(&volume, BLOCK_BYTES..NUGGET).unwrap() == [7; 3 * BLOCK]);
}

#[test]
fn a_sweep_converts_more_of_a_nugget_than_the_journal_holds() {
    let mut format = tiny_format(1 << 20);
    format.nugget_bytes = 64 << 10;
    let (volume, _) = Rig::new(format, 0).create_filled(10 * BLOCK_BYTES);
    switch(&volume, "chacha8", |switch| switch.converge = true);
    finish_sweep(&volume).unwrap();
    assert_eq!(flakes_by_crypt(&volume), "chacha8 10");
}

#[test]
fn bad_requests_change_nothing() {
    let rig = Rig::new(tiny_format(600 * BLOCK_BYTES), 0);
    let volume = rig.create().unwrap();
    (0..256).for_each(|pin| volume.pin(2 * pin * BLOCK_BYTES, BLOCK_BYTES, "chacha8").unwrap());
    rig.device.take_log();
    for (outcome, expected) in [
        (volume.switch(&Switch::to("rot13")), "no cipher `rot13`"),
        (volume.switch(&Switch::to(EXTRA_CRYPT)), "--expansion"),
        (volume.pin(100, BLOCK_BYTES, "chacha8"), "whole 4 KiB blocks"),
        (volume.pin(0, u64::MAX, "chacha8"), "past the end"),
        (volume.pin(599 * BLOCK_BYTES, BLOCK_BYTES, "chacha8"), "at most 256"),
        (volume.drop_region(0), "only full copy"),
        (volume.drop_region(7), "no region 7"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(rig.device.take_log().changes, 0);
}
