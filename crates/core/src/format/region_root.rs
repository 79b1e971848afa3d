//! What the root says of one region.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::record::SealKind;
use super::wire::{flag, put_list, put_optional, take, take_list, take_optional};
use super::{Entry, Geometry, MAX_CRYPTS, SNAPSHOT_AREA};
use crate::crypto::RegionKey;
use crate::units::{CryptId, Nugget, Slot, StoreBlock, StoreId};

pub(super) const MAX_EXTENTS: usize = 128;
/// Far past any store, and low enough that sums of blocks, in bytes, cannot overflow.
const MAX_BLOCK: u64 = 1 << 42;

/// One full copy of the data.
#[derive(Clone)]
pub(crate) struct RegionRoot {
    pub store: StoreId,
    pub state: RegionState,
    /// The crypt that seals new writes.
    pub crypt: CryptId,
    pub key_generation: u8,
    pub key: Arc<RegionKey>,
    /// The key of the generation before, until a sweep has replaced it everywhere.
    pub old_key: Option<Arc<RegionKey>>,
    /// Laid end to end, these hold the region's blocks.
    pub extents: Vec<StoreExtent>,
    pub top: Entry,
    /// The slots that hold no nugget.
    pub spare: Vec<Slot>,
    pub usage: Usage,
    /// The same two for the snapshot area.
    pub snapshot_extents: Vec<StoreExtent>,
    pub snapshot_usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RegionState {
    Complete = 0,
    /// It has every write since it was added. A flake that it calls unwritten may not be.
    Filling = 1,
    /// It has missed writes.
    Stale = 2,
}

/// A run of blocks in a store.
pub(crate) type StoreExtent = Range<StoreBlock>;

/// Written flakes by crypt. It informs users and nothing relies on it: when a leaf with several
/// crypts is lost, its flakes stay counted.
#[derive(Clone, Default)]
pub(crate) struct Usage {
    by_crypt: Vec<u64>,
    /// Flakes with no tag in their record.
    pub tagless: u64,
    pub leaves: u64,
}

impl Usage {
    pub fn add(&mut self, crypt: CryptId, flakes: i64, tagless: i64) {
        let index = usize::from(crypt.0);
        if index < MAX_CRYPTS {
            self.by_crypt.resize(self.by_crypt.len().max(index + 1), 0);
            self.by_crypt[index] = self.by_crypt[index].saturating_add_signed(flakes);
        }
        self.tagless = self.tagless.saturating_add_signed(tagless);
    }

    pub fn add_kind(&mut self, kind: SealKind, flakes: i64) {
        self.add(kind.crypt, flakes, if kind.tagless { flakes } else { 0 });
    }

    pub fn iter(&self) -> impl Iterator<Item = (CryptId, u64)> {
        (0..).map(CryptId).zip(self.by_crypt.iter().copied()).filter(|&(_, flakes)| flakes > 0)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_list(out, &self.by_crypt, |&flakes, out| out.put_u64_le(flakes));
        out.put_u64_le(self.tagless);
        out.put_u64_le(self.leaves);
    }

    pub(super) fn decode(input: &mut &[u8]) -> Option<Self> {
        let by_crypt = take_list(input, MAX_CRYPTS, take_blocks)?;
        Some(Self { by_crypt, tagless: take_blocks(input)?, leaves: take_blocks(input)? })
    }
}

impl RegionRoot {
    /// The one region of a new volume. Nothing was ever written in it.
    pub fn new(geometry: &Geometry, size_bytes: u64, crypt: CryptId, key: RegionKey) -> Self {
        Self {
            store: StoreId::default(),
            state: RegionState::Complete,
            crypt,
            key_generation: 0,
            old_key: None,
            key: Arc::new(key),
            extents: vec![geometry.first_extent(size_bytes)],
            top: Entry::default(),
            spare: (0..geometry.spare_slots()).map(Slot).collect(),
            usage: Usage::default(),
            snapshot_extents: Vec::new(),
            snapshot_usage: Usage::default(),
        }
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.state, RegionState::Complete)
    }

