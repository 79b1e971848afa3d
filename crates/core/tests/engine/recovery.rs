//! Decisions of commit and recovery that a random crash seldom or never puts to the test.

use std::sync::Arc;

use flexcrypt_core::{ErrorKind, Volume};

use crate::rig::{
    BLOCK, Call, Fault, Image, Rig, Rng, SECOND_STORE, finish_sweep, layout, link, read,
    tiny_format,
};

const SIZE: u64 = 128 << 10;

/// A volume whose first flake is ones.
fn begun(seed: u64) -> (Rig, Volume) {
    let rig = Rig::new(tiny_format(SIZE), seed);
    let volume = rig.create().unwrap();
    volume.write(0, &[1; BLOCK]).and_then(|()| volume.checkpoint()).unwrap();
    (rig, volume)
}

/// The blocks that one flush put in each store.
struct Flushed {
    flakes: Vec<u64>,
    commits: Vec<u64>,
}

fn flush(rig: &Rig, volume: &Volume, change: impl Fn() -> flexcrypt_core::Result<()>) -> Flushed {
    rig.device.take_log();
    change().and_then(|()| volume.flush()).unwrap();
    let written = rig.device.take_log().written.into_iter();
    let (commits, flakes) = written.partition(|at| layout::log(64).contains(&(at % SECOND_STORE)));
    Flushed { flakes, commits }
}

fn flush_twos(rig: &Rig, volume: &Volume) -> Flushed {
    flush(rig, volume, || volume.write(0, &[2; BLOCK]))
}

fn without(mut image: Image, blocks: &[u64]) -> Image {
    blocks.iter().for_each(|&at| image.set_block(at, Arc::new([0; BLOCK])));
    image
}

fn first_byte(volume: &Volume) -> u8 {
    read(volume, 0..1).unwrap()[0]
}

#[test]
fn clones_of_a_running_process_part_at_the_next_commit() {
    let [one, other] = [1, 2].map(|seed| {
        let (rig, volume) = begun(0);
        rig.host.reseed(Rng::new(seed));
        flush_twos(&rig, &volume);
        rig.host.take_transcript();
        volume.write(0, &[3; BLOCK]).unwrap();
        rig.host.take_transcript().remove(0)
    });
    assert!(one.key == other.key && one.plaintext == other.plaintext);
    assert!(one.ciphertext != other.ciphertext, "the clones used one nonce");
}

#[test]
fn a_commit_of_another_branch_neither_joins_the_chain_nor_counts_as_damage() {
    let (rig, _) = begun(0);
    let [ours, theirs] = [(); 2].map(|()| rig.with_image(rig.device.cut()));
    flush_twos(&ours, &ours.open().unwrap());
    let volume = theirs.open().unwrap();
    flush_twos(&theirs, &volume);
    let trim = flush(&theirs, &volume, || volume.zero(0, BLOCK as u64)).commits[0];

    let mut image = ours.device.cut();
    image.set_block(trim, theirs.device.cut().block(trim).clone());
    assert_eq!(first_byte(&rig.with_image(image).open().unwrap()), 2);
}

#[test]
fn a_commit_in_the_wrong_half_of_the_log_is_not_replayed() {
    let (rig, volume) = begun(0);
    let at = flush_twos(&rig, &volume).commits[0];
    let (whole, log) = (rig.device.cut(), layout::log(64));
    let mut image = without(whole.clone(), &[at]);
    image.set_block(log.start + (at - log.start + 64) % 128, whole.block(at).clone());
    assert_eq!(first_byte(&rig.with_image(image).open().unwrap()), 1);
}

#[test]
fn a_commit_that_the_counter_names_stands_without_its_flake() {
    let (rig, volume) = begun(0);
    volume.attach_counter(link("sim:first", 0), false).unwrap();
    let flakes = flush_twos(&rig, &volume).flakes;
    let volume = rig.with_image(without(rig.device.cut(), &flakes)).open().unwrap();
    assert_eq!(read(&volume, 0..1).unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn a_mirror_that_is_filling_does_not_save_a_torn_commit() {
    let (rig, volume) = begun(0);
    volume.add_mirror("chacha20", Some(rig.second_store())).unwrap();
    let flakes = flush_twos(&rig, &volume).flakes;
    let volume = rig.with_image(without(rig.device.cut(), &flakes[..1])).open().unwrap();
    assert!(volume.recovery().dropped_commit);
    assert_eq!(first_byte(&volume), 1);
}

#[test]
fn a_dropped_commit_stays_dropped_when_its_flakes_turn_up() {
    for is_paired in [false, true] {
        let (rig, volume) = begun(0);
        if is_paired {
            volume.add_mirror("chacha20", Some(rig.second_store())).unwrap();
            finish_sweep(&volume).unwrap();
        }
        let Flushed { flakes, commits } = flush_twos(&rig, &volume);
        let whole = rig.device.cut();
        // Of two stores, only the first got the commit.
        let torn = rig.with_image(without(without(whole.clone(), &flakes), &commits[1..]));
        assert_eq!(first_byte(&torn.open().unwrap()), 1);
        for _ in 0..20 {
            let mut image = torn.device.cut();
            flakes.iter().for_each(|&at| image.set_block(at, whole.block(at).clone()));
            assert_eq!(first_byte(&rig.with_image(image).open_read_only().unwrap()), 1);
        }
    }
}

#[test]
fn a_commit_that_may_be_in_one_store_of_two_is_not_tried_again() {
    let (rig, volume) = begun(0);
    volume.add_mirror("chacha20", Some(rig.second_store())).unwrap();
    volume.write(0, &[2; BLOCK]).unwrap();
    // The mirror is still filling, so the volume cannot go on without the first store.
    let fault = Fault { call: Some(Call::Write), after: 0, count: 1 };
    rig.device.behave(|behaviour| (behaviour.fault, behaviour.spared) = (Some(fault), Some(1)));
    assert_eq!(volume.flush().unwrap_err().kind(), ErrorKind::Io);
    assert!(volume.is_read_only());
}
