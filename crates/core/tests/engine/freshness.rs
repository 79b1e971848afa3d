//! Corners of the trusted counter that the simulator found, or reaches too seldom.

use blake2::{Blake2b256, Digest};
use flexcrypt_core::{CounterPolicy, ErrorKind, Message, Volume};

use crate::rig::{Block, Cut, Fault, Mishap, Rig, layout, link, read, secret, tiny_format};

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

/// The counter under which what `cut` leaves opens, with the late swaps landed and without.
#[track_caller]
fn counter_after(rig: &Rig, cut: Cut) -> String {
    let mut settled = cut.chips.clone();
    settled.settle();
    let [address, again] = [cut.chips, settled].map(|chips| {
        let mut rig = rig.after(Cut { image: cut.image.clone(), chips });
        rig.access.counter = CounterPolicy::Verify;
        let volume = rig.open().unwrap();
        assert_eq!(read(&volume, 0..4096).unwrap(), [1; 4096]);
        volume.status().unwrap().counter.expect("protection is on").address
    });
    assert_eq!(address, again);
    address
}

fn cut_now(rig: &Rig) -> Cut {
    Cut { image: rig.device.cut(), chips: rig.host.counters.chips() }
}

#[test]
fn a_power_cut_during_attach_leaves_the_old_counter_or_the_new() {
    for (target, sets_aside) in
        [("sim:second", false), ("sim:second", true), (ADDRESS, false), (ADDRESS, true)]
    {
        let mut seen = Vec::new();
        for after in 0.. {
            let (mut rig, mut volume) = guarded(after);
            flush_with(&rig, &volume, Mishap::Lags);
            if sets_aside {
                rig.access.counter = CounterPolicy::SetAside;
                volume = rig.open().unwrap();
            }
            rig.device.take_log();
            rig.device.behave(|behaviour| {
                (behaviour.fault, behaviour.cuts_per_sync) = (Some(Fault::outage(after)), 1);
            });
            let outcome = volume.attach_counter(link(target, 0), sets_aside);
            let cuts = rig.device.take_log().cuts.pop().into_iter().chain([cut_now(&rig)]);
            seen.extend(cuts.map(|cut| counter_after(&rig, cut)));
            if outcome.is_ok() {
                break;
            }
        }
        assert_eq!((&*seen[0], &*seen[seen.len() - 1]), (ADDRESS, target));
    }
}

#[test]
fn a_counter_that_fails_during_attach_leaves_the_volume_guarded_and_in_use() {
    for (seed, target) in (0..120).zip(["sim:second", ADDRESS].into_iter().cycle()) {
        let (rig, volume) = guarded(seed);
        volume.write(0, &[1; 4096]).unwrap();
        volume.flush().unwrap();
        rig.host.counters.with(|state| state.mishap_odds = 4);
        let _ = volume.attach_counter(link(target, 600), false);
        rig.host.counters.with(|state| state.mishap_odds = 0);
        // This forgets every commit that the counter is not known to name.
        volume.write(4096, &[2; 4096]).unwrap();
        volume.checkpoint().unwrap();
        counter_after(&rig, cut_now(&rig));
        volume.close().unwrap();
    }
}

#[test]
fn a_counter_that_is_set_aside_is_replaced_even_if_the_log_is_full() {
    for flushes in 50..66 {
        let (mut rig, volume) = guarded(flushes);
        for _ in 0..flushes {
            volume.zero(4096, 4096).and_then(|()| volume.flush()).unwrap();
        }
        rig.access.counter = CounterPolicy::SetAside;
        rig.open().unwrap().attach_counter(link("sim:second", 0), true).unwrap();
        rig.access.counter = CounterPolicy::Verify;
        assert_eq!(rig.open().unwrap().status().unwrap().counter.unwrap().address, "sim:second");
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

#[test]
fn a_root_that_was_held_back_at_a_crash_cannot_return() {
    let (rig, volume) = guarded(8);
    let before = Cut { image: rig.device.cut(), chips: rig.host.counters.chips() };
    rig.device.take_log();
    rig.device.behave(|behaviour| behaviour.cuts_per_sync = 1);
    volume.resize(4096).unwrap();
    // The third sync is of the second copy, so the first is durable.
    let held_back = rig.device.take_log().cuts[2].image.block(layout::ROOTS[0]).clone();
    assert!(held_back != *before.image.block(layout::ROOTS[0]));

    let rig = rig.after(before);
    let volume = rig.open().unwrap();
    volume.write(8192, &[1; 4096]).unwrap();
    volume.flush().unwrap();
    let mut image = rig.device.cut();
    layout::ROOTS.into_iter().for_each(|at| image.set_block(at, held_back.clone()));
    assert_eq!(rig.with_image(image).open().err().unwrap().kind(), ErrorKind::Damaged);
}

#[test]
fn a_root_forged_under_a_revoked_key_is_not_fresh() {
    /// Where a root has its head, and where an envelope has its tag.
    const HEAD_AT: usize = 184;
    const TAG_AT: usize = 48;
    let (rig, volume) = guarded(9);
    rig.host.take_transcript();
    volume.close().unwrap();
    let (old, root) = (rig.device.cut(), rig.host.take_transcript().pop().unwrap());
    assert!(old.block(layout::ROOTS[0]).ends_with(&root.ciphertext));
    let volume = rig.open().unwrap();
    volume.rekey(&[(0, &secret(0).1)]).unwrap();

    // All that can be learnt without the new key: the counter, and the hash of any commit.
    let (value, now) = (rig.host.counters.chips().value(ADDRESS).unwrap(), rig.device.cut());
    let hashes = layout::log(64).map(|at| Blake2b256::digest(&now.block(at)[..]).into());
    for digest in hashes.chain([value.digest]) {
        let mut body = root.plaintext.clone();
        body[HEAD_AT..][..40]
            .copy_from_slice(&[&value.version.to_le_bytes()[..], &digest].concat());
        let mut batch = [Message::new([0; 12], &mut body, &mut [])];
        flexcrypt_ciphers::by_name(&root.crypt).unwrap().seal(&root.key, &mut batch);
        let (tag, mut image) = (batch[0].tag, old.clone());
        let forged = [&old.block(layout::ROOTS[0])[..TAG_AT], &tag, &body].concat();
        let forged: Block = std::sync::Arc::new(forged.try_into().unwrap());
        layout::ROOTS.into_iter().for_each(|at| image.set_block(at, forged.clone()));
        let error = rig.with_image(image).open_read_only().err().unwrap();
        assert_eq!(error.kind(), ErrorKind::RolledBack, "{error}");
    }
}
