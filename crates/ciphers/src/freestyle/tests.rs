use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

use super::draws::Draws;
use super::*;
use crate::published::{self, bytes};

const ALL: [Parameters; 4] =
    [Parameters::MIN, Parameters::FAST, Parameters::BALANCED, Parameters::STRONG];
const KEY: [u8; 32] = *b"thirty-two bytes for a test key.";
const NONCE: [u8; 12] = *b"twelve bytes";

/// A pepper, and round counts in the order that they are drawn.
struct Recorded(u32, std::vec::IntoIter<u8>);

impl Draws for Recorded {
    fn pepper(&mut self, _: u8) -> u32 {
        self.0
    }

    fn count(&mut self, _: RoundRange) -> u8 {
        self.1.next().unwrap()
    }
}

/// The highest pepper, and each stop in turn.
struct Cycling(u8);

impl Draws for Cycling {
    fn pepper(&mut self, bits: u8) -> u32 {
        (1 << bits) - 1
    }

    fn count(&mut self, rounds: RoundRange) -> u8 {
        self.0 += 1;
        stops(rounds).cycle().nth(self.0.into()).unwrap()
    }
}

fn stops(rounds: RoundRange) -> impl Iterator<Item = u8> + Clone {
    (rounds.min..=rounds.max).step_by(rounds.interval.into())
}

fn number<T: TryFrom<u64>>(value: &Value) -> T {
    value.as_u64().and_then(|number| number.try_into().ok()).unwrap()
}

fn parameters_of(vector: &Value) -> Parameters {
    let field = |name: &str| number(&vector["params"][name]);
    Parameters {
        rounds: RoundRange {
            done: field("precomputed_rounds"),
            min: field("min_rounds"),
            max: field("max_rounds"),
            interval: field("hash_interval"),
        },
        pepper_bits: field("pepper_bits"),
        init_hash_count: field("init_hash_count"),
    }
}

/// Leaves out the vectors of the 2018 edition, which is a different cipher.
#[test]
#[ignore = "needs ../shared"]
fn matches_the_published_vectors_both_ways() {
    let all = published::load("freestyle.json");
    let (mut decrypted, mut encrypted) = (0, 0);
    for vector in all["vectors"].as_array().unwrap().iter().filter(|v| v["edition"] != "2018") {
        let (name, field) = (&vector["name"], |name: &str| bytes(&vector[name]));
        let nonce = field("nonce").try_into().unwrap();
        let base = KeyedState::new(parameters_of(vector), &field("key"), &nonce);
        let mut hashes = (field("init_hashes"), field("block_hashes"));
        let mut data = field("ciphertext");
        let mut context = base.receive(&hashes.0).unwrap();
        context.skip(number(&vector["first_block"]));
        context.decrypt(&mut data, &hashes.1).unwrap();
        assert_eq!(data, field("plaintext"), "{name}");
        decrypted += 1;

        let Some(draws) = vector.get("draws") else { continue };
        let lists = ["init_rounds", "block_rounds"].map(|list| draws[list].as_array().unwrap());
        let counts: Vec<u8> = lists.into_iter().flatten().map(number).collect();
        let mut draws = Recorded(number(&draws["pepper"]), counts.into_iter());
        hashes.0.fill(0);
        hashes.1.fill(0);
        let mut context = base.send(&mut draws, &mut hashes.0);
        context.skip(number(&vector["first_block"]));
        context.encrypt(&mut draws, &mut data, &mut hashes.1);
        assert_eq!(data, field("ciphertext"), "{name}");
        assert_eq!(hashes, (field("init_hashes"), field("block_hashes")), "{name}");
        encrypted += 1;
    }
    assert_eq!((decrypted, encrypted), (28, 24));
}

#[test]
#[ignore = "needs ../shared"]
fn our_settings_open_the_published_vectors_of_their_names() {
    let all = published::load("freestyle.json");
    let names = ["minimal-200", "fast-gcd-4096", "balanced-explicit-333", "strong-explicit-4096"];
    for (parameters, name) in ALL.into_iter().zip(names) {
        let vector = all["vectors"].as_array().unwrap().iter().find(|v| v["name"] == name).unwrap();
        let field = |name: &str| bytes(&vector[name]);
        let (key, nonce) = (field("key").try_into().unwrap(), field("nonce").try_into().unwrap());
        let mut extra = [field("init_hashes"), field("block_hashes")].concat();
        extra.resize(parameters.extra_bytes(), 0);
        let mut data = field("ciphertext");
        decrypt(parameters, &key, &nonce, &mut data, &extra).unwrap();
        assert_eq!(data, field("plaintext"), "{name}");
    }
}

