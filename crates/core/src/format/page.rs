//! The pages of the Merkle tree, as plaintext.
//!
//! A leaf holds the records of one nugget, then their extra bytes if any has them. A branch holds
//! 64 entries, each with the nonce and tag of a child, so the root authenticates everything.

use std::ops::Range;

use zerocopy::little_endian::{U32, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute, transmute_ref};

use super::intervals::Intervals;
use super::record::{RECORD_BYTES, SealKind};
use super::{Geometry, Record, Seal};
use crate::units::{BLOCK_BYTES, CryptId, FlakeSet, Nugget, Slot};
use crate::{NONCE_BYTES, TAG_BYTES};

pub(crate) const ENTRY_BYTES: usize = 64;
pub(crate) const FAN_OUT: u32 = (BLOCK_BYTES / ENTRY_BYTES) as u32;
/// Leaves are level 0. The height is the same at every size, so resizing never changes it.
pub(crate) const TOP_LEVEL: u8 = 5;

const FLAG_TOUCHED: u8 = 1;
const FLAG_PLACE: u8 = 2;
const FLAG_LONG: u8 = 4;
const FLAG_INTERVALS: u8 = 8;
const FLAG_CHOSEN: u8 = 16;
const NO_SOLE_CRYPT: u8 = 0xff;

/// A position in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PageId {
    pub level: u8,
    pub index: u32,
}

impl PageId {
    pub const TOP: Self = Self { level: TOP_LEVEL, index: 0 };

    /// The page at `level` on the way to `nugget`.
    pub fn above(nugget: Nugget, level: u8) -> Self {
        Self { level, index: nugget.0 >> Self::shift(level) }
    }

    pub fn nuggets(self) -> Range<Nugget> {
        let shift = Self::shift(self.level);
        Nugget(self.index << shift)..Nugget((self.index + 1) << shift)
    }

    pub fn child(self, position: usize) -> Self {
        Self { level: self.level - 1, index: self.index * FAN_OUT + position as u32 }
    }

    /// Which of its parent's entries describes this page.
    pub fn position(self) -> usize {
        (self.index % FAN_OUT) as usize
    }

    pub fn copies(self) -> usize {
        if self.level == 0 { 1 } else { 2 }
    }

    fn shift(level: u8) -> u32 {
        u32::from(level) * FAN_OUT.trailing_zeros()
    }
}

/// What a parent knows of a child page. All zeros means a subtree that was never written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    /// Stays set after a trim, since the entry still holds a place and a slot.
    pub touched: bool,
    /// Which of its two places the page is in. The next version goes to the other.
    pub place: bool,
    /// The leaf is followed by extra bytes.
    pub long: bool,
    pub key_generation: u8,
    /// Set if every flake in `written` is sealed by this one crypt.
    pub sole_crypt: Option<CryptId>,
    pub nonce: [u8; NONCE_BYTES],
    pub tag: [u8; TAG_BYTES],
    /// Of a leaf, the flakes that are written or lost; with none, the leaf is not stored. Of a
    /// branch, the children that have any.
    pub written: FlakeSet,
    /// Of a touched leaf, where its nugget lies.
    pub slot: Slot,
    /// Of a leaf, how many of its flakes have no tag in their record.
    pub tagless: u8,
    /// In place of a leaf. The crypt and the key generation above are then those of the flakes.
    pub intervals: Option<Intervals>,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct StoredEntry {
    flags: u8,
    key_generation: u8,
    sole_crypt: u8,
    tagless: u8,
    /// Or the first base of the intervals.
    nonce: [u8; NONCE_BYTES],
    tag: TagOrIntervals,
    written: U128,
    slot: U32,
    third_base: [u8; NONCE_BYTES],
}

/// An entry with intervals has no leaf, and so no use for a tag.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct TagOrIntervals {
    second_base: [u8; NONCE_BYTES],
    starts: [u8; 2],
    rest: [u8; 2],
}

impl Entry {
    pub fn encode(&self) -> [u8; ENTRY_BYTES] {
        let mut stored = StoredEntry::default();
        if self.touched {
            stored.flags = FLAG_TOUCHED
                | (u8::from(self.place) * FLAG_PLACE)
                | (u8::from(self.long) * FLAG_LONG);
            (stored.key_generation, stored.tagless) = (self.key_generation, self.tagless);
            stored.sole_crypt = self.sole_crypt.map_or(NO_SOLE_CRYPT, |crypt| crypt.0);
            (stored.nonce, stored.tag) = (self.nonce, transmute!(self.tag));
            (stored.written, stored.slot) = (self.written.0.into(), self.slot.0.into());
        }
        if let Some(Intervals { bases, starts, chosen }) = self.intervals {
            stored.flags |= FLAG_INTERVALS | (u8::from(chosen) * FLAG_CHOSEN);
            [stored.nonce, stored.tag.second_base, stored.third_base] = bases;
            stored.tag.starts = starts;
        }
        transmute!(stored)
    }

