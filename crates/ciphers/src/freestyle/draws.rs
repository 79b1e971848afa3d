//! The sender's secret random choices.

use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use flexcrypt_core::KEY_BYTES;
use zeroize::Zeroizing;

use super::walk::RoundRange;
use crate::keys::Keys;

/// Enough for most flakes.
const POOL_BYTES: usize = 128;

/// A source of choices. Tests replay recorded ones.
pub(super) trait Draws {
    /// A number of `bits` bits, from 1 to 32.
    fn pepper(&mut self, bits: u8) -> u32;

    /// One of the stops of `rounds`.
    fn count(&mut self, rounds: RoundRange) -> u8;
}

/// Uniform choices for one message, from ChaCha20 under a digest of the message's key and of fresh
/// bytes from the kernel. Nothing is kept between messages that a fork could repeat.
pub(super) struct FreshDraws {
    generator: ChaCha20,
    pool: Zeroizing<[u8; POOL_BYTES]>,
    left_bytes: usize,
}

impl FreshDraws {
    pub fn new<E>(
        message_key: &[u8; KEY_BYTES],
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Self {
        let mut fresh = Zeroizing::new([0; 32]);
        // Sealing cannot fail, and need not. No other message has this key, so without the kernel
        // the choices are still secret and its own, and Freestyle is as safe as any other crypt.
        let _ = fill(&mut *fresh);
        let seed = Keys { key: message_key, name: "freestyle" }.generator_key(&*fresh);
        let generator = ChaCha20::new((&*seed).into(), &Default::default());
        Self { generator, pool: Zeroizing::new([0; _]), left_bytes: 0 }
    }

    fn byte(&mut self) -> u8 {
        if self.left_bytes == 0 {
            self.generator.write_keystream(&mut *self.pool);
            self.left_bytes = POOL_BYTES;
        }
        self.left_bytes -= 1;
        self.pool[self.left_bytes]
    }
}

impl Draws for FreshDraws {
    fn pepper(&mut self, bits: u8) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|_| self.byte())) >> (32 - bits)
    }

    fn count(&mut self, rounds: RoundRange) -> u8 {
        let stops = u16::from((rounds.max - rounds.min) / rounds.interval) + 1;
        // Bytes past the last whole multiple would favour the low counts.
        let limit = 256 - 256 % stops;
        loop {
            let byte = u16::from(self.byte());
            if byte < limit {
                return rounds.min + (byte % stops) as u8 * rounds.interval;
            }
        }
    }
}
