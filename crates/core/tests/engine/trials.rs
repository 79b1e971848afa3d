//! Runs the trials: passing errors, a full host, stale stores and foreign blocks lose nothing.

use std::collections::BTreeMap;
use std::thread;

use crate::sim::trial::Trial;
use crate::sim::{Tally, setting};

const DEFAULT_TRIALS: u64 = 1500;
/// How many failures are cut down and printed.
const SHOWN: usize = 12;

/// What must happen for the trials to mean anything. The name of a call stands for its meeting a fault.
const EXPECTED_EVENTS: &str = "write, trim, flush, checkpoint, close, open, check, rekey, \
    rekey sweep, switch, sweep, mirror add, mirror fill, drop, drop refused, resize, key change, \
    backup, restore, old store put back, block of a mirror spoiled, fork, graft overcome, \
    delete on a full host, many opens on a full host, block zeroed after a close on a full host, \
    check after a crash";

#[test]
fn troubles_that_pass_lose_nothing() {
    if let Some(seed) = setting("FLEXCRYPT_TRIAL_SEED") {
        match Trial::draw(seed).run(&mut Tally::new()) {
            Ok(story) => return println!("{}", story.join("\n")),
            Err(failure) => {
                println!("{failure}");
                panic!("in short, {}", failure.shrunk());
            }
        }
    }
    let first = setting("FLEXCRYPT_TRIAL_FIRST_SEED").unwrap_or(0);
    let count = setting("FLEXCRYPT_TRIALS").unwrap_or(DEFAULT_TRIALS);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let run_share = |share: usize| {
        let (mut tally, mut failed) = (Tally::new(), Vec::new());
        for seed in (first..first + count).skip(share).step_by(threads) {
            failed.extend(Trial::draw(seed).run(&mut tally).err().map(|it| (it.kind(), seed)));
        }
        (tally, failed)
    };
    let (mut tally, mut failed) = (Tally::new(), BTreeMap::<_, Vec<u64>>::new());
    thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|at| scope.spawn(move || run_share(at))).collect();
        for (events, failures) in shares.into_iter().map(|share| share.join().unwrap()) {
            events.into_iter().for_each(|(event, times)| *tally.entry(event).or_default() += times);
            failures
                .into_iter()
                .for_each(|(kind, seed)| failed.entry(kind).or_default().push(seed));
        }
    });
    println!("{count} trials. Events, and calls that met a fault: {tally:#?}");

    let mut kinds: Vec<_> = failed.into_iter().collect();
    kinds.sort_by_key(|((_, troubles), _)| troubles.len());
    for ((rule, troubles), seeds) in &mut kinds {
        seeds.sort_unstable();
        println!(
            "{rule:?} with {troubles:?}: {}, as {:?}",
            seeds.len(),
            &seeds[..seeds.len().min(8)]
        );
    }
    for (_, seeds) in kinds.iter().take(SHOWN) {
        println!("\n{}", Trial::draw(seeds[0]).run(&mut Tally::new()).unwrap_err().shrunk());
    }
    let failures: usize = kinds.iter().map(|(_, seeds)| seeds.len()).sum();
    assert!(failures == 0, "{failures} of {count} trials failed; replay with FLEXCRYPT_TRIAL_SEED");
    if count >= DEFAULT_TRIALS {
        for event in EXPECTED_EVENTS.split(", ") {
            assert!(tally.get(event).is_some_and(|&times| times >= 5), "hardly any: {event}");
        }
    }
}

#[test]
fn a_rekey_beside_a_mirror_fill_keeps_what_lies_under_a_page_that_fails_for_a_moment() {
    let story = Trial::draw(197_469).run(&mut Tally::new()).unwrap_or_else(|it| panic!("{it}"));
    let story = story.join("\n");
    assert!(story.contains("rekey") && story.contains("mirror fill"), "the seed has changed");
}

#[test]
fn a_trial_always_runs_the_same_way() {
    let story = |seed| Trial::draw(seed).run(&mut Tally::new()).map_err(|it| it.to_string());
    (0..20).for_each(|seed| assert_eq!(story(seed), story(seed)));
}
