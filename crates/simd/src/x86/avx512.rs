//! AVX-512: 16 blocks of ChaCha, or 8 of Poly1305, at a time.

use std::arch::x86_64::*;

use super::multiply512;
use crate::lanes::{Limbs, MAX_LANES, Words, register_methods};
use crate::poly1305::MultiplyAdd52;

pub fn kernel() -> Option<crate::Kernel> {
    crate::kernel!("avx512", is_x86_feature_detected!("avx512f"), "avx512f", Zmm, Zmm, Radix26)
}

pub fn kernel_with_ifma() -> Option<crate::Kernel> {
    let detected = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512ifma");
    crate::kernel!("avx512-ifma", detected, "avx512f,avx512ifma", Zmm, Zmm, Radix44)
}

#[derive(Clone, Copy)]
struct Zmm(__m512i);

impl Words for Zmm {
    const LANES: usize = 16;

    register_methods! {
        fn splat(word: u32) = _mm512_set1_epi32(word as i32);
        fn add(self, other: Self) = _mm512_add_epi32(self.0, other.0);
        fn xor_rotate<const LEFT: i32, const RIGHT: i32>(self, other: Self) =
            _mm512_rol_epi32::<LEFT>(_mm512_xor_si512(self.0, other.0));
    }

    #[inline(always)]
    fn load(words: &[u32; MAX_LANES]) -> Self {
        // SAFETY: the CPU has the feature, and the array is no shorter than the register.
        Self(unsafe { _mm512_loadu_si512(words.as_ptr().cast()) })
    }

    #[inline(always)]
    fn xor_blocks(state: &[Self; 16], blocks: &mut [u8]) {
        // SAFETY: the CPU has the feature; see `lanes`.
        unsafe { xor_blocks(state, blocks) }
    }
}

impl Limbs for Zmm {
    const LANES: usize = 8;

    register_methods! {
        fn splat(limb: u64) = _mm512_set1_epi64(limb as i64);
        fn add(self, other: Self) = _mm512_add_epi64(self.0, other.0);
        fn and(self, other: Self) = _mm512_and_si512(self.0, other.0);
        fn or(self, other: Self) = _mm512_or_si512(self.0, other.0);
        fn shift_left<const BITS: i32>(self) = _mm512_sll_epi64(self.0, _mm_cvtsi32_si128(BITS));
        fn shift_right<const BITS: i32>(self) = _mm512_srl_epi64(self.0, _mm_cvtsi32_si128(BITS));
        fn multiply(self, other: Self) = multiply512(self.0, other.0);
    }

    #[inline(always)]
    fn load(limbs: &[u64; MAX_LANES / 2]) -> Self {
        // SAFETY: the CPU has the feature, and the array is no shorter than the register.
        Self(unsafe { _mm512_loadu_si512(limbs.as_ptr().cast()) })
    }

    #[inline(always)]
    fn load_blocks(blocks: &[u8]) -> (Self, Self) {
        // SAFETY: the CPU has the feature; see `lanes`.
        unsafe {
            let halves = blocks.as_chunks().0;
            let (first, second) = (load(&halves[0]), load(&halves[1]));
            (Self(_mm512_unpacklo_epi64(first, second)), Self(_mm512_unpackhi_epi64(first, second)))
        }
    }

    #[inline(always)]
    fn sum(self) -> u64 {
        // SAFETY: the sizes are equal, and any bits are a number.
        unsafe { std::mem::transmute::<Self, [u64; 8]>(self) }.iter().sum()
    }
}

impl MultiplyAdd52 for Zmm {
    #[inline(always)]
    fn add_low(self, left: Self, right: Self) -> Self {
        // SAFETY: only the kernel that checks for IFMA uses this radix.
        Self(unsafe { _mm512_madd52lo_epu64(self.0, left.0, right.0) })
    }

    #[inline(always)]
    fn add_high(self, left: Self, right: Self) -> Self {
        // SAFETY: as above.
        Self(unsafe { _mm512_madd52hi_epu64(self.0, left.0, right.0) })
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn load(bytes: &[u8; 64]) -> __m512i {
    // SAFETY: the array is as long as the register, and the load needs no alignment.
    unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn xor_into(bytes: &mut [u8; 64], keystream: __m512i) {
    let sum = _mm512_xor_si512(load(bytes), keystream);
    // SAFETY: as in `load`.
    unsafe { _mm512_storeu_si512(bytes.as_mut_ptr().cast(), sum) }
}

/// Transposes four words of four blocks, within each 128 bits.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose([a, b, c, d]: &[Zmm; 4]) -> [__m512i; 4] {
    let (low_ab, low_cd) = (_mm512_unpacklo_epi32(a.0, b.0), _mm512_unpacklo_epi32(c.0, d.0));
    let (high_ab, high_cd) = (_mm512_unpackhi_epi32(a.0, b.0), _mm512_unpackhi_epi32(c.0, d.0));
    [
        _mm512_unpacklo_epi64(low_ab, low_cd),
        _mm512_unpackhi_epi64(low_ab, low_cd),
        _mm512_unpacklo_epi64(high_ab, high_cd),
        _mm512_unpackhi_epi64(high_ab, high_cd),
    ]
}

#[inline]
#[target_feature(enable = "avx512f")]
fn xor_blocks(state: &[Zmm; 16], blocks: &mut [u8]) {
    let rows = state.as_chunks().0;
    let (a, b, c, d) =
        (transpose(&rows[0]), transpose(&rows[1]), transpose(&rows[2]), transpose(&rows[3]));
    let blocks = &mut blocks.as_chunks_mut().0[..16];
    // Each of these has a quarter of the blocks `at`, `at + 4`, `at + 8` and `at + 12`.
    for at in 0..4 {
        let (low_ab, low_cd) = (
            _mm512_shuffle_i32x4::<0x44>(a[at], b[at]),
            _mm512_shuffle_i32x4::<0x44>(c[at], d[at]),
        );
        let (high_ab, high_cd) = (
            _mm512_shuffle_i32x4::<0xee>(a[at], b[at]),
            _mm512_shuffle_i32x4::<0xee>(c[at], d[at]),
        );
        xor_into(&mut blocks[at], _mm512_shuffle_i32x4::<0x88>(low_ab, low_cd));
        xor_into(&mut blocks[at + 4], _mm512_shuffle_i32x4::<0xdd>(low_ab, low_cd));
        xor_into(&mut blocks[at + 8], _mm512_shuffle_i32x4::<0x88>(high_ab, high_cd));
        xor_into(&mut blocks[at + 12], _mm512_shuffle_i32x4::<0xdd>(high_ab, high_cd));
    }
}
