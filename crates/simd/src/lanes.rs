//! What the algorithms ask of an instruction set. Plain integers are the case of one lane.
//!
//! The methods are safe to call because the vector types are private to their modules, which hand
//! them only to functions that run after the CPU's features were checked. Every method, and every
//! function that is generic over these traits, must be inlined to get those features.

/// No register has more lanes.
pub const MAX_LANES: usize = 16;

/// Defines methods whose body is intrinsics that touch only registers.
macro_rules! register_methods {
    ($(fn $name:ident $(<$(const $bits:ident: i32),+>)? ($($parameters:tt)*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name $(<$(const $bits: i32),+>)? ($($parameters)*) -> Self {
            // SAFETY: the CPU has the feature, as the top of this file explains.
            Self(unsafe { $body })
        }
    )*};
}
pub(crate) use register_methods;

/// Lanes of 32 bits.
pub trait Words: Copy {
    const LANES: usize;

    fn splat(word: u32) -> Self;
    /// Takes the first `LANES` words.
    fn load(words: &[u32; MAX_LANES]) -> Self;
    fn add(self, other: Self) -> Self;
    /// `self ^ other`, rotated left. `LEFT + RIGHT` is 32.
    fn xor_rotate<const LEFT: i32, const RIGHT: i32>(self, other: Self) -> Self;
    /// Adds the 16 words of each lane to that lane's block. `blocks` has `64 * LANES` bytes.
    fn xor_blocks(state: &[Self; 16], blocks: &mut [u8]);
}

/// Lanes of 64 bits.
pub trait Limbs: Copy {
    const LANES: usize;

    fn splat(limb: u64) -> Self;
    /// Takes the first `LANES` limbs.
    fn load(limbs: &[u64; MAX_LANES / 2]) -> Self;
    /// The low and the high halves of `LANES` blocks of 16 bytes. The even lanes get the first half
    /// of the blocks, and the odd lanes the rest.
    fn load_blocks(blocks: &[u8]) -> (Self, Self);
    fn add(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn shift_left<const BITS: i32>(self) -> Self;
    fn shift_right<const BITS: i32>(self) -> Self;
    /// Both factors are under 2^32.
    fn multiply(self, other: Self) -> Self;
    fn sum(self) -> u64;
}

impl Words for u32 {
    const LANES: usize = 1;

    #[inline(always)]
    fn splat(word: u32) -> Self {
        word
    }

    #[inline(always)]
    fn load(words: &[u32; MAX_LANES]) -> Self {
        words[0]
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn xor_rotate<const LEFT: i32, const RIGHT: i32>(self, other: Self) -> Self {
        (self ^ other).rotate_left(LEFT as u32)
    }

    #[inline(always)]
    fn xor_blocks(state: &[Self; 16], blocks: &mut [u8]) {
        for (bytes, word) in blocks.as_chunks_mut().0.iter_mut().zip(state) {
            *bytes = (u32::from_le_bytes(*bytes) ^ word).to_le_bytes();
        }
    }
}

impl Limbs for u64 {
    const LANES: usize = 1;

    #[inline(always)]
    fn splat(limb: u64) -> Self {
        limb
    }

    #[inline(always)]
    fn load(limbs: &[u64; MAX_LANES / 2]) -> Self {
        limbs[0]
    }

    #[inline(always)]
    fn load_blocks(blocks: &[u8]) -> (Self, Self) {
        let halves = blocks.as_chunks().0;
        (u64::from_le_bytes(halves[0]), u64::from_le_bytes(halves[1]))
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self + other
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        self & other
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        self | other
    }

    #[inline(always)]
    fn shift_left<const BITS: i32>(self) -> Self {
        self << BITS
    }

    #[inline(always)]
    fn shift_right<const BITS: i32>(self) -> Self {
        self >> BITS
    }

    #[inline(always)]
    fn multiply(self, other: Self) -> Self {
        self * other
    }

    #[inline(always)]
    fn sum(self) -> u64 {
        self
    }
}
