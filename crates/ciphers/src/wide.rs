//! Adiantum (XChaCha12, AES-256, NH and Poly1305), tweaked by the nonce.
//!
//! Setting a key up takes over 1 KiB of keystream, so one key serves a whole batch. The crate
//! panics outside 16 to 4112 bytes, which no flake is.

use adiantum::cipher::KeyInit;
use flexcrypt_core::{Crypt, Forged, KEY_BYTES, Message, WideBlock};

use crate::keys::Keys;
use crate::tag;
use crate::wipe::wiping_stack;

pub(crate) type Cipher = adiantum::Cipher<chacha20::XChaCha12, aes::Aes256>;

/// The crate leaves its hash key behind, in several copies.
const STACK_BYTES: usize = 32 << 10;

pub(crate) struct Adiantum;

fn register_cipher<T>(key: &[u8; KEY_BYTES], work: impl FnOnce(&Cipher) -> T) -> T {
    wiping_stack::<STACK_BYTES, _>(|| work(&Cipher::new(key.into())))
}

impl Crypt for Adiantum {
    fn name(&self) -> &str {
        "adiantum"
    }

    fn wide_block(&self) -> Option<&dyn WideBlock> {
        Some(self)
    }

    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        let keys = Keys { key, name: self.name() };
        register_cipher(&keys.tweakable_key(), |cipher| {
            tag::seal_each(keys, batch, |message| cipher.encrypt(message.data, &message.nonce));
        });
    }

    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
        let keys = Keys { key, name: self.name() };
        register_cipher(&keys.tweakable_key(), |cipher| {
            tag::open_each(keys, batch, |message| {
                cipher.decrypt(message.data, &message.nonce);
                Ok(())
            })
        })
    }
}

impl WideBlock for Adiantum {
    fn encipher(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        register_cipher(key, |cipher| {
            batch.iter_mut().for_each(|message| cipher.encrypt(message.data, &message.nonce));
        });
    }

    fn decipher(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        register_cipher(key, |cipher| {
            batch.iter_mut().for_each(|message| cipher.decrypt(message.data, &message.nonce));
        });
    }
}
