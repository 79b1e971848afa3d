//! Five limbs of 26 bits, for multipliers of 32.
//!
//! No limb overflows. Carried, each is under 2^26 + 2^12, so with a block added it is under 2^28,
//! and five times a limb of a factor is under 2^29. Two products sum ten terms: under 2^61.

use super::Radix;
use crate::lanes::Limbs;

const MASK: u64 = (1 << 26) - 1;

pub(crate) struct Radix26;

/// What passes 2^130 comes back five times over.
#[inline(always)]
pub(super) fn times_five<L: Limbs>(limb: L) -> L {
    limb.add(limb.shift_left::<2>())
}

impl<L: Limbs> Radix<L, 5> for Radix26 {
    const BITS: [u32; 5] = [26; 5];

    #[inline(always)]
    fn split((low, high): (L, L), top_bit: u64) -> [L; 5] {
        let mask = L::splat(MASK);
        [
            low.and(mask),
            low.shift_right::<26>().and(mask),
            low.shift_right::<52>().or(high.shift_left::<12>()).and(mask),
            high.shift_right::<14>().and(mask),
            high.shift_right::<40>().or(L::splat(top_bit << 24)),
        ]
    }

    #[inline(always)]
    fn times(factor: &[L; 5], number: &[L; 5]) -> [L; 5] {
        let mut product = [L::splat(0); 5];
        for from in 0..5 {
            for to in 0..5 {
                let limb =
                    if from <= to { factor[to - from] } else { times_five(factor[to + 5 - from]) };
                product[to] = product[to].add(number[from].multiply(limb));
            }
        }
        product
    }

    /// Two chains run side by side, from limbs 0 and 3.
    #[inline(always)]
    fn carry(mut number: [L; 5]) -> [L; 5] {
        for from in [3, 0, 4, 1, 2, 0, 3] {
            let (over, to) = (number[from].shift_right::<26>(), (from + 1) % 5);
            number[from] = number[from].and(L::splat(MASK));
            number[to] = number[to].add(if to == 0 { times_five(over) } else { over });
        }
        number
    }
}