#[test]
fn each_setting_is_frozen() {
    let digests = ALL.map(|parameters| {
        let (mut data, mut extra) = ([0; 4096], vec![0; parameters.extra_bytes()]);
        let (init_hashes, block_hashes) = extra.split_at_mut(parameters.init_hash_count.into());
        let mut draws = Cycling(0);
        let context = KeyedState::new(parameters, &KEY, &NONCE).send(&mut draws, init_hashes);
        context.encrypt(&mut draws, &mut data, block_hashes);
        let sum = digest(&SHA256, &[&data[..], &extra].concat());
        decrypt(parameters, &KEY, &NONCE, &mut data, &extra).unwrap();
        assert_eq!(data, [0; 4096]);
        hex::encode(&sum.as_ref()[..8])
    });
    assert_eq!(
        digests,
        ["6f939bcb28e571b2", "c1f41feb089bd436", "1bd94afbe60f0d4c", "9f0c28d9a976a713"]
    );
}

#[test]
fn whole_and_partial_blocks_round_trip_and_never_look_the_same() {
    for parameters in ALL {
        for length in (16..=144).step_by(16).chain([4080, MAX_MESSAGE_BYTES]) {
            let sealed = [(); 2].map(|()| {
                let (mut data, mut extra) = (vec![7; length], vec![9; parameters.extra_bytes()]);
                encrypt(parameters, &KEY, &NONCE, &mut data, &mut extra);
                (data, extra)
            });
            let [(mut data, extra), (other, _)] = sealed;
            assert_ne!(data, other);
            let used = usize::from(parameters.init_hash_count) + length.div_ceil(BLOCK_BYTES);
            assert!(extra[used..].iter().all(|&byte| byte == 0));
            decrypt(parameters, &KEY, &NONCE, &mut data, &extra).unwrap();
            assert_eq!(data, vec![7; length]);
        }
    }
}

#[test]
fn extra_bytes_that_no_sender_made_are_refused() {
    for parameters in ALL {
        let open = |length: usize, extra: &[u8]| {
            decrypt(parameters, &KEY, &NONCE, &mut vec![0; length], extra)
        };
        for length in [0, 1, 70, 71, 72, 91, 92, 93, 96] {
            assert_eq!(open(4096, &vec![length; length.into()]), Err(Forged));
        }
        let mut extra = vec![0; parameters.extra_bytes()];
        encrypt(parameters, &KEY, &NONCE, &mut [0; 4096], &mut extra);
        assert_eq!(open(4112, &extra), Err(Forged));
        // Exactly one hash names each stop of a block.
        let accepted = (0..=255).filter(|&hash| {
            extra[usize::from(parameters.init_hash_count)] = hash;
            open(64, &extra).is_ok()
        });
        assert_eq!(accepted.count(), stops(parameters.rounds).count());
    }
}

#[test]
fn every_choice_is_drawn_and_no_other() {
    let mut draws = FreshDraws::new(&KEY, |_| Ok::<_, ()>(()));
    for Parameters { rounds, .. } in ALL {
        let counts: BTreeSet<u8> = (0..2000).map(|_| draws.count(rounds)).collect();
        assert_eq!(counts, stops(rounds).collect());
    }
    let peppers: BTreeSet<u32> = (0..20_000).map(|_| draws.pepper(8)).collect();
    assert_eq!(peppers, (0..256).collect());
}

#[test]
fn draws_are_each_message_s_own_even_if_the_kernel_fails() {
    let draw = |key, kernel: Option<u8>| {
        let fill = |fresh: &mut [u8]| kernel.map(|byte| fresh.fill(byte)).ok_or(());
        let mut draws = FreshDraws::new(key, fill);
        [(); 4].map(|()| draws.pepper(32))
    };
    let all = [draw(&KEY, None), draw(&[1; 32], None), draw(&KEY, Some(1)), draw(&KEY, Some(2))];
    assert_eq!(BTreeSet::from_iter(all.as_flattened()).len(), 16);
}
