//! One suite, run over the whole registry.

use std::collections::HashSet;

use flexcrypt_ciphers::{Crypt, by_name, from_encrypt_decrypt, info, names};
use flexcrypt_core::{Forged, Message};

use crate::sealed::{KEY, NONCE, SealedMessage, batch, plaintext, seal_all};

fn for_each(check: impl Fn(&str, &dyn Crypt)) {
    names().for_each(|name| check(name, &*by_name(name).unwrap()));
}

#[test]
fn every_length_round_trips_in_one_batch_and_alone() {
    let lengths = (16..=4096).step_by(16);
    let plaintexts: Vec<_> = lengths.zip(0..=255).map(|(n, id)| ([id; 12], plaintext(n))).collect();
    for_each(|name, crypt| {
        let mut all = seal_all(crypt, &plaintexts);
        for (sealed, (_, plaintext)) in all.iter().zip(&plaintexts) {
            assert_ne!(&sealed.data, plaintext, "{name}");
            assert_eq!(sealed.clone().open(crypt, &KEY).as_ref(), Ok(plaintext), "{name}");
        }
        assert_eq!(crypt.open(&KEY, &mut batch(&mut all)), Ok(()), "{name}");
        assert!(all.iter().map(|s| &s.data).eq(plaintexts.iter().map(|p| &p.1)), "{name}");
        crypt.seal(&KEY, &mut []);
        assert_eq!(crypt.open(&KEY, &mut []), Ok(()), "{name}");
    });
}

#[test]
fn any_change_is_refused() {
    for_each(|name, crypt| {
        let sealed = SealedMessage::new(crypt, NONCE, &plaintext(4096));
        assert_eq!(sealed.clone().open(crypt, &[8; 32]), Err(Forged), "{name}");
        let refused = |change: &dyn Fn(&mut SealedMessage)| {
            let mut forged = sealed.clone();
            change(&mut forged);
            assert_eq!(forged.open(crypt, &KEY), Err(Forged), "{name}");
        };
        (0..4096).step_by(15).for_each(|at| refused(&|s| s.data[at] ^= 1 << (at % 8)));
        (0..12).for_each(|at| refused(&|s| s.nonce[at] ^= 1));
        (0..16).for_each(|at| refused(&|s| s.tag[at] ^= 1));
        (0..crypt.extra_bytes()).for_each(|at| refused(&|s| s.extra[at] ^= 1));
        // A changed header can point any crypt at metadata, which is longer than a flake.
        for length in [0, 4080, 4112, 1 << 16] {
            refused(&|s| s.data.resize(length, 0));
        }
    });
}

#[test]
fn one_forgery_anywhere_fails_its_batch() {
    let plaintexts: Vec<_> = (0..9).map(|id| ([id; 12], plaintext(256))).collect();
    for_each(|name, crypt| {
        let all = seal_all(crypt, &plaintexts);
        for at in 0..all.len() {
            let mut forged = all.clone();
            forged[at].data[0] ^= 1;
            assert_eq!(crypt.open(&KEY, &mut batch(&mut forged)), Err(Forged), "{name} {at}");
        }
    });
}

/// Zeros show the keystream. A short IV, or a counter that runs into the nonce, would repeat it.
#[test]
fn every_bit_of_the_nonce_gives_a_new_keystream() {
    let nonces = (0..96).map(|bit| 1u128 << bit).chain([0, 3, (1 << 96) - 1]);
    let zeros: Vec<_> =
        nonces.map(|n| (*n.to_le_bytes().first_chunk().unwrap(), vec![0; 4096])).collect();
    for_each(|name, crypt| {
        let all = seal_all(crypt, &zeros);
        let blocks: HashSet<_> = all.iter().flat_map(|sealed| sealed.data.chunks(16)).collect();
        assert_eq!(blocks.len(), zeros.len() * 256, "{name}");
    });
}

/// Whoever knows a plaintext knows its keystream, and must not find Poly1305's key in that.
#[test]
fn the_keystream_forges_no_tag() {
    use poly1305::universal_hash::KeyInit;
    for_each(|name, crypt| {
        let sealed = SealedMessage::new(crypt, NONCE, &[0; 256]);
        let mut covered = sealed.extra.clone();
        covered.resize(covered.len().next_multiple_of(16), 0);
        covered.extend(&sealed.data);
        covered.extend([sealed.extra.len() as u64, 256].map(u64::to_le_bytes).as_flattened());
        for guess in sealed.data.windows(32).chain([&KEY[..]]) {
            let tag = poly1305::Poly1305::new_from_slice(guess).unwrap().compute_unpadded(&covered);
            assert_ne!(tag[..], sealed.tag, "{name}");
        }
    });
}

#[test]
fn no_cipher_opens_another_s_message() {
    for_each(|name, crypt| {
        let sealed = SealedMessage::new(crypt, NONCE, &plaintext(64));
        for_each(|other_name, other| {
            assert_eq!(sealed.clone().open(other, &KEY).is_ok(), name == other_name, "{name}");
        });
    });
}

#[test]
fn only_randomized_ciphers_seal_differently_each_time() {
    for_each(|name, crypt| {
        let [first, second] = [(); 2].map(|()| SealedMessage::new(crypt, NONCE, &plaintext(4096)));
        assert_eq!(first.data != second.data, info(name).unwrap().randomization > 0.0, "{name}");
    });
}

#[test]
fn a_wide_block_spreads_any_change_over_the_whole_flake() {
    let wide: Vec<_> =
        names().filter(|name| by_name(name).unwrap().wide_block().is_some()).collect();
    assert_eq!(wide, ["adiantum"]);
    let crypt = by_name("adiantum").unwrap();
    let cipher = crypt.wide_block().unwrap();
    let mut enciphered = vec![0; 4096];
    cipher.encipher(&KEY, &mut [Message::new(NONCE, &mut enciphered, &mut [])]);
    let zero_blocks = |nonce, at: usize, flip: u8| {
        let mut data = enciphered.clone();
        data[at] ^= flip;
        cipher.decipher(&KEY, &mut [Message::new(nonce, &mut data, &mut [])]);
        data.chunks(16).filter(|block| *block == [0; 16]).count()
    };
    assert_eq!(zero_blocks(NONCE, 0, 0), 256);
    assert_eq!(zero_blocks(*b"twelve bytez", 0, 0), 0);
    assert_eq!([0, 2048, 4095].map(|at| zero_blocks(NONCE, at, 1)), [0; 3]);
}

#[test]
fn an_adapter_decrypts_nothing_unverified() {
    let crypt = from_encrypt_decrypt::<16, 0>(
        "wary",
        1,
        |_, _, _, extra| extra[0] = 9,
        |_, _, _, _| panic!("decrypted a forgery"),
    );
    let sealed = SealedMessage::new(&*crypt, NONCE, &plaintext(16));
    assert_eq!(sealed.extra, [9]);
    assert_eq!(SealedMessage { extra: vec![8], ..sealed }.open(&*crypt, &KEY), Err(Forged));
}
