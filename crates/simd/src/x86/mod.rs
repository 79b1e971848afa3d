//! x86-64.

pub mod avx2;
pub mod avx512;

use std::arch::x86_64::{__m256i, __m512i};

/// `vpmuludq` itself. Given the intrinsic, LLVM may lose track of the factors having 32 bits, and
/// spend three multiplications on one product.
macro_rules! multiply {
    ($name:ident, $feature:literal, $register:ty, $class:ident) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(left: $register, right: $register) -> $register {
            let product;
            // SAFETY: the instruction belongs to the feature, and touches only its operands.
            unsafe {
                std::arch::asm!(
                    "vpmuludq {}, {}, {}",
                    lateout($class) product,
                    in($class) left,
                    in($class) right,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            product
        }
    };
}

multiply!(multiply256, "avx2", __m256i, ymm_reg);
multiply!(multiply512, "avx512f", __m512i, zmm_reg);
