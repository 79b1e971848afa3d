//! Runs the simulator, and shows that it notices what it is there to notice.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use flexcrypt_core::Format;

use crate::rig::{Call, Fault, Log, Model, Rig, Rng, layout, observe, read, tiny_format};
use crate::sim::{self, Sabotage, Tally, setting};

const DEFAULT_SEEDS: u64 = 400;

#[test]
fn every_crash_leaves_a_legal_state() {
    let mut tally = Tally::new();
    if let Some(seed) = setting("FLEXCRYPT_SIM_SEED") {
        return sim::run(seed, Sabotage::None, true, &mut tally).unwrap();
    }
    let first = setting("FLEXCRYPT_SIM_FIRST_SEED").unwrap_or(0);
    let seeds = setting("FLEXCRYPT_SIM_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let run = |seed| {
        catch_unwind(AssertUnwindSafe(|| sim::run(seed, Sabotage::None, false, &mut tally)))
            .unwrap_or_else(|_| Err(format!("seed {seed} panicked")))
            .err()
    };
    let failures: Vec<String> = (first..first + seeds).filter_map(run).take(20).collect();
    println!("{tally:#?}");
    assert!(failures.is_empty(), "replay with FLEXCRYPT_SIM_SEED:\n{}", failures.join("\n"));
    if seeds >= DEFAULT_SEEDS {
        assert!(tally["cuts"] >= 5000);
        assert!(tally.values().all(|&times| times >= 10), "something hardly ever happens");
    }
}

#[test]
fn a_seed_always_runs_the_same_way() {
    let run = || {
        let mut tally = Tally::new();
        (0..5).for_each(|seed| sim::run(seed, Sabotage::None, false, &mut tally).unwrap());
        tally
    };
    assert_eq!(run(), run());
}

fn first_failure(sabotage: Sabotage) -> Option<String> {
    (0..DEFAULT_SEEDS).find_map(|seed| sim::run(seed, sabotage, false, &mut Tally::new()).err())
}

fn assert_missed(sync: fn(&str, &Log) -> bool) {
    let failure = first_failure(Sabotage::IgnoreSync(sync)).expect("nothing was noticed");
    println!("{failure}");
}

#[test]
fn skipping_the_sync_at_open_is_noticed() {
    assert_missed(|call, log| call == "open" && log.syncs == 0);
}

#[test]
fn skipping_the_sync_of_a_flush_is_noticed() {
    assert_missed(|call, _| call == "flush");
}

#[test]
fn skipping_the_sync_of_the_commit_that_starts_a_checkpoint_is_noticed() {
    assert_missed(|call, log| {
        call == "step" && log.written.last().is_some_and(|block| layout::log(64).contains(block))
    });
}

#[test]
fn skipping_the_sync_before_the_root_is_noticed() {
    assert_missed(|call, log| call == "step" && log.written.is_empty());
}

#[test]
fn skipping_the_sync_between_the_roots_is_noticed() {
    assert_missed(|call, log| call != "create" && log.written.last() == Some(&layout::ROOTS[0]));
}

#[test]
fn moving_the_counter_before_the_commit_is_durable_is_noticed() {
    // Other seeds see a counted commit whose flakes are torn.
    let run = |seed| sim::run(seed, Sabotage::CounterBeforeCommit, false, &mut Tally::new()).err();
    let is_false_alarm = |text: String| text.contains("power cut") && text.contains("rolled back");
    assert!((0..DEFAULT_SEEDS).filter_map(run).any(is_false_alarm), "nothing was noticed");
}

#[test]
fn a_flush_that_leaves_the_counter_behind_is_noticed() {
    let failure = first_failure(Sabotage::ForgetInterval).expect("nothing was noticed");
    assert!(failure.contains("a stale copy was accepted"), "{failure}");
}

/// Scenarios are too small for a commit that syncs its flakes first.
#[test]
fn a_large_commit_survives_power_cuts_and_needs_its_first_sync() {
    let survives = |skip_first_sync: bool| {
        let rig = Rig::new(Format::new(5 << 20, "aes256-gcm"), 0);
        let (volume, mut model, mut rng) = (rig.create().unwrap(), Model::default(), Rng::new(0));
        for offset in (0..5 << 20).step_by(1 << 20) {
            let data = rng.bytes(1 << 20);
            volume.write(offset, &data).unwrap();
            model.write(offset, &data);
        }
        rig.device.take_log();
        rig.device.behave(|behaviour| {
            behaviour.cuts_per_sync = 20;
            behaviour.ignored_syncs = Some(Box::new(move |log| skip_first_sync && log.syncs == 0));
        });
        volume.flush().unwrap();
        rig.device.take_log().cuts.into_iter().try_for_each(|cut| {
            let volume = rig.after(cut).open().unwrap();
            model.allows(&observe(&volume, slice::from_ref(&(0..5 << 20)))?)
        })
    };
    survives(false).unwrap();
    survives(true).unwrap_err();
}

#[test]
fn a_power_cut_during_create_leaves_an_empty_volume_or_no_header() {
    let rig = Rig::new(tiny_format(1 << 20), 0);
    rig.device.behave(|behaviour| behaviour.cuts_per_sync = 50);
    rig.create().unwrap();
    let mut opened = 0;
    for cut in rig.device.take_log().cuts {
        let rig = rig.after(cut);
        if rig.locked().is_ok() {
            assert!(rig.open().unwrap().check(&mut |_, _| Ok(())).unwrap().is_clean());
            opened += 1;
        }
    }
    assert!((50..100).contains(&opened));
}

#[test]
fn a_repeating_generator_trips_the_nonce_monitor() {
    let failure = first_failure(Sabotage::RepeatRandomness).expect("nothing was noticed");
    assert!(failure.contains("sealed twice"), "{failure}");
}

#[test]
fn reads_stay_right_whichever_sync_of_a_checkpoint_fails() {
    for after in 0.. {
        let rig = Rig::new(tiny_format(1 << 20), after);
        let volume = rig.create().unwrap();
        volume.write(0, &[1; 16 << 10]).unwrap();
        volume.checkpoint().unwrap();
        // The nugget moves with a flake still in its old slot, which the trim has discarded.
        volume.write(0, &[1; 12 << 10]).unwrap();
        volume.zero(64 << 10, 4096).unwrap();
        let fault = Fault { call: Some(Call::Sync), after, count: 1 };
        rig.device.behave(|behaviour| behaviour.fault = Some(fault));
        let outcome = volume.checkpoint();
        assert!(read(&volume, 0..16 << 10).unwrap() == [1; 16 << 10]);
        assert_eq!(volume.is_read_only(), outcome.is_err());
        if outcome.is_ok() {
            break;
        }
    }
}
