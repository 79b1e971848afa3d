//! Data for each side of the integrity schemes' thresholds.

use super::{BLOCK, Rng};

#[derive(Clone, Copy, Debug)]
pub enum Data {
    Random,
    Text,
    /// Each 4 KiB is text, random, or just about at the threshold of one of the schemes.
    Mixed,
}

impl Data {
    pub const ALL: [Self; 3] = [Self::Random, Self::Text, Self::Mixed];

    pub fn bytes(self, rng: &mut Rng, length: u64) -> Vec<u8> {
        let mut bytes = rng.bytes(length);
        for flake in bytes.chunks_mut(BLOCK) {
            let kind = match self {
                Self::Random => 0,
                Self::Text => 1,
                Self::Mixed => rng.below(4),
            };
            match kind {
                0 => {}
                1 => flake.iter_mut().for_each(|byte| *byte = b"the cat\n"[usize::from(*byte % 8)]),
                // Around 7.85 bits per byte.
                2 => {
                    let values = rng.within(235..250) as u8;
                    flake.iter_mut().for_each(|byte| *byte %= values);
                }
                // Around the 18 bytes that LZ4 must gain.
                _ => flake.iter_mut().take(rng.within(35..50) as usize).for_each(|byte| *byte = 0),
            }
        }
        bytes
    }
}
