//! A sealed run of blocks that stands on its own: a root or a commit.
//!
//! ```text
//! 0 salt (32)   32 block count (4)   36 zero (12)   48 tag (16)   64 ciphertext, to the last block's end
//! ```
//!
//! The key derives from the first 48 bytes. The salt is fresh, so the nonce can be zero.

use zeroize::Zeroizing;

use crate::crypto::keys::{Purpose, VolumeKey};
use crate::units::BLOCK_BYTES;
use crate::{Crypt, Host, Message, NONCE_BYTES, Result};

const TAG_AT: usize = 48;
const BODY_AT: usize = 64;

/// The blocks of an envelope around `body_bytes`.
pub(crate) const fn blocks_for(body_bytes: usize) -> usize {
    (BODY_AT + body_bytes).div_ceil(BLOCK_BYTES)
}

/// How many blocks the envelope that starts `bytes` claims, if they look like one at all.
pub(crate) fn claimed_blocks(bytes: &[u8]) -> Option<usize> {
    let (count, zeros) = bytes.get(32..TAG_AT)?.split_first_chunk()?;
    let count = u32::from_le_bytes(*count) as usize;
    (count > 0 && zeros.iter().all(|&byte| byte == 0)).then_some(count)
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
        let mut envelope = Vec::with_capacity(blocks * BLOCK_BYTES);
        envelope.resize(BODY_AT, 0);
        host.fill_random(&mut envelope[..32])?;
        envelope[32..36].copy_from_slice(&(blocks as u32).to_le_bytes());
        parts.iter().for_each(|part| envelope.extend_from_slice(part));
        envelope.resize(blocks * BLOCK_BYTES, 0);

        let (preamble, body) = envelope.split_at_mut(BODY_AT);
        let key = self.key.envelope_key(purpose, &preamble[..TAG_AT]);
        let mut batch = [Message::new([0; NONCE_BYTES], body, &mut [])];
        self.crypt.seal(key.expose(), &mut batch);
        preamble[TAG_AT..].copy_from_slice(&batch[0].tag);
        Ok(envelope)
    }

    /// If an authentic envelope starts `bytes`: its sealed form and its padded body.
    pub fn open(self, purpose: Purpose, bytes: &[u8]) -> Option<(&[u8], Zeroizing<Vec<u8>>)> {
        let envelope = bytes.get(..claimed_blocks(bytes)?.checked_mul(BLOCK_BYTES)?)?;
        let key = self.key.envelope_key(purpose, &envelope[..TAG_AT]);
        let tag = envelope[TAG_AT..BODY_AT].try_into().ok()?;
        let mut body = Zeroizing::new(envelope[BODY_AT..].to_vec());
        let message = Message::new([0; NONCE_BYTES], &mut body, &mut []).with_tag(tag);
        self.crypt.open(key.expose(), &mut [message]).ok()?;
        Some((envelope, body))
    }
}
