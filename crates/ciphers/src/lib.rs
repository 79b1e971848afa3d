//! The ciphers of FlexCrypt. Each is a [`Crypt`], so each is authenticated.

mod aead;

use std::sync::Arc;

pub use flexcrypt_core::Crypt;

/// The names of the built-in ciphers.
pub fn names() -> impl Iterator<Item = &'static str> {
    [aead::CHACHA20.name, aead::AES256_GCM.name].into_iter()
}

/// The built-in cipher of this name.
pub fn by_name(name: &str) -> Option<Arc<dyn Crypt>> {
    let found = [aead::CHACHA20, aead::AES256_GCM].into_iter().find(|aead| aead.name == name)?;
    Some(Arc::new(found))
}

/// The cipher that `auto` stands for on this CPU: `aes256-gcm` with AES instructions, else
/// `chacha20`.
pub fn auto() -> &'static str {
    if has_aes_instructions() { aead::AES256_GCM.name } else { aead::CHACHA20.name }
}

/// GCM is fast only with a carry-less multiply too.
fn has_aes_instructions() -> bool {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    return is_x86_feature_detected!("aes") && is_x86_feature_detected!("pclmulqdq");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
    false
}
