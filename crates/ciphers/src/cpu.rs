//! What this CPU is good at.

use std::sync::LazyLock;

use flexcrypt_simd::Kernel;

/// The widest kernel. `FLEXCRYPT_KERNEL` names a narrower one to test or measure, and any other
/// value there means none. No choice changes a byte.
pub(crate) static KERNEL: LazyLock<Option<Kernel>> = LazyLock::new(|| {
    let wanted = std::env::var_os("FLEXCRYPT_KERNEL");
    Kernel::available().find(|kernel| wanted.as_ref().is_none_or(|name| name == kernel.name()))
});

/// AWS-LC has ChaCha20-Poly1305 in assembly for AVX2 and NEON, and nothing wider. For NEON,
/// `benches/arm-instructions` gives the counts.
pub(crate) fn kernel_beats_aws_lc() -> bool {
    KERNEL.is_some_and(|kernel| kernel.name().starts_with("avx512"))
}

/// GCM is fast only with a carry-less multiply too.
pub(crate) fn has_aes_instructions() -> bool {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    return is_x86_feature_detected!("aes") && is_x86_feature_detected!("pclmulqdq");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
    false
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn has_vector_aes_without_avx512() -> bool {
    is_x86_feature_detected!("vaes")
        && is_x86_feature_detected!("vpclmulqdq")
        && !is_x86_feature_detected!("avx512f")
}
