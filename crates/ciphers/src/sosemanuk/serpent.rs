//! The parts of the Serpent block cipher that Sosemanuk borrows.

use zeroize::Zeroizing;

/// Four words, which an S-box treats as 32 nibbles side by side.
pub(super) type SerpentBlock = [u32; 4];

/// The S-boxes. Each hex digit is one value, that of input 0 first.
const BOXES: [u64; 8] = [
    0x38f1_a65b_ed42_709c,
    0xfc27_905a_1be8_6d34,
    0x8679_3caf_d1e4_0b52,
    0x0fb8_c963_d124_a75e,
    0x1f83_c0b6_254a_9e7d,
    0xf52b_4a9c_03e8_d671,
    0x72c5_846b_e91f_d3a0,
    0x1df0_e82b_74ca_9356,
];
const GOLDEN_RATIO: u32 = 0x9e37_79b9;

/// The algebraic normal form of a box. Bit `k` of entry `m` says whether output `k` includes the
/// product of the inputs whose bits are set in `m`.
const fn normal_form(values: u64) -> [u8; 16] {
    let mut form = [0; 16];
    let mut pair = 0;
    while pair < 256 {
        let (term, input) = (pair / 16, pair % 16);
        if input & term == input {
            form[term] ^= (values >> (60 - 4 * input)) as u8 & 15;
        }
        pair += 1;
    }
    form
}

/// Applies box number `BOX` with no secret look-up. The loops fold into straight logic.
#[inline(always)]
pub(super) fn substitute<const BOX: usize>([a, b, c, d]: SerpentBlock) -> SerpentBlock {
    let form = const { normal_form(BOXES[BOX]) };
    let (low, high) = ([!0, a, b, a & b], [!0, c, d, c & d]);
    let mut output = [0; 4];
    for (bit, word) in output.iter_mut().enumerate() {
        for row in 0..4 {
            let mut sum = 0;
            for column in 0..4 {
                if (form[4 * row + column] >> bit) & 1 == 1 {
                    sum ^= low[column];
                }
            }
            *word ^= sum & high[row];
        }
    }
    output
}

fn substitute_in_turn(turn: usize, block: SerpentBlock) -> SerpentBlock {
    match turn % 8 {
        0 => substitute::<0>(block),
        1 => substitute::<1>(block),
        2 => substitute::<2>(block),
        3 => substitute::<3>(block),
        4 => substitute::<4>(block),
        5 => substitute::<5>(block),
        6 => substitute::<6>(block),
        _ => substitute::<7>(block),
    }
}

/// The first 25 subkeys of a key of up to 32 bytes.
pub(super) fn subkeys(key: &[u8]) -> Zeroizing<[SerpentBlock; 25]> {
    let mut padded = Zeroizing::new([0; 33]);
    padded[..key.len()].copy_from_slice(key);
    padded[key.len()] = 1;
    let mut words = Zeroizing::new([0; 108]);
    for (word, bytes) in words.iter_mut().zip(padded.as_chunks().0) {
        *word = u32::from_le_bytes(*bytes);
    }
    for i in 0..100 {
        let taps = words[i] ^ words[i + 3] ^ words[i + 5] ^ words[i + 7];
        words[i + 8] = (taps ^ GOLDEN_RATIO ^ i as u32).rotate_left(11);
    }
    let blocks = words[8..].as_chunks().0;
    // The boxes run downwards from number 3.
    Zeroizing::new(std::array::from_fn(|j| substitute_in_turn(27 - j, blocks[j])))
}

/// One whole round, numbered from 0.
pub(super) fn round(number: usize, block: SerpentBlock, subkey: SerpentBlock) -> SerpentBlock {
    let [a, b, c, d] = substitute_in_turn(number, xor(block, subkey));
    let (a, c) = (a.rotate_left(13), c.rotate_left(3));
    let (b, d) = ((b ^ a ^ c).rotate_left(1), (d ^ c ^ (a << 3)).rotate_left(7));
    [(a ^ b ^ d).rotate_left(5), b, (c ^ d ^ (b << 7)).rotate_left(22), d]
}

#[inline(always)]
pub(super) fn xor(left: SerpentBlock, right: SerpentBlock) -> SerpentBlock {
    [left[0] ^ right[0], left[1] ^ right[1], left[2] ^ right[2], left[3] ^ right[3]]
}
