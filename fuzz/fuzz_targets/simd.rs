//! Every vector kernel of this CPU agrees with the RustCrypto crates.

#![no_main]

use chacha20::cipher::{KeyIvInit, StreamCipher};
use chacha20::{ChaCha8, ChaCha12, ChaCha20};
use flexcrypt_simd::{ChaChaKey, Kernel, Nonce, Rounds};
use poly1305::Poly1305;
use poly1305::universal_hash::{KeyInit, UniversalHash};

fn compare<C: KeyIvInit + StreamCipher>(
    rounds: Rounds,
    key: &ChaChaKey,
    nonce: &Nonce,
    data: &[u8],
) {
    let mut expected = [&[0; 64], data].concat();
    C::new_from_slices(key, nonce).unwrap().apply_keystream(&mut expected);
    for kernel in Kernel::available() {
        let (mut found, mut keys) = (data.to_vec(), vec![[0; 32]; 1 + data.len() % 20]);
        kernel.xor(rounds, key, nonce, &mut found);
        assert_eq!(found, expected[64..], "{}", kernel.name());
        kernel.one_time_keys(rounds, key, &vec![*nonce; keys.len()], &mut keys);
        assert!(keys.iter().all(|key| expected.starts_with(key)), "{}", kernel.name());
    }
}

libfuzzer_sys::fuzz_target!(|input: (ChaChaKey, Nonce, u16, &[u8])| {
    let (key, nonce, cut, data) = input;
    compare::<ChaCha8>(Rounds::Eight, &key, &nonce, data);
    compare::<ChaCha12>(Rounds::Twelve, &key, &nonce, data);
    compare::<ChaCha20>(Rounds::Twenty, &key, &nonce, data);

    let parts: [&[u8]; 2] = data.split_at(usize::from(cut).min(data.len())).into();
    let mut mac = Poly1305::new(&key.into());
    parts.iter().for_each(|part| mac.update_padded(part));
    let expected: [u8; 16] = mac.finalize().into();
    for kernel in Kernel::available() {
        assert_eq!(kernel.poly1305(&key, &parts), expected, "{}", kernel.name());
    }
});
