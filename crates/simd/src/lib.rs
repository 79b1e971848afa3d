//! ChaCha and Poly1305 in vector registers, picked at run time. Internal to FlexCrypt, with no
//! stable API.
//!
//! Each algorithm is written once, over the few operations in `lanes`. A module for each instruction
//! set supplies those, and holds all the `unsafe`. Nothing branches on a secret, or indexes by one.
//! Keys are left on the stack: wiping it is up to the caller, once for a whole batch.

#![doc(hidden)]
#![allow(unsafe_code)]
// With no instruction set to run them on, the algorithms go unused.
#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused))]

mod chacha;
mod lanes;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;
mod poly1305;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use chacha::Rounds;

/// A key of ChaCha or of Poly1305.
pub type ChaChaKey = [u8; 32];
/// A nonce as in RFC 8439.
pub type Nonce = [u8; 12];

/// The code for one instruction set. Having one proves that this CPU can run it.
#[derive(Clone, Copy)]
pub struct Kernel {
    name: &'static str,
    xor: fn(Rounds, &ChaChaKey, &Nonce, &mut [u8]),
    one_time_keys: fn(Rounds, &ChaChaKey, &[Nonce], &mut [ChaChaKey]),
    poly1305: fn(&ChaChaKey, &[&[u8]]) -> [u8; 16],
}

/// Makes a [`Kernel`] of two types of `lanes` and a radix, if the CPU has a feature.
macro_rules! kernel {
    ($name:literal, $detected:expr, $feature:literal, $words:ty, $limbs:ty, $radix:ident) => {{
        use $crate::{ChaChaKey, Kernel, Nonce, Rounds, chacha, poly1305};

        #[target_feature(enable = $feature)]
        fn xor(rounds: Rounds, key: &ChaChaKey, nonce: &Nonce, data: &mut [u8]) {
            chacha::xor::<$words>(rounds, key, nonce, data);
        }

        #[target_feature(enable = $feature)]
        fn one_time_keys(
            rounds: Rounds,
            key: &ChaChaKey,
            nonces: &[Nonce],
            keys: &mut [ChaChaKey],
        ) {
            chacha::one_time_keys::<$words>(rounds, key, nonces, keys);
        }

        #[target_feature(enable = $feature)]
        fn tag(key: &ChaChaKey, parts: &[&[u8]]) -> [u8; 16] {
            poly1305::tag::<poly1305::$radix, $limbs, _>(key, parts)
        }

        $detected.then_some(Kernel {
            name: $name,
            // SAFETY: the kernel exists only if the CPU has the feature.
            xor: |rounds, key, nonce, data| unsafe { xor(rounds, key, nonce, data) },
            // SAFETY: as above.
            one_time_keys: |rounds, key, nonces, keys| unsafe {
                one_time_keys(rounds, key, nonces, keys)
            },
            // SAFETY: as above.
            poly1305: |key, parts| unsafe { tag(key, parts) },
        })
    }};
}
use kernel;

impl Kernel {
    /// The kernels that this CPU can run, widest first. There may be none.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let kernels = [x86::avx512::kernel_with_ifma(), x86::avx512::kernel(), x86::avx2::kernel()];
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        let kernels = [neon::kernel()];
        #[cfg(not(any(
            target_arch = "x86_64",
            all(target_arch = "aarch64", target_endian = "little")
        )))]
        let kernels = [None; 0];
        kernels.into_iter().flatten()
    }

    /// `avx512-ifma`, `avx512`, `avx2` or `neon`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Adds the keystream from block 1 on, as RFC 8439's AEAD does.
    ///
    /// # Panics
    /// If `data` has 64 GiB or more.
    pub fn xor(&self, rounds: Rounds, key: &ChaChaKey, nonce: &Nonce, data: &mut [u8]) {
        assert!((data.len() as u64) < 1 << 36, "the block counter must not wrap");
        (self.xor)(rounds, key, nonce, data);
    }

    /// Puts in `keys` the start of block 0 for each nonce. The nonces share the lanes.
    ///
    /// # Panics
    /// Unless there are as many keys as nonces.
    pub fn one_time_keys(
        &self,
        rounds: Rounds,
        key: &ChaChaKey,
        nonces: &[Nonce],
        keys: &mut [ChaChaKey],
    ) {
        assert_eq!(nonces.len(), keys.len());
        (self.one_time_keys)(rounds, key, nonces, keys);
    }

    /// The Poly1305 tag of `parts`, each padded with zeros to a multiple of 16 bytes.
    pub fn poly1305(&self, key: &ChaChaKey, parts: &[&[u8]]) -> [u8; 16] {
        (self.poly1305)(key, parts)
    }
}
