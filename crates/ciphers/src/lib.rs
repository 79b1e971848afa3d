//! The ciphers of FlexCrypt. Each is a [`Crypt`], so each is authenticated. This crate is internal:
//! only what `flexcrypt::ciphers` re-exports is stable.
//!
//! `registry` lists them. The AEADs (`aead`, `aegis`, `chacha`, `gcm`) and Adiantum (`wide`) are crypts by
//! themselves; the rest are bare ciphers, which `adapters` gives keys and tags.

mod adapters;
mod aead;
mod aegis;
mod chacha;
mod cpu;
mod freestyle;
mod gcm;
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
    if cpu::has_aes_instructions() { "aes256-gcm" } else { "chacha20" }
}
