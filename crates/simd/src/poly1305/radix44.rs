//! Limbs of 44, 44 and 42 bits, for multipliers of 52.
//!
//! No limb overflows. Carried, each is within 2^17 of its width, so with a block added it is under
//! 2^46, and twenty times a limb of a factor is under 2^49. A limb of a product sums three low
//! halves, under 2^54, and three high halves that are shifted into place, under 2^54 too.

use super::Radix;
use super::radix26::times_five;
use crate::lanes::Limbs;

const MASK_44: u64 = (1 << 44) - 1;
const MASK_42: u64 = (1 << 42) - 1;

/// Both factors are under 2^52.
pub(crate) trait MultiplyAdd52: Limbs {
    /// Adds the low 52 bits of the product.
    fn add_low(self, left: Self, right: Self) -> Self;
    /// Adds the rest of it.
    fn add_high(self, left: Self, right: Self) -> Self;
}

impl MultiplyAdd52 for u64 {
    #[inline(always)]
    fn add_low(self, left: Self, right: Self) -> Self {
        self + (left.wrapping_mul(right) & ((1 << 52) - 1))
    }

    #[inline(always)]
    fn add_high(self, left: Self, right: Self) -> Self {
        self + ((u128::from(left) * u128::from(right)) >> 52) as u64
    }
}

pub(crate) struct Radix44;

impl<L: MultiplyAdd52> Radix<L, 3> for Radix44 {
    const BITS: [u32; 3] = [44, 44, 42];

    #[inline(always)]
    fn split((low, high): (L, L), top_bit: u64) -> [L; 3] {
        [
            low.and(L::splat(MASK_44)),
            low.shift_right::<44>().or(high.shift_left::<20>()).and(L::splat(MASK_44)),
            high.shift_right::<24>().or(L::splat(top_bit << 40)),
        ]
    }

    #[inline(always)]
    fn times(factor: &[L; 3], number: &[L; 3]) -> [L; 3] {
        let (mut low, mut high) = ([L::splat(0); 3], [L::splat(0); 3]);
        for from in 0..3 {
            for to in 0..3 {
                // A fourth limb would start at 2^132.
                let limb = match from <= to {
                    true => factor[to - from],
                    false => times_five(factor[to + 3 - from]).shift_left::<2>(),
                };
                low[to] = low[to].add_low(number[from], limb);
                high[to] = high[to].add_high(number[from], limb);
            }
        }
        [
            low[0].add(times_five(high[2].shift_left::<10>())),
            low[1].add(high[0].shift_left::<8>()),
            low[2].add(high[1].shift_left::<8>()),
        ]
    }

    #[inline(always)]
    fn carry([first, second, third]: [L; 3]) -> [L; 3] {
        [
            first.and(L::splat(MASK_44)).add(times_five(third.shift_right::<42>())),
            second.and(L::splat(MASK_44)).add(first.shift_right::<44>()),
            third.and(L::splat(MASK_42)).add(second.shift_right::<44>()),
        ]
    }
}
