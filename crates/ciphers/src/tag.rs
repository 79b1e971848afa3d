//! Encrypt, then Poly1305. The tag is laid out as in RFC 8439, with the extra bytes as the
//! associated data. No byte is decrypted before its tag has been verified.

use flexcrypt_core::{Forged, Message};
use poly1305::Poly1305;
use poly1305::universal_hash::{KeyInit, UniversalHash};

use crate::keys::Keys;
use crate::wipe::{BATCH_STACK_BYTES, wiping_stack};

/// Must never see two messages.
pub(crate) type OneTimeKey = [u8; poly1305::KEY_SIZE];

/// Encrypts and tags each message.
pub(crate) fn seal_each(keys: Keys, batch: &mut [Message], encrypt: impl Fn(&mut Message)) {
    wiping_stack::<BATCH_STACK_BYTES, _>(|| {
        for message in batch {
            encrypt(message);
            attach(&keys.tag_key(&message.nonce), message);
        }
    });
}

/// Verifies and decrypts each message, up to the first that is forged.
pub(crate) fn open_each(
    keys: Keys,
    batch: &mut [Message],
    decrypt: impl Fn(&mut Message) -> Result<(), Forged>,
) -> Result<(), Forged> {
    wiping_stack::<BATCH_STACK_BYTES, _>(|| {
        batch.iter_mut().try_for_each(|message| {
            verify(&keys.tag_key(&message.nonce), message)?;
            decrypt(message)
        })
    })
}

/// Sets the tag of an encrypted message.
pub(crate) fn attach(key: &OneTimeKey, message: &mut Message) {
    message.tag = absorb(key, message).finalize().into();
}

/// Checks the tag in constant time.
pub(crate) fn verify(key: &OneTimeKey, message: &Message) -> Result<(), Forged> {
    absorb(key, message).verify(&message.tag.into()).map_err(|_| Forged)
}

fn absorb(key: &OneTimeKey, message: &Message) -> Poly1305 {
    let mut mac = Poly1305::new(key.into());
    mac.update_padded(message.extra);
    mac.update_padded(message.data);
    let lengths = [message.extra.len(), message.data.len()].map(|n| (n as u64).to_le_bytes());
    mac.update_padded(lengths.as_flattened());
    mac
}
