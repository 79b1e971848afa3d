//! The published vectors of the ciphers that come from other crates, run through the very functions
//! that the registry uses. Freestyle and Sosemanuk have theirs beside them.

use adiantum::cipher::KeyInit;
use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use chacha20::cipher::{KeyIvInit, StreamCipher};
use chacha20::{ChaCha8, ChaCha12, ChaCha20};
use flexcrypt_core::{Crypt, Message};
use flexcrypt_simd::Rounds;
use serde_json::Value;

use crate::chacha::ChaChaPoly;
use crate::published::{array, bytes, check_encryption, each};
use crate::{by_name, primitives, wide};

fn check_keystream<const KEY: usize, const IV: usize>(
    set: &str,
    xor: impl Fn(&[u8; KEY], &[u8; IV], &mut [u8]),
) {
    each(set, |vector| {
        check_encryption(vector, |data| xor(&array(&vector["key"]), &array(&vector["iv"]), data));
    });
}

/// Seals one message, and returns its tag.
fn seal(crypt: &dyn Crypt, key: &[u8; 32], nonce: [u8; 12], data: &mut [u8]) -> [u8; 16] {
    let mut batch = [Message::new(nonce, data, &mut [])];
    crypt.seal(key, &mut batch);
    batch[0].tag
}

#[test]
#[ignore = "needs ../shared"]
fn stream_ciphers_match_the_published_vectors() {
    check_keystream("salsa20-8", primitives::salsa8);
    check_keystream("salsa20-12", primitives::salsa12);
    check_keystream("salsa20-20", primitives::salsa20);
    check_keystream("hc-128", primitives::hc128);
    check_keystream("hc-256", primitives::hc256);
    check_keystream("rabbit", primitives::rabbit);
    check_keystream("aes-256-ctr", primitives::aes256_ctr);
}

#[test]
#[ignore = "needs ../shared"]
fn hc256_reads_the_published_vectors_as_little_endian_words() {
    let reorder = |mut bytes: [u8; 32]| {
        bytes.chunks_mut(4).for_each(|word| word.swap(1, 3));
        bytes
    };
    check_keystream("hc-256-estream-order", |key, iv, data| {
        primitives::hc256(&reorder(*key), &reorder(*iv), data);
    });
}

/// The files have no vector for it.
#[test]
fn aes128_ctr_agrees_with_aws_lc() {
    let (key, iv) = (*b"sixteen key byte", *b"twelve bytes\0\0\0\0");
    let (mut ours, mut theirs) = ([5; 4080], [5; 4080]);
    primitives::aes128_ctr(&key, &iv, &mut ours);
    let cipher = EncryptingKey::ctr(UnboundCipherKey::new(&AES_128, &key).unwrap()).unwrap();
    cipher.less_safe_encrypt(&mut theirs, EncryptionContext::Iv128(iv.into())).unwrap();
    assert_eq!(ours, theirs);
}

/// Block 0 goes into the tag, so it comes from the bare cipher. The rest comes from the crypt.
fn check_chacha<C: KeyIvInit + StreamCipher>(name: &str) {
    check_keystream(name, |key, iv: &[u8; 8], data| {
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(iv);
        let (first, rest) = data.split_at_mut(64);
        C::new_from_slices(key, &nonce).unwrap().apply_keystream(first);
        seal(&*by_name(name).unwrap(), key, nonce, rest);
    });
}

#[test]
#[ignore = "needs ../shared"]
fn chacha_matches_the_published_vectors() {
    check_chacha::<ChaCha8>("chacha8");
    check_chacha::<ChaCha12>("chacha12");
    check_chacha::<ChaCha20>("chacha20");
    each("chacha20-ietf", |vector| {
        let skipped_bytes = 64 * (vector["initial_block"].as_u64().unwrap() as usize - 1);
        check_encryption(vector, |data| {
            let mut longer = [&vec![0; skipped_bytes], &*data].concat();
            let (key, nonce) = (array(&vector["key"]), array(&vector["iv"]));
            seal(&*by_name("chacha20").unwrap(), &key, nonce, &mut longer);
            data.copy_from_slice(&longer[skipped_bytes..]);
        });
    });
}

#[test]
#[ignore = "needs ../shared"]
fn aeads_match_the_published_vectors() {
    for (name, set) in [("aes256-gcm", "aes-256-gcm"), ("chacha20", "chacha20-poly1305")] {
        each(set, |vector: &Value| {
            check_encryption(vector, |data| {
                let (key, nonce) = (array(&vector["key"]), array(&vector["iv"]));
                let tag = seal(&*by_name(name).unwrap(), &key, nonce, data);
                // A crypt takes no associated data, which changes only the tag.
                assert!(tag == array(&vector["tag"]) || vector["aad"] != "", "{vector}");
            });
        });
    }
}

/// Our construction, given 20 rounds, must be the standard one. Extra bytes are associated data.
#[test]
fn our_tags_are_those_of_rfc_8439() {
    let ours = ChaChaPoly { name: "twenty", rounds: Rounds::Twenty };
    let theirs = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &[3; 32]).unwrap());
    for (data_bytes, extra_bytes) in [(16, 0), (4080, 71), (4096, 0), (4096, 92)] {
        let (mut data, mut extra) = (vec![1; data_bytes], vec![2; extra_bytes]);
        let mut expected = data.clone();
        let nonce = Nonce::assume_unique_for_key([4; 12]);
        let tag = theirs.seal_in_place_separate_tag(nonce, Aad::from(&extra), &mut expected);
        let mut batch = [Message::new([4; 12], &mut data, &mut extra)];
        ours.seal(&[3; 32], &mut batch);
        assert_eq!(batch[0].tag, tag.unwrap().as_ref());
        assert_eq!(data, expected);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn xts_matches_the_published_vectors() {
    check_keystream("aes-256-xts", |key, tweak, data| {
        let plaintext = data.to_vec();
        primitives::xts_encrypt(key, tweak, data, &mut []);
        let mut back = data.to_vec();
        primitives::xts_decrypt(key, tweak, &mut back, &[]).unwrap();
        assert_eq!(back, plaintext);
    });
}

#[test]
#[ignore = "needs ../shared"]
fn adiantum_matches_the_published_vectors() {
    each("adiantum-xchacha12-aes256", |vector| {
        let cipher = wide::Cipher::new(&array::<32>(&vector["key"]).into());
        check_encryption(vector, |data| cipher.encrypt(data, &bytes(&vector["tweak"])));
    });
}
