//! The keys below a crypt's key: keyed BLAKE2b-512 of the nonce and the cipher's name, with the
//! label as its personalization, cut to length.

use blake2::Blake2bMac512;
use blake2::digest::{FixedOutput, Update};
use flexcrypt_core::{KEY_BYTES, NONCE_BYTES};
use zeroize::Zeroizing;

const DIGEST_BYTES: usize = 64;

/// Derives the keys of one cipher from the key of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub key: &'a [u8; KEY_BYTES],
    pub name: &'a str,
}

impl Keys<'_> {
    /// Encrypts one message. It depends on the whole nonce, however little of that the IV holds.
    pub fn message_key<const N: usize>(self, nonce: &[u8; NONCE_BYTES]) -> Zeroizing<[u8; N]> {
        self.derive(b"flexcrypt flake ", nonce)
    }

    /// Encrypts every message, under a cipher that takes the nonce as a tweak.
    pub fn tweakable_key(self) -> Zeroizing<[u8; KEY_BYTES]> {
        self.derive(b"flexcrypt tweak ", &[])
    }

    /// Poly1305's key for one message.
    pub fn tag_key(self, nonce: &[u8; NONCE_BYTES]) -> Zeroizing<[u8; poly1305::KEY_SIZE]> {
        self.derive(b"flexcrypt tag   ", nonce)
    }

    /// Seeds the random choices of a cipher that makes any.
    pub fn generator_key(self, fresh: &[u8]) -> Zeroizing<[u8; KEY_BYTES]> {
        self.derive(b"flexcrypt draws ", fresh)
    }

    fn derive<const N: usize>(self, label: &[u8; 16], nonce: &[u8]) -> Zeroizing<[u8; N]> {
        const { assert!(N >= 16 && N <= DIGEST_BYTES, "a key has 16 to 64 bytes") };
        let mut digest = Zeroizing::new([0; DIGEST_BYTES]);
        Blake2bMac512::new_with_salt_and_personal(Some(self.key), &[], label)
            .expect("the key and the label fit BLAKE2b")
            .chain(nonce)
            .chain(self.name)
            .finalize_into((&mut *digest).into());
        let mut key = Zeroizing::new([0; N]);
        key.copy_from_slice(&digest[..N]);
        key
    }
}
