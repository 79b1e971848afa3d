//! Encrypt, then Poly1305. The tag is laid out as in RFC 8439, with the extra bytes as the
//! associated data. No byte is decrypted before its tag has been verified.

use flexcrypt_core::{Forged, Message};
use poly1305::Poly1305;
use poly1305::universal_hash::{KeyInit, UniversalHash};
use subtle::ConstantTimeEq;

use crate::cpu::KERNEL;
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
    message.tag = tag_of(key, message);
}

/// Checks the tag in constant time.
pub(crate) fn verify(key: &OneTimeKey, message: &Message) -> Result<(), Forged> {
    bool::from(tag_of(key, message).ct_eq(&message.tag)).then_some(()).ok_or(Forged)
}

fn tag_of(key: &OneTimeKey, message: &Message) -> [u8; 16] {
    let lengths = [message.extra.len(), message.data.len()].map(|n| (n as u64).to_le_bytes());
    let parts = [&*message.extra, &*message.data, lengths.as_flattened()];
    if let Some(kernel) = &*KERNEL {
        return kernel.poly1305(key, &parts);
    }
    let mut mac = Poly1305::new(key.into());
    parts.iter().for_each(|part| mac.update_padded(part));
    mac.finalize().into()
}
