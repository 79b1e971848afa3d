//! The built-in ciphers with their scores and speeds, and adapters for a cipher of your own.
//!
//! ```
//! let chacha12 = flexcrypt::ciphers::info("chacha12").unwrap();
//! assert_eq!((chacha12.rounds, chacha12.key_bits), (0.5, 256));
//! ```
//!
//! [`from_keystream`] and [`from_encrypt_decrypt`] add keys and authentication to a bare cipher.
//! An AEAD implements [`Crypt`] itself. Give the result to
//! [`CreateOptions::register_cipher`](crate::CreateOptions::register_cipher) and
//! [`OpenOptions::register_cipher`](crate::OpenOptions::register_cipher), as `examples/own_cipher.rs` does.

mod speed;

use std::fmt;
use std::sync::Arc;

pub use flexcrypt_ciphers::{
    CipherInfo, all, auto, by_name, from_encrypt_decrypt, from_keystream, info,
};
pub use flexcrypt_core::{KEY_BYTES, NONCE_BYTES, TAG_BYTES};
pub use speed::{Speed, fastest, measure};

use crate::{Crypt, Result, invalid};

/// The ciphers that one volume can use: the built-in ones, and an embedder's own.
#[derive(Clone, Default)]
pub(crate) struct CipherRegistry(Vec<Arc<dyn Crypt>>);

impl CipherRegistry {
    pub fn register(&mut self, cipher: Arc<dyn Crypt>) {
        self.0.push(cipher);
    }

    /// A built-in name always means the built-in cipher, since other programs read it so.
    pub fn get(&self, name: &str) -> Option<Arc<dyn Crypt>> {
        flexcrypt_ciphers::by_name(name)
            .or_else(|| self.0.iter().find(|own| own.name() == name).cloned())
    }

    /// Turns what a user typed into the name of a cipher.
    pub fn resolve<'a>(&self, name: &'a str) -> Result<&'a str> {
        if name == "auto" {
            return Ok(flexcrypt_ciphers::auto());
        }
        if self.names().any(|known| known == name) {
            return Ok(name);
        }
        let names = self.names().collect::<Vec<_>>().join(", ");
        Err(invalid(format!("no cipher is named {name:?}; choose auto, {names}")))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        flexcrypt_ciphers::names()
            .map(|name| -> &str { name })
            .chain(self.0.iter().map(|own| own.name()))
    }
}

impl fmt::Debug for CipherRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|own| own.name())).finish()
    }
}
