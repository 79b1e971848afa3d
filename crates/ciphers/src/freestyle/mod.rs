//! The Freestyle stream cipher of Babu and Thomas: ChaCha with a secret, random number of rounds
//! for each block. The sender stores a hash per block, and the receiver adds rounds until it meets
//! that hash. The receiver must also find, by trial, a secret pepper that fits the init hashes.
//!
//! This is the edition with 8-bit hashes, extended to take the hash interval as a parameter. The
//! interval is not mixed into the state, so two settings must not share a key.
//!
//! The extra bytes are the init hashes, then one hash per block, then zeros. A changed hash can
//! decrypt to garbage without an error, so they must be authenticated first. By design, the time
//! taken depends on the pepper and the round counts.

mod context;
mod draws;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;

use context::KeyedState;
use draws::FreshDraws;
use flexcrypt_core::{Crypt, Forged, KEY_BYTES, NONCE_BYTES};
use walk::RoundRange;

use crate::from_encrypt_decrypt;

const BLOCK_BYTES: usize = 64;
/// The longest message: one flake.
const MAX_MESSAGE_BYTES: usize = 4096;

/// One setting of the cipher.
#[derive(Clone, Copy)]
pub(crate) struct Parameters {
    rounds: RoundRange,
    pepper_bits: u8,
    init_hash_count: u8,
}

impl Parameters {
    /// The papers give no numbers for their minimal mode. This is the fewest rounds of `FAST`, with
    /// the least pepper and init hashes that the cipher allows.
    pub const MIN: Self = Self { init_hash_count: 7, ..Self::new(8, 8, 8, 8) };
    /// The papers' fast mode.
    pub const FAST: Self = Self::new(8, 20, 4, 8);
    /// The papers' balanced mode.
    pub const BALANCED: Self = Self::new(12, 28, 2, 10);
    /// The papers' strong mode.
    pub const STRONG: Self = Self::new(20, 36, 1, 12);

    /// No rounds are precomputed, since the block counter would miss them.
    const fn new(min: u8, max: u8, interval: u8, pepper_bits: u8) -> Self {
        assert!(min <= max && min.is_multiple_of(interval) && max.is_multiple_of(interval));
        Self {
            rounds: RoundRange { done: 0, min, max, interval },
            pepper_bits,
            init_hash_count: 28,
        }
    }

    /// How many extra bytes a message has: enough for the longest.
    const fn extra_bytes(self) -> usize {
        self.init_hash_count as usize + MAX_MESSAGE_BYTES / BLOCK_BYTES
    }

    fn fits(self, data: &[u8], extra: &[u8]) -> bool {
        data.len() <= MAX_MESSAGE_BYTES && extra.len() == self.extra_bytes()
    }

    /// The parameters as they are mixed into the state.
    fn word(self) -> u32 {
        u32::from_be_bytes([self.rounds.min, self.rounds.max, 0, self.rounds.done])
            | (u32::from(self.pepper_bits) << 10)
            | (u32::from(self.init_hash_count) << 4)
    }
}

/// The authenticated cipher of one setting. The adapter gives each name and message its own key.
pub(crate) fn crypt(name: &str, parameters: Parameters) -> Arc<dyn Crypt> {
    from_encrypt_decrypt(
        name,
        parameters.extra_bytes(),
        move |key, nonce, data, extra| encrypt(parameters, key, nonce, data, extra),
        move |key, nonce, data, extra| decrypt(parameters, key, nonce, data, extra),
    )
}

/// Encrypts `data` in place, differently each time, and fills in `extra`.
///
/// # Panics
/// If `data` is longer than a flake, or `extra` is not [`Parameters::extra_bytes`] long.
fn encrypt(
    parameters: Parameters,
    key: &[u8; KEY_BYTES],
    nonce: &[u8; NONCE_BYTES],
    data: &mut [u8],
    extra: &mut [u8],
) {
    assert!(parameters.fits(data, extra), "Freestyle needs a hash for every block");
    extra.fill(0);
    let (init_hashes, block_hashes) = extra.split_at_mut(parameters.init_hash_count.into());
    let mut draws = FreshDraws::new(key, getrandom::fill);
    let context = KeyedState::new(parameters, key, nonce).send(&mut draws, init_hashes);
    context.encrypt(&mut draws, data, block_hashes);
}

/// Decrypts `data` in place. Whatever `extra` holds, this tries each pepper at most once.
///
/// # Errors
/// If `encrypt` cannot have made `extra`. Some of `data` may have been changed by then.
fn decrypt(
    parameters: Parameters,
    key: &[u8; KEY_BYTES],
    nonce: &[u8; NONCE_BYTES],
    data: &mut [u8],
    extra: &[u8],
) -> Result<(), Forged> {
    if !parameters.fits(data, extra) {
        return Err(Forged);
    }
    let (init_hashes, block_hashes) = extra.split_at(parameters.init_hash_count.into());
    let context = KeyedState::new(parameters, key, nonce).receive(init_hashes).ok_or(Forged)?;
    context.decrypt(data, block_hashes).ok_or(Forged)
}
