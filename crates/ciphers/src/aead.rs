//! The standard AEADs, on AWS-LC's assembly, which picks its vector code at run time.

use aws_lc_rs::aead::{self, Aad, Algorithm, LessSafeKey, Nonce, UnboundKey};
use flexcrypt_core::{Crypt, Forged, KEY_BYTES, Message};

/// ChaCha20-Poly1305 of RFC 8439.
pub(crate) const CHACHA20: Aead = Aead { name: "chacha20", algorithm: &aead::CHACHA20_POLY1305 };
/// AES-256-GCM of NIST SP 800-38D.
pub(crate) const AES256_GCM: Aead = Aead { name: "aes256-gcm", algorithm: &aead::AES_256_GCM };

pub(crate) struct Aead {
    name: &'static str,
    algorithm: &'static Algorithm,
}

impl Aead {
    /// AWS-LC wipes the schedule when it is dropped.
    fn schedule(&self, key: &[u8; KEY_BYTES]) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(self.algorithm, key).expect("both take 256-bit keys"))
    }
}

impl Crypt for Aead {
    fn name(&self) -> &str {
        self.name
    }

    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        let key = self.schedule(key);
        for message in batch {
            let nonce = Nonce::assume_unique_for_key(message.nonce);
            let tag = key
                .seal_in_place_separate_tag(nonce, Aad::empty(), message.data)
                .expect("sealing fails only on messages of many gigabytes");
            message.tag.copy_from_slice(tag.as_ref());
        }
    }

    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
        let key = self.schedule(key);
        for message in batch {
            let nonce = Nonce::assume_unique_for_key(message.nonce);
            key.open_in_place_separate_tag(nonce, Aad::empty(), &message.tag, message.data)
                .map_err(|_| Forged)?;
        }
        Ok(())
    }
}
