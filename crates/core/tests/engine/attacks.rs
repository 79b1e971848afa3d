//! The rows of the attack tables of StrongBox (table 2) and SwitchCrypt (table 4.3).
//!
//! The first five rows of the two are alike, so each of those tests runs under every entry of
//! [`MIXES`]. docs/design/security.md says where the outcomes differ from the papers'.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use flexcrypt_core::{CounterPolicy, ErrorKind, Integrity, Result, Switch, Volume};

use crate::rig::{BLOCK, EXTRA_CRYPT, Image, Rig, layout, link, read, tiny_format};

const NUGGET_BYTES: u64 = 16 << 10;
const NUGGETS: usize = 4;
const OLD: u8 = b'o';
const NEW: u8 = b'n';

/// The cipher of each nugget.
type Mix = [&'static str; NUGGETS];

const MIXED: Mix = ["adiantum", "chacha8", EXTRA_CRYPT, "aes256-gcm"];

/// The data is one byte over and over, so it has no stored tag wherever a scheme allows that.
const MIXES: [(Integrity, Mix); 6] = [
    (Integrity::Merkle, ["aes256-gcm"; NUGGETS]),
    (Integrity::Merkle, ["chacha20"; NUGGETS]),
    (Integrity::Merkle, [EXTRA_CRYPT; NUGGETS]),
    (Integrity::Merkle, MIXED),
    (Integrity::Entropy, MIXED),
    (Integrity::Compress, MIXED),
];

/// A closed volume under a counter, which was full of [`OLD`] and now is full of [`NEW`].
struct Target {
    rig: Rig,
    old: Image,
    /// The blocks of the store that hold each nugget.
    blocks: Vec<Vec<u64>>,
    mix: Mix,
}

fn targets() -> impl Iterator<Item = Target> {
    (0..).zip(MIXES).map(|(seed, (integrity, mix))| {
        let mut format = tiny_format(NUGGETS as u64 * NUGGET_BYTES);
        (format.integrity, format.crypt, format.extra_room_bytes) = (integrity, mix[0].into(), 32);
        let rig = Rig::new(format, seed);
        rig.create().unwrap().attach_counter(link("sim:first", 0), false).unwrap();
        fill(&rig, mix, OLD);
        let old = rig.device.copy();
        let blocks = fill(&rig, mix, NEW);
        Target { rig, old, blocks, mix }
    })
}

/// Writes each nugget under its cipher, and gives the blocks that took it.
fn fill(rig: &Rig, mix: Mix, byte: u8) -> Vec<Vec<u64>> {
    let volume = rig.open().unwrap();
    let write = |(index, cipher)| {
        volume.switch(&Switch::to(cipher)).unwrap();
        rig.device.take_log();
        volume.write(nugget(index).start, &[byte; NUGGET_BYTES as usize]).unwrap();
        let blocks = rig.device.take_log().written;
        assert_eq!(blocks.len() * BLOCK, NUGGET_BYTES as usize);
        volume.flush().unwrap();
        volume.checkpoint().unwrap();
        blocks
    };
    let blocks = mix.into_iter().enumerate().map(write).collect();
    volume.close().unwrap();
    blocks
}

fn nugget(index: usize) -> Range<u64> {
    index as u64 * NUGGET_BYTES..(index as u64 + 1) * NUGGET_BYTES
}

fn mutate(rig: &Rig, blocks: impl IntoIterator<Item = u64>) {
    let mut image = rig.device.copy();
    for index in blocks {
        image.set_block(index, Arc::new(image.block(index).map(|byte| byte ^ 1)));
    }
    rig.device.replace(image);
}

/// The nuggets that read as damaged. All others must hold `byte`.
#[track_caller]
fn damaged(volume: &Volume, byte: u8) -> Vec<usize> {
    let is_damaged = |&index: &usize| match read(volume, nugget(index)) {
        Ok(found) => {
            assert!(found.iter().all(|&found| found == byte), "nugget {index} is wrong");
            false
        }
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
            true
        }
    };
    (0..NUGGETS).filter(is_damaged).collect()
}

#[track_caller]
fn refusal(outcome: Result<Volume>) -> ErrorKind {
    outcome.err().expect("the volume must not open").kind()
}

#[test]
fn data_mutated_online_fails_the_next_read_of_it() {
    for Target { rig, blocks, .. } in targets() {
        let volume = rig.open().unwrap();
        assert_eq!(damaged(&volume, NEW), []);
        mutate(&rig, [blocks[2][1]]);
        assert_eq!(damaged(&volume, NEW), [2]);
    }
}

#[test]
fn a_header_mutated_online_is_found_by_check_and_by_the_next_open() {
    for Target { rig, .. } in targets() {
        let volume = rig.open().unwrap();
        for (bad_copies, header) in (1..).zip(layout::HEADERS) {
            mutate(&rig, [header]);
            assert_eq!(damaged(&volume, NEW), [], "I/O does not depend on the stored header");
            assert_eq!(volume.check(&mut |_, _| Ok(())).unwrap().bad_copies, bad_copies);
            let reopened = rig.with_image(rig.device.copy()).open_read_only();
            match bad_copies {
                1 => assert_eq!(reopened.unwrap().recovery().warnings.len(), 1),
                _ => assert_eq!(refusal(reopened), ErrorKind::NotAVolume),
            }
        }
    }
}

