//! The ciphers of FlexCrypt. Each is a [`Crypt`], so each is authenticated.
//!
//! `registry` lists them. The AEADs (`aead`, `chacha`) and Adiantum (`wide`) are crypts by
//! themselves; the rest are bare ciphers, which `adapters` gives keys and tags.

mod adapters;
mod aead;
mod chacha;
mod freestyle;
mod keys;
mod primitives;
#[cfg(test)]
mod published;
mod registry;
mod sosemanuk;
mod tag;
#[cfg(test)]
mod vectors;
mod wide;
mod wipe;
mod words;

pub use adapters::{from_encrypt_decrypt, from_keystream};
pub use flexcrypt_core::Crypt;
pub use registry::{CipherInfo, all, by_name, info, names};

/// The cipher that `auto` stands for on this CPU: `aes256-gcm` with AES instructions, else
/// `chacha20`.
pub fn auto() -> &'static str {
    if has_aes_instructions() { "aes256-gcm" } else { "chacha20" }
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
