//! NEON on AArch64: 4 blocks of ChaCha, or 2 of Poly1305, at a time.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use crate::lanes::{Limbs, MAX_LANES, Words, register_methods};

pub fn kernel() -> Option<crate::Kernel> {
    crate::kernel!("neon", is_aarch64_feature_detected!("neon"), "neon", Narrow, Wide, Radix26)
}

#[derive(Clone, Copy)]
struct Narrow(uint32x4_t);

#[derive(Clone, Copy)]
struct Wide(uint64x2_t);

impl Words for Narrow {
    const LANES: usize = 4;

    register_methods! {
        fn splat(word: u32) = vdupq_n_u32(word);
        fn add(self, other: Self) = vaddq_u32(self.0, other.0);
    }

    #[inline(always)]
    fn load(words: &[u32; MAX_LANES]) -> Self {
        // SAFETY: the CPU has the feature, and the array is no shorter than the register.
        Self(unsafe { vld1q_u32(words.as_ptr()) })
    }

    #[inline(always)]
    fn xor_rotate<const LEFT: i32, const RIGHT: i32>(self, other: Self) -> Self {
        // SAFETY: the CPU has the feature; see `lanes`.
        Self(unsafe {
            let sum = veorq_u32(self.0, other.0);
            match LEFT {
                16 => vreinterpretq_u32_u16(vrev32q_u16(vreinterpretq_u16_u32(sum))),
                8 => vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(sum), load(&ROTATE_8))),
                _ => vsriq_n_u32::<RIGHT>(vshlq_n_u32::<LEFT>(sum), sum),
            }
        })
    }

    #[inline(always)]
    fn xor_blocks(state: &[Self; 16], blocks: &mut [u8]) {
        // SAFETY: the CPU has the feature; see `lanes`.
        unsafe { xor_blocks(state, blocks) }
    }
}

impl Limbs for Wide {
    const LANES: usize = 2;

    register_methods! {
        fn splat(limb: u64) = vdupq_n_u64(limb);
        fn add(self, other: Self) = vaddq_u64(self.0, other.0);
        fn and(self, other: Self) = vandq_u64(self.0, other.0);
        fn or(self, other: Self) = vorrq_u64(self.0, other.0);
        fn shift_left<const BITS: i32>(self) = vshlq_n_u64::<BITS>(self.0);
        fn shift_right<const BITS: i32>(self) = vshrq_n_u64::<BITS>(self.0);
        fn multiply(self, other: Self) = vmull_u32(low_halves(self.0), low_halves(other.0));
    }

    #[inline(always)]
    fn load(limbs: &[u64; MAX_LANES / 2]) -> Self {
        // SAFETY: the CPU has the feature, and the array is no shorter than the register.
        Self(unsafe { vld1q_u64(limbs.as_ptr()) })
    }

    #[inline(always)]
    fn load_blocks(blocks: &[u8]) -> (Self, Self) {
        // SAFETY: the CPU has the feature; see `lanes`.
        unsafe {
            let blocks = blocks.as_chunks().0;
            let first = vreinterpretq_u64_u8(load(&blocks[0]));
            let second = vreinterpretq_u64_u8(load(&blocks[1]));
            (Self(vzip1q_u64(first, second)), Self(vzip2q_u64(first, second)))
        }
    }

    #[inline(always)]
    fn sum(self) -> u64 {
        // SAFETY: the CPU has the feature; see `lanes`.
        unsafe { vaddvq_u64(self.0) }
    }
}

/// `vmovn_u64`, hidden from the compiler. It would drop the narrowing of limbs that it knows to be
/// small, and then multiply them one at a time in the integer registers.
#[inline]
#[target_feature(enable = "neon")]
fn low_halves(limbs: uint64x2_t) -> uint32x2_t {
    let halves;
    // SAFETY: the instruction reads one register and writes another.
    unsafe {
        asm!(
            "xtn {halves:v}.2s, {limbs:v}.2d",
            halves = lateout(vreg) halves,
            limbs = in(vreg) limbs,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    halves
}

/// Where each byte comes from when words are rotated left by 8.
const ROTATE_8: [u8; 16] = [3, 0, 1, 2, 7, 4, 5, 6, 11, 8, 9, 10, 15, 12, 13, 14];

#[inline]
#[target_feature(enable = "neon")]
fn load(bytes: &[u8; 16]) -> uint8x16_t {
    // SAFETY: the array is as long as the register, and the load needs no alignment.
    unsafe { vld1q_u8(bytes.as_ptr()) }
}

#[inline]
#[target_feature(enable = "neon")]
fn xor_blocks(state: &[Narrow; 16], blocks: &mut [u8]) {
    let quarters = &mut blocks.as_chunks_mut().0[..16];
    for (row, [a, b, c, d]) in state.as_chunks().0.iter().enumerate() {
        let (ac, bd) = (vzipq_u32(a.0, c.0), vzipq_u32(b.0, d.0));
        let (low, high) = (vzipq_u32(ac.0, bd.0), vzipq_u32(ac.1, bd.1));
        for (block, keystream) in [low.0, low.1, high.0, high.1].into_iter().enumerate() {
            let bytes = &mut quarters[4 * block + row];
            let sum = veorq_u8(load(bytes), vreinterpretq_u8_u32(keystream));
            // SAFETY: as in `load`.
            unsafe { vst1q_u8(bytes.as_mut_ptr(), sum) }
        }
    }
}