    pub fn is_filling(&self) -> bool {
        matches!(self.state, RegionState::Filling)
    }

    pub fn key_of(&self, generation: u8) -> Option<&RegionKey> {
        match self.key_generation.wrapping_sub(generation) {
            0 => Some(&self.key),
            1 => self.old_key.as_deref(),
            _ => None,
        }
    }

    pub fn blocks(&self) -> u64 {
        blocks_in(&self.extents)
    }

    /// Its own, then those of its snapshot area.
    pub fn all_extents(&self) -> impl Iterator<Item = StoreExtent> {
        self.extents.iter().chain(&self.snapshot_extents).cloned()
    }

    /// The count that a nugget belongs in.
    pub fn usage_of(&mut self, nugget: Nugget) -> &mut Usage {
        let is_kept = !self.snapshot_extents.is_empty() && SNAPSHOT_AREA.contains(&nugget);
        if is_kept { &mut self.snapshot_usage } else { &mut self.usage }
    }

    /// Keeps the first `blocks` blocks, and gives the extents of the rest.
    pub fn split_off(&mut self, mut blocks: u64) -> Vec<StoreExtent> {
        let mut rest = Vec::new();
        for extent in &mut self.extents {
            let cut = extent.end.min(extent.start + blocks);
            rest.push(cut..extent.end);
            (extent.end, blocks) = (cut, blocks - (cut - extent.start));
        }
        self.extents.retain(|extent| !extent.is_empty());
        rest.retain(|extent| !extent.is_empty());
        rest
    }

    /// The block after the last that this region uses.
    pub fn end_block(&self) -> StoreBlock {
        self.all_extents().map(|extent| extent.end).max().unwrap_or_default()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_slice(&[self.store.0.into(), self.state as u8, self.crypt.0, self.key_generation]);
        out.put_slice(self.key.expose());
        put_optional(out, &self.old_key, |key, out| out.put_slice(key.expose()));
        put_extents(out, &self.extents);
        out.put_slice(&self.top.encode());
        put_list(out, &self.spare, |slot, out| out.put_u32_le(slot.0));
        self.usage.encode(out);
    }

    pub(super) fn decode(input: &mut &[u8]) -> Option<Self> {
        let key = |input: &mut &[u8]| Some(Arc::new(RegionKey::from_bytes(take(input)?)));
        let states = [RegionState::Complete, RegionState::Filling, RegionState::Stale];
        let [store, state, crypt, key_generation]: [u8; 4] = *take(input)?;
        Some(Self {
            store: StoreId(flag(store)?),
            state: *states.get(usize::from(state))?,
            crypt: CryptId(crypt),
            key_generation,
            key: key(input)?,
            old_key: take_optional(input, key)?,
            extents: take_extents(input)?,
            top: Entry::decode(take(input)?),
            spare: take_list(input, 256, |input| input.try_get_u32_le().ok().map(Slot))?,
            usage: Usage::decode(input)?,
            snapshot_extents: Vec::new(),
            snapshot_usage: Usage::default(),
        })
    }
}

pub(super) fn blocks_in(extents: &[StoreExtent]) -> u64 {
    extents.iter().map(|extent| extent.end - extent.start).sum()
}

pub(super) fn put_extents(out: &mut Vec<u8>, extents: &[StoreExtent]) {
    put_list(out, extents, |extent, out| {
        out.put_u64_le(extent.start.0);
        out.put_u64_le(extent.end - extent.start);
    });
}

pub(super) fn take_extents(input: &mut &[u8]) -> Option<Vec<StoreExtent>> {
    take_list(input, MAX_EXTENTS, |input| {
        let start = StoreBlock(take_blocks(input)?);
        Some(start..start + take_blocks(input)?)
    })
}

fn take_blocks(input: &mut &[u8]) -> Option<u64> {
    input.try_get_u64_le().ok().filter(|&blocks| blocks < MAX_BLOCK)
}
