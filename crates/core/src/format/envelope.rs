//! A sealed run of blocks that stands on its own: a root or a commit.
//!
//! A preamble and a tag come first, then ciphertext to the last block's end. The key derives from the
//! preamble. Its salt is fresh, so the nonce can be zero.

use bytes::BufMut;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};
use zeroize::Zeroizing;

use super::wire::take;
use crate::crypto::{Purpose, VolumeKey};
use crate::units::BLOCK_BYTES;
use crate::{Crypt, Host, Message, NONCE_BYTES, Result, TAG_BYTES};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Preamble {
    salt: [u8; 32],
    blocks: U32,
    zeros: [u8; 12],
}

const BODY_AT: usize = size_of::<Preamble>() + TAG_BYTES;

/// The blocks of an envelope around `body_bytes`.
pub(crate) const fn blocks_for(body_bytes: usize) -> usize {
    (BODY_AT + body_bytes).div_ceil(BLOCK_BYTES)
}

/// How many blocks the envelope that starts `bytes` claims, if they look like one at all.
pub(crate) fn claimed_blocks(bytes: &[u8]) -> Option<usize> {
    let (Preamble { blocks, zeros, .. }, _) = Preamble::ref_from_prefix(bytes).ok()?;
    (*blocks > 0 && *zeros == [0; 12]).then_some(blocks.get() as usize)
}

/// The volume key with the crypt that seals metadata.
#[derive(Clone, Copy)]
pub(crate) struct Sealer<'a> {
    pub key: &'a VolumeKey,
    pub crypt: &'a dyn Crypt,
}

impl Sealer<'_> {
    /// Seals `parts`, joined and padded with zeros.
    pub fn seal(self, host: &dyn Host, purpose: Purpose, parts: &[&[u8]]) -> Result<Vec<u8>> {
        let blocks = blocks_for(parts.iter().map(|part| part.len()).sum());
        let mut preamble =
            Preamble { salt: [0; 32], blocks: U32::new(blocks as u32), zeros: [0; 12] };
        host.fill_random(&mut preamble.salt)?;
        let mut envelope = Vec::with_capacity(blocks * BLOCK_BYTES);
        envelope.resize(BODY_AT, 0);
        parts.iter().for_each(|part| envelope.extend_from_slice(part));
        envelope.resize(blocks * BLOCK_BYTES, 0);

        let (mut head, body) = envelope.split_at_mut(BODY_AT);
        let key = self.key.envelope_key(purpose, preamble.as_bytes());
        let mut batch = [Message::new([0; NONCE_BYTES], body, &mut [])];
        self.crypt.seal(key.expose(), &mut batch);
        head.put_slice(preamble.as_bytes());
        head.put_slice(&batch[0].tag);
        Ok(envelope)
    }

    /// If an authentic envelope starts `bytes`: its sealed form and its padded body.
    pub fn open(self, purpose: Purpose, bytes: &[u8]) -> Option<(&[u8], Zeroizing<Vec<u8>>)> {
        let envelope = bytes.get(..claimed_blocks(bytes)?.checked_mul(BLOCK_BYTES)?)?;
        let mut rest = envelope;
        let key = self.key.envelope_key(purpose, take::<Preamble>(&mut rest)?.as_bytes());
        let tag = *take(&mut rest)?;
        let mut body = Zeroizing::new(rest.to_vec());
        let message = Message::new([0; NONCE_BYTES], &mut body, &mut []).with_tag(tag);
        self.crypt.open(key.expose(), &mut [message]).ok()?;
        Some((envelope, body))
    }
}
