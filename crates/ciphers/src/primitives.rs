//! Bare ciphers from other crates, in the shapes that the adapters take. None is authenticated.

use aes::cipher::{KeyInit, KeyIvInit, StreamCipher};
use aes::{Aes128, Aes256};
use ctr::Ctr32BE;
use flexcrypt_core::Forged;
use rand_core::{Rng, SeedableRng};
use rand_hc::Hc128Rng;
use xts_mode::Xts128;

use crate::wipe::wiping_stack;

/// The HC ciphers build tables of up to 8 KiB on the stack, and move them about.
const HC_STACK_BYTES: usize = 64 << 10;

macro_rules! keystreams {
    ($($(#[$doc:meta])* $name:ident: $cipher:ty, $key_bytes:literal, $iv_bytes:literal;)*) => {$(
        $(#[$doc])*
        pub(crate) fn $name(key: &[u8; $key_bytes], iv: &[u8; $iv_bytes], data: &mut [u8]) {
            <$cipher>::new(key.into(), iv.into()).apply_keystream(data);
        }
    )*};
}

keystreams! {
    salsa8: salsa20::Salsa8, 32, 8;
    salsa12: salsa20::Salsa12, 32, 8;
    salsa20: salsa20::Salsa20, 32, 8;
    rabbit: rabbit::Rabbit, 16, 8;
    /// The IV is the first counter block, whose last 32 bits count.
    aes128_ctr: Ctr32BE<Aes128>, 16, 16;
    aes256_ctr: Ctr32BE<Aes256>, 32, 16;
}

/// The crate presents HC-128 as a generator whose seed is the key and then the IV.
pub(crate) fn hc128(key: &[u8; 16], iv: &[u8; 16], data: &mut [u8]) {
    wiping_stack::<HC_STACK_BYTES, _>(|| {
        let seed = [*key, *iv].as_flattened().try_into().expect("twice 16 bytes");
        let mut generator = Hc128Rng::from_seed(seed);
        // Whole words, since the generator drops the rest of one that it has begun.
        let mut keystream = [0; 512];
        for part in data.chunks_mut(keystream.len()) {
            generator.fill_bytes(&mut keystream[..part.len()]);
            part.iter_mut().zip(&keystream).for_each(|(byte, pad)| *byte ^= pad);
        }
    });
}

/// Of the two byte orders in use, this reads the key and the IV as little-endian words.
pub(crate) fn hc256(key: &[u8; 32], iv: &[u8; 32], data: &mut [u8]) {
    wiping_stack::<HC_STACK_BYTES, _>(|| {
        hc_256::Hc256::new(key.into(), iv.into()).apply_keystream(data);
    });
}

/// One XTS data unit. The key is the data key and then the tweak key.
pub(crate) fn xts_encrypt(key: &[u8; 64], tweak: &[u8; 16], data: &mut [u8], _extra: &mut [u8]) {
    xts(key).encrypt_sector(data, (*tweak).into());
}

pub(crate) fn xts_decrypt(
    key: &[u8; 64],
    tweak: &[u8; 16],
    data: &mut [u8],
    _extra: &[u8],
) -> Result<(), Forged> {
    xts(key).decrypt_sector(data, (*tweak).into());
    Ok(())
}

fn xts(key: &[u8; 64]) -> Xts128<Aes256> {
    let (halves, _) = key.as_chunks::<32>();
    Xts128::new(Aes256::new((&halves[0]).into()), Aes256::new((&halves[1]).into()))
}