    pub fn decode(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let stored: &StoredEntry = transmute_ref!(bytes);
        let has = |flag: u8| stored.flags & flag != 0;
        if !has(FLAG_TOUCHED) {
            return Self::default();
        }
        Self {
            touched: true,
            place: has(FLAG_PLACE),
            long: has(FLAG_LONG),
            key_generation: stored.key_generation,
            sole_crypt: (stored.sole_crypt != NO_SOLE_CRYPT).then_some(CryptId(stored.sole_crypt)),
            nonce: stored.nonce,
            tag: transmute!(stored.tag),
            written: FlakeSet(stored.written.get()),
            slot: Slot(stored.slot.get()),
            tagless: stored.tagless,
            intervals: has(FLAG_INTERVALS).then(|| Intervals {
                bases: [stored.nonce, stored.tag.second_base, stored.third_base],
                starts: stored.tag.starts,
                chosen: has(FLAG_CHOSEN),
            }),
        }
    }

    /// An entry that holds the records of `leaf` itself, if they fit.
    pub fn in_place_of<B: AsRef<[u8]>>(
        leaf: &Leaf<B>,
        geometry: &Geometry,
        written: FlakeSet,
    ) -> Option<Self> {
        let (intervals, seal) = Intervals::of(written, |index| leaf.record(geometry, index))?;
        Some(Self {
            touched: true,
            key_generation: seal.key_generation,
            intervals: Some(intervals),
            ..Self::default()
        })
    }

    /// Whether a leaf is stored for this entry.
    pub fn has_leaf(&self) -> bool {
        !self.written.is_empty() && self.intervals.is_none()
    }

    /// The record of a written flake, if this entry holds it.
    pub fn record(&self, index: usize) -> Option<Record> {
        let (intervals, crypt) = self.intervals.as_ref().zip(self.sole_crypt)?;
        Some(Record::Written(Seal {
            crypt,
            key_generation: self.key_generation,
            chosen: intervals.chosen,
            keycount: intervals.keycount(index),
            tag: None,
            extra: Box::default(),
        }))
    }

    pub fn in_branch(branch: &[u8], position: usize) -> Self {
        Self::decode(&branch.as_chunks().0[position])
    }

    pub fn put_in_branch(&self, branch: &mut [u8], position: usize) {
        branch.as_chunks_mut().0[position] = self.encode();
    }

    /// Where the nugget of this leaf entry lies.
    pub fn home(&self, geometry: &Geometry, nugget: Nugget) -> Slot {
        if self.touched { self.slot } else { geometry.first_slot(nugget) }
    }
}

/// The records of one nugget, over bytes that are shared or its own.
pub(crate) struct Leaf<B>(pub B);

impl<B: AsRef<[u8]>> Leaf<B> {
    /// The record of a flake that the leaf's entry calls written. One that makes no sense is lost.
    pub fn record(&self, geometry: &Geometry, index: usize) -> Record {
        let bytes = self.0.as_ref();
        match Record::decode(&bytes.as_chunks().0[index], || bytes.get(extra_of(geometry, index))) {
            Some(Record::Written(seal)) => Record::Written(seal),
            _ => Record::Lost,
        }
    }

    /// The kind of each written flake.
    pub fn kinds(&self) -> impl Iterator<Item = SealKind> {
        self.0.as_ref()[..BLOCK_BYTES].as_chunks().0.iter().filter_map(Record::peek)
    }
}

impl Leaf<Vec<u8>> {
    pub fn blank() -> Self {
        Self(vec![0; BLOCK_BYTES])
    }

    pub fn set(&mut self, geometry: &Geometry, index: usize, record: &Record) {
        self.0.as_chunks_mut::<RECORD_BYTES>().0[index] = record.encode();
        if !record.extra().is_empty() {
            self.0.resize(geometry.long_leaf_blocks() * BLOCK_BYTES, 0);
            self.0[extra_of(geometry, index)].copy_from_slice(record.extra());
        }
    }
}

fn extra_of(geometry: &Geometry, index: usize) -> Range<usize> {
    let start = BLOCK_BYTES + index * geometry.extra_room_bytes();
    start..start + geometry.extra_room_bytes()
}
