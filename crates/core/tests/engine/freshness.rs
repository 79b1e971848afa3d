//! Corners of the trusted counter that the simulator found, or reaches too seldom.

use flexcrypt_core::{CounterPolicy, ErrorKind, Volume};

use crate::rig::{Cut, Mishap, Rig, link, read, tiny_format};

const ADDRESS: &str = "sim:first";

fn guarded(seed: u64) -> (Rig, Volume) {
    let rig = Rig::new(tiny_format(1 << 20), seed);
    let volume = rig.create().unwrap();
    volume.attach_counter(link(ADDRESS, 0), false).unwrap();
    rig.host.counters.with(|state| state.holds_late_swaps = true);
    (rig, volume)
}

fn flush_with(rig: &Rig, volume: &Volume, mishap: Mishap) {
    volume.write(0, &[1; 4096]).unwrap();
    rig.host.counters.with(|state| state.next_swap = Some(mishap));
    assert_eq!(volume.flush().unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_swap_that_lands_after_an_open_has_emptied_the_log_is_no_rollback() {
    let (rig, volume) = guarded(0);
    flush_with(&rig, &volume, Mishap::Lags);
    drop(volume);
    // Each of these opens leaves a commit, until one needs a checkpoint to make room.
    for _ in 0..140 {
        rig.host.counters.with(|state| state.next_swap = Some(Mishap::Fails));
        assert!(rig.open().is_err());
        let mut chips = rig.host.counters.chips();
        chips.settle();
        rig.after(Cut { image: rig.device.cut(), chips }).open_read_only().unwrap();
    }
    assert_eq!(read(&rig.open().unwrap(), 0..4096).unwrap(), [1; 4096]);
}

#[test]
fn setting_the_counter_aside_after_a_crash_is_no_rollback() {
    let (mut rig, volume) = guarded(1);
    flush_with(&rig, &volume, Mishap::Fails);
    drop(volume);
    rig.access.counter = CounterPolicy::SetAside;
    let volume = rig.open().unwrap();
    assert_eq!(volume.checkpoint().unwrap_err().kind(), ErrorKind::InvalidInput);
    volume.close().unwrap();
    rig.access.counter = CounterPolicy::Verify;
    assert_eq!(read(&rig.open().unwrap(), 0..4096).unwrap(), [1; 4096]);
}

#[test]
fn a_volume_knows_its_own_counter_after_a_lost_reply() {
    let (rig, volume) = guarded(2);
    flush_with(&rig, &volume, Mishap::LosesReply);
    volume.attach_counter(link(ADDRESS, 600), false).unwrap();
}

#[test]
fn a_swap_that_lands_during_attach_is_no_rollback() {
    for seed in 0..30 {
        let (rig, volume) = guarded(seed);
        flush_with(&rig, &volume, Mishap::Lags);
        rig.host.counters.with(|state| state.holds_late_swaps = false);
        volume.attach_counter(link(ADDRESS, 600), false).unwrap();
    }
}

#[test]
fn copies_from_under_a_former_counter_are_refused() {
    for replaced in [false, true] {
        let (rig, volume) = guarded(3);
        let old = rig.with_image(rig.device.copy());
        match replaced {
            true => volume.attach_counter(link("sim:second", 0), false).unwrap(),
            false => volume.detach_counter().unwrap(),
        }
        assert_eq!(rig.host.counters.chips().value(ADDRESS), None);
        assert_eq!(old.open().err().unwrap().kind(), ErrorKind::RolledBack);
    }
}

#[test]
fn the_counter_of_another_volume_is_taken_only_by_force() {
    let (mut rig, _) = guarded(4);
    let other = rig.with_image(rig.device.copy()).create().unwrap();
    let refusal = other.attach_counter(link(ADDRESS, 0), false).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::WouldOverwrite);
    rig.open().unwrap();
    other.attach_counter(link(ADDRESS, 0), true).unwrap();
    for policy in [CounterPolicy::Verify, CounterPolicy::Accept] {
        rig.access.counter = policy;
        assert_eq!(rig.open().err().unwrap().kind(), ErrorKind::RolledBack);
    }
}