#[test]
fn cipher_metadata_mutated_online_fails_the_read_that_loads_it() {
    for Target { rig, blocks, .. } in targets() {
        let (cold, warm) = (rig.open_read_only().unwrap(), rig.open_read_only().unwrap());
        assert_eq!(damaged(&warm, NEW), []);
        // Besides stale blocks these are the pages, which name each flake's cipher and nonce.
        let (data, mut pages) = (blocks.concat(), rig.device.copy().used_blocks());
        pages.retain(|block| *block >= layout::log(64).end && !data.contains(block));
        mutate(&rig, pages);
        assert_eq!(damaged(&cold, NEW), [0, 1, 2, 3]);
        assert_eq!(damaged(&warm, NEW), [], "verified pages in the cache stay good");
        assert!(!warm.check(&mut |_, _| Ok(())).unwrap().is_clean());
    }
}

#[test]
fn a_store_rolled_back_online_never_gives_old_data() {
    for Target { rig, old, .. } in targets() {
        let volume = rig.open().unwrap();
        assert_eq!(damaged(&volume, NEW), []);
        rig.device.replace(old);
        assert_eq!(damaged(&volume, NEW), [0, 1, 2, 3]);
        assert_eq!(refusal(rig.open_read_only()), ErrorKind::RolledBack);
        // A write notices nothing, and does not make the old store pass either.
        volume.write(0, &[NEW; BLOCK]).unwrap();
        volume.flush().unwrap();
        drop(volume);
        assert!(matches!(refusal(rig.open()), ErrorKind::RolledBack | ErrorKind::Damaged));
        rig.host.check_nonces().unwrap();
    }
}

#[test]
fn a_store_rolled_back_offline_is_refused_until_it_is_accepted() {
    for Target { rig, old, .. } in targets() {
        let mut restored = rig.with_image(old);
        assert_eq!(refusal(restored.open_read_only()), ErrorKind::RolledBack);
        let message = restored.open().err().unwrap().to_string();
        // One commit for the open, and one for each nugget.
        assert!(message.contains("9 versions behind"), "{message}");
        assert!(message.contains("flexcrypt counter accept"), "{message}");
        assert_eq!(restored.device.take_log().written, []);

        restored.access.counter = CounterPolicy::Accept;
        restored.open().unwrap().close().unwrap();
        restored.access.counter = CounterPolicy::Verify;
        let volume = restored.open().unwrap();
        assert_eq!(damaged(&volume, OLD), []);
        assert_eq!(refusal(rig.open()), ErrorKind::RolledBack, "the newer copy is now the fork");
        volume.write(0, &[NEW; NUGGET_BYTES as usize]).unwrap();
        rig.host.check_nonces().unwrap();
    }
}

#[test]
fn a_store_mutated_offline_with_the_counter_in_step_fails_on_access() {
    for Target { rig, blocks, .. } in targets() {
        mutate(&rig, blocks[1].clone());
        let volume = rig.open().unwrap();
        assert_eq!(volume.check(&mut |_, _| Ok(())).unwrap().damaged, [nugget(1)]);
        assert_eq!(damaged(&volume, NEW), [1]);
        volume.close().unwrap();
        mutate(&rig, layout::ROOTS);
        assert_eq!(refusal(rig.open()), ErrorKind::Damaged);
    }
}

#[test]
fn a_nugget_read_out_of_band_is_sealed_under_its_own_cipher() {
    let targets: Vec<Target> = targets().collect();
    let mut seen = BTreeSet::new();
    for Target { rig, blocks, mix, .. } in &targets {
        let image = rig.device.copy();
        for index in image.used_blocks() {
            let is_plain = |run: &[u8]| run == [OLD; 16] || run == [NEW; 16];
            assert!(!image.block(index).windows(16).any(is_plain), "plaintext in block {index}");
        }
        for index in blocks.concat() {
            assert!(image.block(index).chunks(16).all(|run| seen.insert(run.to_vec())));
        }
        // The owner can tell which cipher is the weakest in use.
        let mut expected = BTreeMap::new();
        mix.iter().for_each(|&name| *expected.entry(name.to_owned()).or_default() += NUGGET_BYTES);
        assert_eq!(rig.open_read_only().unwrap().status().unwrap().bytes_by_cipher, expected);

        // No nugget, under whichever cipher, can stand in for another.
        for (donor, from) in targets.iter().flat_map(|donor| (1..NUGGETS).map(move |n| (donor, n)))
        {
            let (mut forged, source) = (image.clone(), donor.rig.device.copy());
            for (&to, &from) in blocks[0].iter().zip(&donor.blocks[from]) {
                forged.set_block(to, source.block(from).clone());
            }
            assert_eq!(damaged(&rig.with_image(forged).open_read_only().unwrap(), NEW), [0]);
        }
    }
}
