//! Poly1305 of RFC 8439, on numbers modulo 2^130 − 5 that are cut into limbs by a [`Radix`].
//!
//! With `n` lanes, each takes every `n`th block and multiplies by `r^n`. At the end each is brought
//! up to its own power of `r`, and they are summed.

// The arithmetic reads best with limbs by number, and a closure would not get the CPU's features.
#![allow(clippy::needless_range_loop)]

mod radix26;
#[cfg(target_arch = "x86_64")]
mod radix44;

pub(crate) use self::radix26::Radix26;
#[cfg(target_arch = "x86_64")]
pub(crate) use self::radix44::{MultiplyAdd52, Radix44};
use crate::ChaChaKey;
use crate::lanes::{Limbs, MAX_LANES};

const BLOCK_BYTES: usize = 16;
const CLAMP: u128 = 0x0fff_fffc_0fff_fffc_0fff_fffc_0fff_ffff;

/// Arithmetic on `N` limbs of the type `L`. A *carried* number has limbs at most a little over
/// their widths.
pub(crate) trait Radix<L: Limbs, const N: usize> {
    /// The widths of the limbs, which make 130.
    const BITS: [u32; N];

    /// The number with these two words, and `top_bit` at 2^128.
    fn split(words: (L, L), top_bit: u64) -> [L; N];
    /// Multiplies a carried `factor` by a carried number, or by the sum of two.
    fn times(factor: &[L; N], number: &[L; N]) -> [L; N];
    /// Takes a product, the sum of two, or the sum of eight carried numbers.
    fn carry(number: [L; N]) -> [L; N];
}

#[inline(always)]
fn add<L: Limbs, const N: usize>(mut left: [L; N], right: &[L; N]) -> [L; N] {
    for at in 0..N {
        left[at] = left[at].add(right[at]);
    }
    left
}

/// All ones in each lane for which `wanted` accepts how many blocks of a group follow its own.
#[inline(always)]
fn lanes_where<L: Limbs>(wanted: impl Fn(usize) -> bool) -> L {
    let mut mask = [0; MAX_LANES / 2];
    for lane in 0..L::LANES {
        let following = L::LANES - 1 - (lane / 2 + lane % 2 * L::LANES / 2);
        mask[lane] = if wanted(following) { u64::MAX } else { 0 };
    }
    L::load(&mask)
}

/// `(sum + blocks) * factor`, not carried.
#[inline(always)]
fn step<R: Radix<L, N>, L: Limbs, const N: usize>(
    sum: [L; N],
    blocks: &[u8],
    factor: &[L; N],
) -> [L; N] {
    R::times(factor, &add(sum, &R::split(L::load_blocks(blocks), 1)))
}

/// Goes on from `sum` through `data`, which is a positive multiple of `LANES` blocks. The outcome is
/// not carried.
#[inline(always)]
fn absorb_in_lanes<R: Radix<L, N>, L: Limbs, const N: usize>(
    sum: &[u64; N],
    r: &[u64; N],
    data: &[u8],
) -> [u64; N] {
    let zero = [L::splat(0); N];
    let (mut lanes, mut power) = (zero, zero);
    for at in 0..N {
        lanes[at] = L::splat(sum[at]).and(lanes_where(|following| following == L::LANES - 1));
        power[at] = L::splat(r[at]);
    }
    // Square and multiply: each lane ends with one `r` for its own block, and one for each after.
    let mut last_power = power;
    for bit in 0..L::LANES.ilog2() {
        let mut factor = power;
        for limb in &mut factor {
            *limb = limb.and(lanes_where(|following| following >> bit & 1 == 1));
        }
        factor[0] =
            factor[0].or(L::splat(1).and(lanes_where(|following| following >> bit & 1 == 0)));
        last_power = R::carry(R::times(&last_power, &factor));
        power = R::carry(R::times(&power, &power));
    }
    let double_power = R::carry(R::times(&power, &power));

    // Two groups share one carry.
    let group_bytes = BLOCK_BYTES * L::LANES;
    let (body, last) = data.split_at(data.len() - group_bytes);
    let mut pairs = body.chunks_exact(2 * group_bytes);
    for pair in &mut pairs {
        let (first, second) = pair.split_at(group_bytes);
        let later = step::<R, L, N>(zero, second, &power);
        lanes = R::carry(add(step::<R, L, N>(lanes, first, &double_power), &later));
    }
    if !pairs.remainder().is_empty() {
        lanes = R::carry(step::<R, L, N>(lanes, pairs.remainder(), &power));
    }
    lanes = R::carry(step::<R, L, N>(lanes, last, &last_power));
    let mut total = [0; N];
    for at in 0..N {
        total[at] = lanes[at].sum();
    }
    total
}

/// The least residue of a carried number, cut to 128 bits.
#[inline(always)]
fn reduce<const N: usize>(number: [u64; N], bits: [u32; N]) -> u128 {
    // The number is under twice the modulus. It is the modulus or more exactly if adding five
    // reaches 2^130, and then adding five and dropping that bit subtracts the modulus.
    let mut over = 5;
    for at in 0..N {
        over = (number[at] + over) >> bits[at];
    }
    let (mut total, mut shift) = (u128::from(5 * over), 0);
    for at in 0..N {
        total = total.wrapping_add(u128::from(number[at]) << shift);
        shift += bits[at];
    }
    total
}

#[inline(always)]
pub(crate) fn tag<R, L: Limbs, const N: usize>(key: &ChaChaKey, parts: &[&[u8]]) -> [u8; 16]
where
    R: Radix<L, N> + Radix<u64, N>,
{
    let halves = key.as_chunks().0;
    let (r, s) = (u128::from_le_bytes(halves[0]) & CLAMP, u128::from_le_bytes(halves[1]));
    let r = <R as Radix<u64, N>>::split((r as u64, (r >> 64) as u64), 0);
    let (mut sum, group_bytes) = ([0; N], BLOCK_BYTES * L::LANES);
    for mut part in parts.iter().copied() {
        if part.len() >= 2 * group_bytes {
            let whole;
            (whole, part) = part.split_at(part.len() / group_bytes * group_bytes);
            sum = <R as Radix<u64, N>>::carry(absorb_in_lanes::<R, L, N>(&sum, &r, whole));
        }
        for bytes in part.chunks(BLOCK_BYTES) {
            let mut block = [0; BLOCK_BYTES];
            block[..bytes.len()].copy_from_slice(bytes);
            sum = <R as Radix<u64, N>>::carry(step::<R, u64, N>(sum, &block, &r));
        }
    }
    reduce(sum, <R as Radix<u64, N>>::BITS).wrapping_add(s).to_le_bytes()
}
