//! AVX2: 8 blocks of ChaCha, or 4 of Poly1305, at a time.

use std::arch::x86_64::*;

use super::multiply256;
use crate::lanes::{Limbs, MAX_LANES, Words, register_methods};

pub fn kernel() -> Option<crate::Kernel> {
    crate::kernel!("avx2", is_x86_feature_detected!("avx2"), "avx2", Ymm, Ymm, Radix26)
}

#[derive(Clone, Copy)]
struct Ymm(__m256i);

impl Words for Ymm {
    const LANES: usize = 8;

    register_methods! {
        fn splat(word: u32) = _mm256_set1_epi32(word as i32);
        fn add(self, other: Self) = _mm256_add_epi32(self.0, other.0);
    }

    #[inline(always)]
    fn load(words: &[u32; MAX_LANES]) -> Self {
        // SAFETY: the CPU has the feature, and the array is no shorter than the register.
        Self(unsafe { _mm256_loadu_si256(words.as_ptr().cast()) })
    }

    #[inline(always)]
    fn xor_rotate<const LEFT: i32, const RIGHT: i32>(self, other: Self) -> Self {
        // SAFETY: the CPU has the feature; see `lanes`.
        Self(unsafe {
            let sum = _mm256_xor_si256(self.0, other.0);
            _mm256_or_si256(_mm256_slli_epi32::<LEFT>(sum), _mm256_srli_epi32::<RIGHT>(sum))
        })
    }

    #[inline(always)]
    fn xor_blocks(state: &[Self; 16], blocks: &mut [u8]) {
        // SAFETY: the CPU has the feature; see `lanes`.
        unsafe { xor_blocks(state, blocks) }
    }
}

impl Limbs for Ymm {
    const LANES: usize = 4;

    register_methods! {
        fn splat(limb: u64) = _mm256_set1_epi64x(limb as i64);
        fn add(self, other: Self) = _mm256_add_epi64(self.0, other.0);
        fn and(self, other: Self) = _mm256_and_si256(self.0, other.0);
        fn or(self, other: Self) = _mm256_or_si256(self.0, other.0);
        fn shift_left<const BITS: i32>(self) = _mm256_slli_epi64::<BITS>(self.0);
        fn shift_right<const BITS: i32>(self) = _mm256_srli_epi64::<BITS>(self.0);
        fn multiply(self, other: Self) = multiply256(self.0, other.0);
    }

    #[inline(always)]
    fn load(limbs: &[u64; MAX_LANES / 2]) -> Self {
        // SAFETY: the CPU has the feature, and the array is no shorter than the register.
        Self(unsafe { _mm256_loadu_si256(limbs.as_ptr().cast()) })
    }

    #[inline(always)]
    fn load_blocks(blocks: &[u8]) -> (Self, Self) {
        // SAFETY: the CPU has the feature; see `lanes`.
        unsafe {
            let halves = blocks.as_chunks().0;
            let (first, second) = (load(&halves[0]), load(&halves[1]));
            (Self(_mm256_unpacklo_epi64(first, second)), Self(_mm256_unpackhi_epi64(first, second)))
        }
    }

    #[inline(always)]
    fn sum(self) -> u64 {
        // SAFETY: the sizes are equal, and any bits are a number.
        unsafe { std::mem::transmute::<Self, [u64; 4]>(self) }.iter().sum()
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(bytes: &[u8; 32]) -> __m256i {
    // SAFETY: the array is as long as the register, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn xor_into(bytes: &mut [u8; 32], keystream: __m256i) {
    let sum = _mm256_xor_si256(load(bytes), keystream);
    // SAFETY: as in `load`.
    unsafe { _mm256_storeu_si256(bytes.as_mut_ptr().cast(), sum) }
}

/// Transposes four words of four blocks, within each 128 bits.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose([a, b, c, d]: &[Ymm; 4]) -> [__m256i; 4] {
    let (low_ab, low_cd) = (_mm256_unpacklo_epi32(a.0, b.0), _mm256_unpacklo_epi32(c.0, d.0));
    let (high_ab, high_cd) = (_mm256_unpackhi_epi32(a.0, b.0), _mm256_unpackhi_epi32(c.0, d.0));
    [
        _mm256_unpacklo_epi64(low_ab, low_cd),
        _mm256_unpackhi_epi64(low_ab, low_cd),
        _mm256_unpacklo_epi64(high_ab, high_cd),
        _mm256_unpackhi_epi64(high_ab, high_cd),
    ]
}

#[inline]
#[target_feature(enable = "avx2")]
fn xor_blocks(state: &[Ymm; 16], blocks: &mut [u8]) {
    let rows = state.as_chunks().0;
    let (a, b, c, d) =
        (transpose(&rows[0]), transpose(&rows[1]), transpose(&rows[2]), transpose(&rows[3]));
    let halves = &mut blocks.as_chunks_mut().0[..16];
    // Each of these has a quarter of the blocks `at` and `at + 4`.
    for at in 0..4 {
        xor_into(&mut halves[2 * at], _mm256_permute2x128_si256::<0x20>(a[at], b[at]));
        xor_into(&mut halves[2 * at + 1], _mm256_permute2x128_si256::<0x20>(c[at], d[at]));
        xor_into(&mut halves[2 * at + 8], _mm256_permute2x128_si256::<0x31>(a[at], b[at]));
        xor_into(&mut halves[2 * at + 9], _mm256_permute2x128_si256::<0x31>(c[at], d[at]));
    }
}
