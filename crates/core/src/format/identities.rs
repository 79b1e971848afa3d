//! The secrets behind a volume's fingerprint.
//!
//! Anyone can make a volume with a given id, and enrol it in a TPM. Only someone who has had the
//! volume's key can make one with its fingerprint.

use std::sync::Arc;

use bytes::BufMut;

use super::wire::{put_list, take, take_list};
use crate::crypto::VolumeKey;
use crate::crypto::keys::Identity;
use crate::{Error, Result};

/// The present one, and perhaps the one before. Until a first rekey there is none to store.
#[derive(Clone, Default)]
pub(crate) struct Identities(pub Vec<Arc<Identity>>);

impl Identities {
    /// There is at least one. `key` is the one that seals the root.
    pub fn all(&self, key: &VolumeKey) -> Vec<Arc<Identity>> {
        if self.0.is_empty() { vec![Arc::new(key.identity())] } else { self.0.clone() }
    }

    pub fn fingerprint(&self, key: &VolumeKey) -> [u8; 32] {
        self.all(key)[0].fingerprint()
    }

    pub fn insist_on(&self, fingerprint: Option<&[u8; 32]>, key: &VolumeKey) -> Result<()> {
        if fingerprint
            .is_none_or(|wanted| self.all(key).iter().any(|it| it.fingerprint() == *wanted))
        {
            return Ok(());
        }
        Err(Error::damaged(
            "the volume does not have the fingerprint that was given, so it may be someone else's \
             in its place; nothing was written, so check the fingerprint and the disk",
        ))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_list(out, &self.0, |identity, out| out.put_slice(identity.expose()));
    }

    pub(super) fn decode(input: &mut &[u8]) -> Option<Self> {
        if input.len() < 2 {
            return Some(Self::default());
        }
        take_list(input, 2, |input| Some(Arc::new(Identity::from_bytes(take(input)?)))).map(Self)
    }
}
