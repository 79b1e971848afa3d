//! What unlocks a volume.
//!
//! A secret's bytes are written once into a buffer of their final size, so that no copy is left
//! behind by growth, and are wiped on drop.

use std::fmt;

use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

use super::recovery_key;
use crate::{Result, SecretKind, invalid};

/// A passphrase, the content of a key file, a recovery key, or what a [`Token`](crate::Token) gave.
pub struct Secret {
    kind: SecretKind,
    bytes: Zeroizing<Vec<u8>>,
    /// What a slot for a token's secret must keep.
    token: Vec<u8>,
    fingerprint: Option<[u8; 32]>,
}

impl Secret {
    /// The length of the longest secret.
    pub const MAX_BYTES: usize = 8 << 20;

    /// A passphrase. It is normalised to NFC, so that an accent unlocks however it was typed.
    /// Spaces count.
    pub fn passphrase(text: &str) -> Result<Self> {
        check_length("passphrase", text.len())?;
        let mut normal = String::with_capacity(text.nfc().map(char::len_utf8).sum());
        text.nfc().for_each(|c| normal.push(c));
        Ok(Self::new(SecretKind::Passphrase, Zeroizing::new(normal.into_bytes())))
    }

    /// A key of exactly these bytes, as from a key file.
    pub fn key(bytes: &[u8]) -> Result<Self> {
        check_length("key", bytes.len())?;
        Ok(Self::new(SecretKind::KeyFile, Zeroizing::new(bytes.to_vec())))
    }

    /// A new recovery key, for [`Volume::add_key`](crate::Volume::add_key). Show the user its
    /// [bytes](Self::expose_bytes), which are ASCII. Given as a [passphrase](Self::passphrase), it
    /// unlocks in any case and with any spacing.
    pub fn generate_recovery_key() -> Result<Self> {
        Ok(Self::new(SecretKind::Recovery, recovery_key::generate()?))
    }

    /// The recovery key that `text` spells. Only a key that was generated is fit for a new slot.
    pub fn recovery_key(text: &str) -> Result<Self> {
        let bytes = recovery_key::respell(text.as_bytes()).ok_or_else(|| {
            let typo = recovery_key::typo(text.as_bytes());
            invalid(typo.unwrap_or("this is no recovery key".into()))
        })?;
        Ok(Self::new(SecretKind::Recovery, bytes))
    }

    /// What a token gave, with the bytes of its slot.
    #[doc(hidden)]
    pub fn of_token(kind: SecretKind, bytes: &[u8], token: Vec<u8>) -> Result<Self> {
        Ok(Self { kind, token, ..Self::key(bytes)? })
    }

    fn new(kind: SecretKind, bytes: Zeroizing<Vec<u8>>) -> Self {
        Self { kind, bytes, token: Vec::new(), fingerprint: None }
    }

    /// Makes it open only a volume, or a backup of one, that has this
    /// [fingerprint](crate::Status::fingerprint). Any other is [`Damaged`](crate::ErrorKind::Damaged).
    #[must_use]
    pub fn insist_on_fingerprint(self, fingerprint: [u8; 32]) -> Self {
        Self { fingerprint: Some(fingerprint), ..self }
    }

    /// The fingerprint that it insists on.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> Option<&[u8; 32]> {
        self.fingerprint.as_ref()
    }

    /// The bytes of its slot, if a token gave it.
    #[doc(hidden)]
    pub fn token_bytes(&self) -> &[u8] {
        &self.token
    }

    /// What it was made from.
    pub fn kind(&self) -> SecretKind {
        self.kind
    }

    /// The secret itself, for handing to another process. Wipe any copy.
    pub fn expose_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

fn check_length(noun: &str, length_bytes: usize) -> Result<()> {
    let problem = match length_bytes {
        0 => "is empty",
        1..=Secret::MAX_BYTES => return Ok(()),
        _ => "is longer than the limit of 8 MiB",
    };
    Err(invalid(format!("the {noun} {problem}")))
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("kind", &self.kind).finish_non_exhaustive()
    }
}
