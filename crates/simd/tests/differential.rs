//! Every kernel that this CPU has, against the RustCrypto crates.

use chacha20::cipher::{KeyIvInit, StreamCipher};
use chacha20::{ChaCha8, ChaCha12, ChaCha20};
use fastrand::Rng;
use flexcrypt_simd::{ChaChaKey, Kernel, Nonce, Rounds};
use poly1305::Poly1305;
use poly1305::universal_hash::{KeyInit, UniversalHash};

const ROUNDS: [Rounds; 3] = [Rounds::Eight, Rounds::Twelve, Rounds::Twenty];

fn kernels() -> Vec<Kernel> {
    let kernels: Vec<_> = Kernel::available().collect();
    if kernels.is_empty() {
        // Straight to the terminal, past the test's capture.
        let notice = b"SKIPPED: there is no vector kernel for this CPU\n";
        std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    }
    kernels
}

fn random<const N: usize>(rng: &mut Rng) -> [u8; N] {
    std::array::from_fn(|_| rng.u8(..))
}

fn keystream(rounds: Rounds, key: &ChaChaKey, nonce: &Nonce, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    match rounds {
        Rounds::Eight => ChaCha8::new(key.into(), nonce.into()).apply_keystream(&mut bytes),
        Rounds::Twelve => ChaCha12::new(key.into(), nonce.into()).apply_keystream(&mut bytes),
        Rounds::Twenty => ChaCha20::new(key.into(), nonce.into()).apply_keystream(&mut bytes),
    }
    bytes
}

#[track_caller]
fn check_tag(kernels: &[Kernel], key: &ChaChaKey, parts: &[&[u8]]) -> [u8; 16] {
    let mut mac = Poly1305::new(key.into());
    parts.iter().for_each(|part| mac.update_padded(part));
    let expected: [u8; 16] = mac.finalize().into();
    for kernel in kernels {
        assert_eq!(kernel.poly1305(key, parts), expected, "{}, key {key:x?}", kernel.name());
    }
    expected
}

#[test]
fn chacha_matches_at_every_length_and_alignment() {
    let (mut rng, kernels) = (Rng::with_seed(1), kernels());
    for length in (0..1100).chain([2047, 2048, 4080, 4096, 4112, 70_000]) {
        let (key, nonce, rounds) = (random(&mut rng), random(&mut rng), ROUNDS[length % 3]);
        let (skew, mut plain) = (rng.usize(..64), vec![0; length + 128]);
        rng.fill(&mut plain);
        let mut expected = plain.clone();
        let stream = keystream(rounds, &key, &nonce, 64 + length);
        expected[skew..].iter_mut().zip(&stream[64..]).for_each(|(byte, key)| *byte ^= key);
        for kernel in &kernels {
            let mut data = plain.clone();
            kernel.xor(rounds, &key, &nonce, &mut data[skew..][..length]);
            assert!(data == expected, "{}, {length} bytes", kernel.name());
        }
    }
}

#[test]
fn one_time_keys_match_for_any_number_of_nonces() {
    let (mut rng, kernels) = (Rng::with_seed(2), kernels());
    for (count, rounds) in (0..40).flat_map(|count| ROUNDS.map(|rounds| (count, rounds))) {
        let key = random(&mut rng);
        let nonces: Vec<Nonce> = (0..count).map(|_| random(&mut rng)).collect();
        let expected: Vec<_> =
            nonces.iter().flat_map(|it| keystream(rounds, &key, it, 32)).collect();
        for kernel in &kernels {
            let mut keys = vec![[0xaa; 32]; count];
            kernel.one_time_keys(rounds, &key, &nonces, &mut keys);
            assert_eq!(keys.as_flattened(), expected, "{}, {count} nonces", kernel.name());
        }
    }
}

#[test]
fn poly1305_matches_at_every_length() {
    let (mut rng, kernels) = (Rng::with_seed(3), kernels());
    let data: [u8; 5000] = random(&mut rng);
    for length in (0..1100).chain([4080, 4096]) {
        let before = &data[4200..][..rng.usize(..400)];
        check_tag(
            &kernels,
            &random(&mut rng),
            &[before, &data[length % 7..][..length], &data[..16]],
        );
    }
}

fn key(r: u128, s: u128) -> ChaChaKey {
    [r, s].map(u128::to_le_bytes).as_flattened().try_into().unwrap()
}

/// With `r` = 1 the tag is the sum of the blocks, so the sum can be steered onto each value around
/// the modulus, around 2^130, and where a carry runs through whole limbs.
#[test]
fn poly1305_reduces_sums_on_either_side_of_every_edge() {
    let kernels = kernels();
    let edges = [0, 1 << 26, 1 << 44, 1 << 52, 1 << 78, 1 << 88, 1 << 104, 1 << 127];
    for blocks in [3, 4, 7, 15, 16, 19, 32, 35, 255, 256] {
        // Each block has a bit at 2^128, and every four of those come back as five.
        let folded = 5 * (blocks as u128 / 4);
        for (edge, offset) in edges.into_iter().flat_map(|it| (-12..12).map(move |by| (it, by))) {
            let value = u128::wrapping_add_signed(edge, offset).wrapping_sub(folded);
            for at in [0, blocks / 2, blocks - 1] {
                let mut data = vec![[0; 16]; blocks];
                data[at] = value.to_le_bytes();
                check_tag(&kernels, &key(1, u128::MAX), &[data.as_flattened()]);
            }
        }
    }
    // Three top bits and 2^128 − 5 make the modulus itself.
    let modulus = [u128::MAX - 4, 0, 0].map(u128::to_le_bytes);
    assert_eq!(check_tag(&kernels, &key(1, 0), &[modulus.as_flattened()]), [0; 16]);
}

#[test]
fn poly1305_survives_the_largest_limbs() {
    let (mut rng, kernels) = (Rng::with_seed(4), kernels());
    let extreme = |rng: &mut Rng| {
        let bits = if rng.bool() { 26 } else { 44 };
        let limbs = [0, 1, (1 << bits) - 1, (1 << bits) - 1, (1 << bits) - 5];
        (0..5).fold(0u128, |number, _| number << bits | rng.choice(limbs).unwrap())
    };
    check_tag(&kernels, &[0xff; 32], &[&[0xff; 1 << 16]]);
    for _ in 0..2000 {
        let r = [u128::MAX, 0, 2, extreme(&mut rng)][rng.usize(..4)];
        let data: Vec<_> =
            (0..rng.usize(1..80)).flat_map(|_| extreme(&mut rng).to_le_bytes()).collect();
        check_tag(&kernels, &key(r, extreme(&mut rng)), &[&data, &[0xff; 256]]);
    }
}
