//! The Sosemanuk stream cipher of the eSTREAM portfolio: a shift register of ten words, a small
//! state machine, and a Serpent S-box over their output.
//!
//! No branch or memory address depends on a secret.

mod serpent;
#[cfg(test)]
mod tests;

use serpent::SerpentBlock;
use zeroize::Zeroize;

/// What multiplying a word by α adds for the byte that it shifts out.
const TIMES_ALPHA: [u32; 8] = doublings(0xe19f_cf13);
/// The same for dividing by α.
const OVER_ALPHA: [u32; 8] = doublings(0x180f_40cd);
const MACHINE_MULTIPLIER: u32 = 0x5465_5307;
/// The keystream is made this many blocks at a time, so that all but the recurrences can be
/// vectorised.
const STRIDE_BLOCKS: usize = 16;
const STRIDE_WORDS: usize = 4 * STRIDE_BLOCKS;
const REGISTER_WORDS: usize = 10;

/// Adds the keystream to `data`.
pub(crate) fn xor(key: &[u8; 32], iv: &[u8; 16], data: &mut [u8]) {
    Sosemanuk::new(key, iv).apply(data);
}

/// The keystream of one key and IV.
struct Sosemanuk {
    /// The shift register, then room for the words that a stride shifts in.
    sequence: [u32; REGISTER_WORDS + STRIDE_WORDS],
    /// R1 and R2.
    machine: [u32; 2],
    keystream: [u32; STRIDE_WORDS],
}

impl Sosemanuk {
    /// Sets up a keystream. The key has at most 32 bytes.
    fn new(key: &[u8], iv: &[u8; 16]) -> Self {
        let subkeys = serpent::subkeys(key);
        let mut cipher = Self { sequence: [0; _], machine: [0; _], keystream: [0; _] };
        let Self { sequence: s, machine: [r1, r2], .. } = &mut cipher;
        let mut block: SerpentBlock =
            std::array::from_fn(|i| u32::from_le_bytes(iv.as_chunks().0[i]));
        for (number, subkey) in subkeys[..24].iter().enumerate() {
            block = serpent::round(number, block, *subkey);
            match number {
                11 => [s[9], s[8], s[7], s[6]] = block,
                17 => [*r1, s[4], *r2, s[5]] = block,
                _ => {}
            }
        }
        [s[3], s[2], s[1], s[0]] = serpent::xor(block, subkeys[24]);
        block.zeroize();
        cipher
    }

    /// XORs the start of the keystream into `data`.
    fn apply(mut self, data: &mut [u8]) {
        for stride in data.chunks_mut(4 * STRIDE_WORDS) {
            self.refill();
            crate::words::xor_into(stride, &self.keystream);
        }
    }

    fn refill(&mut self) {
        let Self { sequence: s, machine: [r1, r2], keystream } = self;
        for t in (0..STRIDE_WORDS).step_by(4) {
            let block_at = |start: usize| -> SerpentBlock { std::array::from_fn(|i| s[start + i]) };
            let feedback = feedback(block_at(t), block_at(t + 3));
            for (t, feedback) in (t..).zip(feedback) {
                s[t + 10] = s[t + 9] ^ feedback;
                let chosen = s[t + 1] ^ (s[t + 8] & mask(*r1, 0));
                (*r1, *r2) =
                    (r2.wrapping_add(chosen), r1.wrapping_mul(MACHINE_MULTIPLIER).rotate_left(7));
                keystream[t] = s[t + 9].wrapping_add(*r1) ^ *r2;
            }
        }
        for (block, dropped) in keystream.as_chunks_mut().0.iter_mut().zip(s.as_chunks().0) {
            *block = serpent::xor(serpent::substitute::<2>(*block), *dropped);
        }
        s.copy_within(STRIDE_WORDS.., 0);
    }
}

impl Drop for Sosemanuk {
    fn drop(&mut self) {
        self.sequence.zeroize();
        self.machine.zeroize();
        self.keystream.zeroize();
    }
}

/// `word` with each byte multiplied by 1, X, …, X⁷ modulo X⁸ + X⁷ + X⁵ + X³ + 1.
const fn doublings(word: u32) -> [u32; 8] {
    let mut all = [word; 8];
    let mut power = 1;
    while power < 8 {
        let last = all[power - 1];
        all[power] = ((last & 0x7f7f_7f7f) << 1) ^ (((last >> 7) & 0x0101_0101) * 0xa9);
        power += 1;
    }
    all
}

/// `multiplied` times α plus `divided` over α, word by word. The usual tables of 256 words are
/// faster, but would show the register to anyone who shares the cache.
#[inline(never)] // Mixed with the serial steps, it is not vectorised.
fn feedback(multiplied: SerpentBlock, divided: SerpentBlock) -> SerpentBlock {
    let mut sums: SerpentBlock = std::array::from_fn(|i| (multiplied[i] << 8) ^ (divided[i] >> 8));
    for bit in 0..8 {
        for (i, sum) in sums.iter_mut().enumerate() {
            *sum ^= (TIMES_ALPHA[bit] & mask(multiplied[i], 24 + bit))
                ^ (OVER_ALPHA[bit] & mask(divided[i], bit));
        }
    }
    sums
}

/// All ones if that bit of `word` is set, else zero.
#[inline(always)]
fn mask(word: u32, bit: usize) -> u32 {
    ((word << (31 - bit)).cast_signed() >> 31).cast_unsigned()
}
