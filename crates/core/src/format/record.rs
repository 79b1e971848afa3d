//! The 32 bytes that say what a flake holds and prove it.
//!
//! ```text
//! 0 state   1 crypt   2 key generation   3 flags   4 keycount (12)   16 tag (16)
//! ```

use crate::units::CryptId;
use crate::{NONCE_BYTES, TAG_BYTES};

pub(crate) const RECORD_BYTES: usize = 32;

const STATE_UNWRITTEN: u8 = 0;
const STATE_WRITTEN: u8 = 1;
const STATE_LOST: u8 = 2;

const FLAG_EXTRA: u8 = 1;
const FLAG_CHOSEN: u8 = 2;
const FLAG_TAGLESS: u8 = 4;

/// What a flake holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    /// Reads as zeros.
    Unwritten,
    Written(Seal),
    /// Was written, and cannot be had back. Reads as an error until overwritten or trimmed.
    Lost,
}

/// All that opening a flake needs, besides its ciphertext and the region's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Seal {
    pub crypt: CryptId,
    pub key_generation: u8,
    /// The write named its crypt, so sweeps keep that.
    pub chosen: bool,
    pub keycount: [u8; NONCE_BYTES],
    /// `None` for a flake that the volume's integrity scheme proves in its own way.
    pub tag: Option<[u8; TAG_BYTES]>,
    /// Empty, or as long as the volume's extra room.
    pub extra: Box<[u8]>,
}

/// What the counts of a region need to know of a written flake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind {
    pub crypt: CryptId,
    pub has_extra: bool,
    pub tagless: bool,
}

impl Seal {
    pub fn kind(&self) -> Kind {
        Kind { crypt: self.crypt, has_extra: !self.extra.is_empty(), tagless: self.tag.is_none() }
    }
}

impl Record {
    /// The extra bytes are stored apart.
    pub fn encode(&self) -> [u8; RECORD_BYTES] {
        let mut bytes = [0; RECORD_BYTES];
        match self {
            Self::Unwritten => bytes[0] = STATE_UNWRITTEN,
            Self::Lost => bytes[0] = STATE_LOST,
            Self::Written(seal) => {
                let flags = (u8::from(!seal.extra.is_empty()) * FLAG_EXTRA)
                    | (u8::from(seal.chosen) * FLAG_CHOSEN)
                    | (u8::from(seal.tag.is_none()) * FLAG_TAGLESS);
                bytes[..4].copy_from_slice(&[
                    STATE_WRITTEN,
                    seal.crypt.0,
                    seal.key_generation,
                    flags,
                ]);
                bytes[4..16].copy_from_slice(&seal.keycount);
                bytes[16..].copy_from_slice(&seal.tag.unwrap_or_default());
            }
        }
        bytes
    }

    /// `extra` is called if the record has extra bytes.
    pub fn decode<'a>(
        bytes: &[u8; RECORD_BYTES],
        extra: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Option<Self> {
        let [state, crypt, key_generation, flags, ..] = *bytes;
        match state {
            STATE_UNWRITTEN => Some(Self::Unwritten),
            STATE_LOST => Some(Self::Lost),
            STATE_WRITTEN => Some(Self::Written(Seal {
                crypt: CryptId(crypt),
                key_generation,
                chosen: flags & FLAG_CHOSEN != 0,
                keycount: bytes[4..16].try_into().ok()?,
                tag: bytes.last_chunk().copied().filter(|_| flags & FLAG_TAGLESS == 0),
                extra: if flags & FLAG_EXTRA == 0 { Box::default() } else { extra()?.into() },
            })),
            _ => None,
        }
    }

    /// The kind of an encoded record, if it is written.
    pub fn peek(bytes: &[u8; RECORD_BYTES]) -> Option<Kind> {
        let [state, crypt, _, flags, ..] = *bytes;
        (state == STATE_WRITTEN).then_some(Kind {
            crypt: CryptId(crypt),
            has_extra: flags & FLAG_EXTRA != 0,
            tagless: flags & FLAG_TAGLESS != 0,
        })
    }

    pub fn seal(&self) -> Option<&Seal> {
        match self {
            Self::Written(seal) => Some(seal),
            Self::Unwritten | Self::Lost => None,
        }
    }

    pub fn extra(&self) -> &[u8] {
        self.seal().map_or(&[], |seal| &seal.extra)
    }
}
