//! The test of RAND-EINT: does a flake look unlike random bytes?
//!
//! Under a wide-block crypt, any change to the ciphertext decrypts to a random flake. So a
//! plaintext that passes this test is its own proof. The test is part of the format: it uses only
//! integers, and must never change.
//!
//! With `n` the count of each byte value, a flake passes if `Σ n·log2(n)` is at least
//! `4096·(12 − 7.85)`, that is, if its empirical entropy is at most 7.85 bits per byte. The table
//! rounds down, which can only make passing harder. The test below bounds the odds for a random
//! flake.

use crate::FLAKE_BYTES;

const FRACTION_BITS: u32 = 16;
const THRESHOLD: u32 =
    (((FLAKE_BYTES as u64 * (1200 - 785)) << FRACTION_BITS).div_ceil(100)) as u32;

/// `n·log2(n)` in fixed point. The largest, and any flake's sum, is under 2^32.
static WEIGHTS: [u32; FLAKE_BYTES + 1] = {
    let mut weights = [0; FLAKE_BYTES + 1];
    let mut count = 1;
    while count <= FLAKE_BYTES {
        weights[count] = count as u32 * log2(count as u32);
        count += 1;
    }
    weights
};

/// Rounded down, in fixed point. Each squaring of the mantissa gives one more bit.
const fn log2(value: u32) -> u32 {
    let mut result = value.ilog2();
    let mut mantissa = (value as u64) << (31 - result);
    let mut bit = 0;
    while bit < FRACTION_BITS {
        mantissa = (mantissa * mantissa) >> 31;
        let carry = (mantissa >> 32) as u32;
        (result, mantissa) = (result << 1 | carry, mantissa >> carry);
        bit += 1;
    }
    result
}

pub(crate) fn is_low(flake: &[u8]) -> bool {
    // Four tables, so that a run of one value does not wait on one counter.
    let mut counts = [[0u16; 256]; 4];
    for bytes in flake.as_chunks::<4>().0 {
        for (table, &byte) in counts.iter_mut().zip(bytes) {
            table[usize::from(byte)] += 1;
        }
    }
    let weight =
        |value: usize| WEIGHTS[counts.iter().map(|table| usize::from(table[value])).sum::<usize>()];
    (0..256).map(weight).sum::<u32>() >= THRESHOLD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_rounds_down_and_is_frozen() {
        for (count, &weight) in WEIGHTS.iter().enumerate().skip(1) {
            let exact = count as f64 * (count as f64).log2() * 65536.0;
            assert!((-1e-3..1.01 * count as f64).contains(&(exact - f64::from(weight))), "{count}");
        }
        assert_eq!((THRESHOLD, WEIGHTS[3], WEIGHTS[4096]), (1_114_007_143, 311_616, 3_221_225_472));
    }

    /// With independent Poisson counts of mean 16 in place of the real ones, any event is at most
    /// `e·√4096` times less likely. Given the total, passing means that the sum of
    /// `g(n) = n·ln(n/16) − n + 16` reaches `limit`; Chernoff's bound does the rest.
    #[test]
    fn a_random_flake_passes_with_odds_below_2_to_the_minus_128() {
        let limit = (f64::from(THRESHOLD) / 65536.0 - 4096.0 * 4.0) * std::f64::consts::LN_2;
        let lambda = 0.68;
        let (mut moment, mut ln_chance) = (0.0, -16.0_f64);
        for count in (0..=4096).map(f64::from) {
            let mut g = 16.0 - count;
            if count > 0.0 {
                ln_chance += (16.0 / count).ln();
                g += count * (count / 16.0).ln();
            }
            moment += (ln_chance + lambda * g).exp();
        }
        let log2_odds =
            (1.0 + 64.0_f64.ln() + 256.0 * moment.ln() - lambda * limit) / std::f64::consts::LN_2;
        println!("log2 of the odds: {log2_odds:.1}");
        assert!(log2_odds < -128.0, "{log2_odds}");
    }

    #[test]
    fn the_threshold_lies_between_229_and_231_equally_likely_values() {
        let cycle =
            |values: usize| (0..FLAKE_BYTES).map(|at| (at % values) as u8).collect::<Vec<_>>();
        assert_eq!(
            [1, 229, 231, 256].map(|values| is_low(&cycle(values))),
            [true, true, false, false]
        );
    }
}
