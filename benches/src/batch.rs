//! Flakes in memory, for timing a cipher without the engine.

use std::sync::Arc;

use flexcrypt::{Crypt, Message, ciphers};

use crate::Result;

/// The unit of sealing.
pub const FLAKE_BYTES: usize = 4096;
/// As many as `flexcrypt ciphers --measure` seals at once.
pub const FLAKES: usize = 16;
/// The data in a batch.
pub const BATCH_BYTES: usize = FLAKES * FLAKE_BYTES;
/// Nothing sealed here is secret, so keys and nonces repeat.
pub const KEY: [u8; 32] = [1; _];

/// The built-in cipher of this name.
pub fn crypt(name: &str) -> Result<Arc<dyn Crypt>> {
    Ok(ciphers::by_name(name).ok_or_else(|| format!("no cipher is named {name:?}"))?)
}

/// The memory behind a batch of messages.
pub struct FlakeBuffer(Vec<u8>);

impl FlakeBuffer {
    /// With `extra_bytes` for each flake.
    pub fn new(extra_bytes: usize) -> Self {
        Self(vec![0xa5; BATCH_BYTES + FLAKES * extra_bytes])
    }

    /// Each with a nonce of its own, and a blank tag.
    pub fn messages(&mut self) -> [Message<'_>; FLAKES] {
        let (mut data, mut extras) = self.0.split_at_mut(BATCH_BYTES);
        let extra_bytes = extras.len() / FLAKES;
        std::array::from_fn(|index| {
            let flake = data.split_off_mut(..FLAKE_BYTES).expect("it has them all");
            let extra = extras.split_off_mut(..extra_bytes).expect("it has them all");
            Message::new([index as u8; _], flake, extra)
        })
    }

    /// Takes the bytes of a batch of the same shape.
    pub fn copy_from(&mut self, other: &Self) {
        self.0.copy_from_slice(&other.0);
    }
}
