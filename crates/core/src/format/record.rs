//! The 32 bytes that say what a flake holds and prove it.

use bytes::BufMut;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute, transmute_ref};

use super::wire::take;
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
pub(crate) struct SealKind {
    pub crypt: CryptId,
    pub has_extra: bool,
    pub tagless: bool,
}

impl Seal {
    pub fn kind(&self) -> SealKind {
        SealKind {
            crypt: self.crypt,
            has_extra: !self.extra.is_empty(),
            tagless: self.tag.is_none(),
        }
    }
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct StoredRecord {
    state: u8,
    crypt: u8,
    key_generation: u8,
    flags: u8,
    keycount: [u8; NONCE_BYTES],
    tag: [u8; TAG_BYTES],
}

impl Record {
    /// The extra bytes are stored apart.
    pub fn encode(&self) -> [u8; RECORD_BYTES] {
        let stored = match self {
            Self::Unwritten => StoredRecord { state: STATE_UNWRITTEN, ..Default::default() },
            Self::Lost => StoredRecord { state: STATE_LOST, ..Default::default() },
            Self::Written(seal) => StoredRecord {
                state: STATE_WRITTEN,
                crypt: seal.crypt.0,
                key_generation: seal.key_generation,
                flags: (u8::from(!seal.extra.is_empty()) * FLAG_EXTRA)
                    | (u8::from(seal.chosen) * FLAG_CHOSEN)
                    | (u8::from(seal.tag.is_none()) * FLAG_TAGLESS),
                keycount: seal.keycount,
                tag: seal.tag.unwrap_or_default(),
            },
        };
        transmute!(stored)
    }

    /// `extra` is called if the record has extra bytes.
    pub fn decode<'a>(
        bytes: &[u8; RECORD_BYTES],
        extra: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Option<Self> {
        let &StoredRecord { state, crypt, key_generation, flags, keycount, tag } =
            transmute_ref!(bytes);
        match state {
            STATE_UNWRITTEN => Some(Self::Unwritten),
            STATE_LOST => Some(Self::Lost),
            STATE_WRITTEN => Some(Self::Written(Seal {
                crypt: CryptId(crypt),
                key_generation,
                chosen: flags & FLAG_CHOSEN != 0,
                keycount,
                tag: (flags & FLAG_TAGLESS == 0).then_some(tag),
                extra: if flags & FLAG_EXTRA == 0 { Box::default() } else { extra()?.into() },
            })),
            _ => None,
        }
    }

    /// Outside a leaf, the extra bytes follow their record.
    pub(super) fn put_with_extra(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.encode());
        out.put_slice(self.extra());
    }

    pub(super) fn take_with_extra(input: &mut &[u8], extra_room_bytes: usize) -> Option<Self> {
        Self::decode(take(input)?, || input.split_off(..extra_room_bytes))
    }

    /// The kind of an encoded record, if it is written.
    pub fn peek(bytes: &[u8; RECORD_BYTES]) -> Option<SealKind> {
        let &StoredRecord { state, crypt, flags, .. } = transmute_ref!(bytes);
        (state == STATE_WRITTEN).then_some(SealKind {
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
