//! Turning a bare cipher into a [`Crypt`].

use std::sync::Arc;

use flexcrypt_core::{Crypt, Forged, KEY_BYTES, Message, NONCE_BYTES};

use crate::keys::Keys;
use crate::tag;

/// Makes an authenticated cipher of a stream cipher (the papers' `xor_interface`).
///
/// `xor(key, iv, data)` adds the keystream to `data`, from its start. See
/// [`from_encrypt_decrypt`] for the name, keys, IVs and lengths.
pub fn from_keystream<const KEY: usize, const IV: usize>(
    name: &str,
    xor: impl Fn(&[u8; KEY], &[u8; IV], &mut [u8]) + Send + Sync + 'static,
) -> Arc<dyn Crypt> {
    let xor = Arc::new(xor);
    let again = Arc::clone(&xor);
    from_encrypt_decrypt(
        name,
        0,
        move |key, iv, data, _| xor(key, iv, data),
        move |key, iv, data, _| {
            again(key, iv, data);
            Ok(())
        },
    )
}

/// Makes an authenticated cipher of one that encrypts and decrypts differently (the papers'
/// `write_interface` and `read_interface`).
///
/// Both functions take `(key, iv, data, extra)` and change `data` in place. Its length is a
/// multiple of 16, from 16 to 4096. `encrypt` fills the `extra_bytes` of `extra`; a volume has
/// room for 96 at most. `decrypt` sees only data and extra bytes that have been verified.
///
/// Every message gets a key of its own, of `KEY` bytes (16 to 64), so an IV of any length is safe.
/// The IV is the message's nonce, cut or padded with zeros. For `name`, see [`Crypt::name`].
pub fn from_encrypt_decrypt<const KEY: usize, const IV: usize>(
    name: &str,
    extra_bytes: usize,
    encrypt: impl Fn(&[u8; KEY], &[u8; IV], &mut [u8], &mut [u8]) + Send + Sync + 'static,
    decrypt: impl Fn(&[u8; KEY], &[u8; IV], &mut [u8], &[u8]) -> Result<(), Forged>
    + Send
    + Sync
    + 'static,
) -> Arc<dyn Crypt> {
    Arc::new(Adapter::<KEY, IV, _, _> { name: name.into(), extra_bytes, encrypt, decrypt })
}

struct Adapter<const KEY: usize, const IV: usize, E, D> {
    name: Box<str>,
    extra_bytes: usize,
    encrypt: E,
    decrypt: D,
}

impl<const KEY: usize, const IV: usize, E, D> Crypt for Adapter<KEY, IV, E, D>
where
    E: Fn(&[u8; KEY], &[u8; IV], &mut [u8], &mut [u8]) + Send + Sync,
    D: Fn(&[u8; KEY], &[u8; IV], &mut [u8], &[u8]) -> Result<(), Forged> + Send + Sync,
{
    fn name(&self) -> &str {
        &self.name
    }

    fn extra_bytes(&self) -> usize {
        self.extra_bytes
    }

    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        let keys = Keys { key, name: &self.name };
        tag::seal_each(keys, batch, |Message { nonce, data, extra, .. }| {
            (self.encrypt)(&keys.message_key(nonce), &iv(nonce), data, extra);
        });
    }

    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
        let keys = Keys { key, name: &self.name };
        tag::open_each(keys, batch, |Message { nonce, data, extra, .. }| {
            (self.decrypt)(&keys.message_key(nonce), &iv(nonce), data, extra)
        })
    }
}

fn iv<const IV: usize>(nonce: &[u8; NONCE_BYTES]) -> [u8; IV] {
    std::array::from_fn(|at| nonce.get(at).copied().unwrap_or(0))
}
