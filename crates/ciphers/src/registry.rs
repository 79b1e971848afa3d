//! The built-in ciphers, and what each one trades.

use std::sync::{Arc, LazyLock};

use flexcrypt_core::Crypt;
use flexcrypt_simd::Rounds;

use crate::adapters::{from_encrypt_decrypt, from_keystream};
use crate::freestyle::{self, Parameters};
use crate::primitives::{self, xts_decrypt, xts_encrypt};
use crate::{aegis, chacha, gcm, sosemanuk, wide};

/// A built-in cipher and its scores. The scores are ordinal: they rank ciphers, and measure nothing.
///
/// ChaCha, Salsa, HC and Freestyle have the scores of table 2 of the FlexCrypt paper. The rest are
/// scored by its rule. AES-128 has rounds 0 and AES-256 has 1, like the two HCs. Adiantum has the
/// 0.5 of the ChaCha12 in it. Rabbit and Sosemanuk have no variants, and have the 0 of the other
/// ciphers that claim 128 bits. AEGIS-256 has the 1 of AES-256.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct CipherInfo {
    /// What users type and volumes store.
    pub name: &'static str,
    /// From 0, the fewest rounds in its family, to 1, the most.
    pub rounds: f64,
    /// 0 if a key, nonce and plaintext always give the same ciphertext; else from 1 to 2.
    pub randomization: f64,
    /// 1 if the cipher keeps the length of its data, and 0 if it needs extra bytes.
    pub expansion: f64,
    /// The length of the cipher's key, which can be more than its strength.
    pub key_bits: u32,
    /// What it stores per 4 KiB, besides the data and the tag.
    pub extra_bytes: usize,
}

/// A cipher, its rounds and randomization scores, and its key bits.
type RegistryRow = (Arc<dyn Crypt>, f64, f64, u32);

static ROWS: LazyLock<Vec<RegistryRow>> = LazyLock::new(|| {
    vec![
        (chacha::crypt("chacha8", Rounds::Eight), 0.0, 0.0, 256),
        (chacha::crypt("chacha12", Rounds::Twelve), 0.5, 0.0, 256),
        (chacha::crypt("chacha20", Rounds::Twenty), 1.0, 0.0, 256),
        (from_keystream("salsa8", primitives::salsa8), 0.0, 0.0, 256),
        (from_keystream("salsa12", primitives::salsa12), 0.5, 0.0, 256),
        (from_keystream("salsa20", primitives::salsa20), 1.0, 0.0, 256),
        (from_keystream("aes128-ctr", primitives::aes128_ctr), 0.0, 0.0, 128),
        (from_keystream("aes256-ctr", primitives::aes256_ctr), 1.0, 0.0, 256),
        (from_encrypt_decrypt("aes256-xts", 0, xts_encrypt, xts_decrypt), 1.0, 0.0, 512),
        (gcm::crypt(), 1.0, 0.0, 256),
        (from_keystream("hc128", primitives::hc128), 0.0, 0.0, 128),
        (from_keystream("hc256", primitives::hc256), 1.0, 0.0, 256),
        (from_keystream("rabbit", primitives::rabbit), 0.0, 0.0, 128),
        (from_keystream("sosemanuk", sosemanuk::xor), 0.0, 0.0, 256),
        (Arc::new(wide::Adiantum), 0.5, 0.0, 256),
        (freestyle::crypt("freestyle-min", Parameters::MIN), 0.0, 1.0, 256),
        (freestyle::crypt("freestyle-fast", Parameters::FAST), 0.0, 1.34, 256),
        (freestyle::crypt("freestyle-balanced", Parameters::BALANCED), 0.5, 1.67, 256),
        (freestyle::crypt("freestyle-strong", Parameters::STRONG), 1.0, 2.0, 256),
        (Arc::new(aegis::Aegis), 1.0, 0.0, 256),
    ]
});

static INFOS: LazyLock<Vec<CipherInfo>> = LazyLock::new(|| {
    let describe =
        |&(ref crypt, rounds, randomization, key_bits): &'static RegistryRow| CipherInfo {
            name: crypt.name(),
            rounds,
            randomization,
            expansion: f64::from(crypt.extra_bytes() == 0),
            key_bits,
            extra_bytes: crypt.extra_bytes(),
        };
    ROWS.iter().map(describe).collect()
});

/// Every built-in cipher, family by family. New ones come last.
pub fn all() -> impl Iterator<Item = &'static CipherInfo> {
    INFOS.iter()
}

/// The scores of the built-in cipher of this name.
pub fn info(name: &str) -> Option<&'static CipherInfo> {
    all().find(|info| info.name == name)
}

/// The names of the built-in ciphers.
pub fn names() -> impl Iterator<Item = &'static str> {
    all().map(|info| info.name)
}

/// The built-in cipher of this name.
pub fn by_name(name: &str) -> Option<Arc<dyn Crypt>> {
    ROWS.iter().map(|row| &row.0).find(|crypt| crypt.name() == name).cloned()
}
