//! The root: the whole state of a volume as of its last checkpoint, sealed in an envelope.

use std::ops::Range;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::commit::Head;
use super::header::is_crypt_name;
use super::history::History;
use super::layout::{Geometry, ROOT_MAX_BLOCKS};
use super::page::Entry;
use super::record::Kind;
use super::settings::{Pins, ReadRule, Sweep};
use super::wire::{Reader, Writer};
use crate::crypto::keys::{Digest, RegionKey};
use crate::units::{BLOCK_BYTES, CryptId, RegionId, Slot, StoreId, bytes_of};
use crate::{CounterLink, Error, NONCE_BYTES, Result};

/// How many different crypts a volume can meet in its life.
pub(crate) const MAX_CRYPTS: usize = 64;
const MAX_EXTENTS: usize = 128;
pub(crate) const MAX_ADDRESS_BYTES: usize = 4200;
/// Far past any store, and low enough that sums of blocks, in bytes, cannot overflow.
const MAX_BLOCK: u64 = 1 << 42;
/// Counts stay under this, so that adding to them cannot overflow.
pub(crate) const MAX_COUNT: u64 = 1 << 62;

#[derive(Clone)]
pub(crate) struct Root {
    /// Rises with every root that is written. Of two copies, the higher counts.
    pub stamp: Head,
    /// Random marks, drawn anew whenever more changes than a checkpoint would: this root's, its
    /// parent's, and the one that the newest commit named when this was written. The last commit
    /// must name one of them, or the root comes from another branch.
    pub marks: [Digest; 3],
    /// Any header but this one, or one that is based on it, is a replay.
    pub header: Head,
    /// The first generation of writes that the trees do not hold.
    pub generation: u64,
    /// The last commit that they do hold.
    pub head: Head,
    pub size_bytes: u64,
    /// The size that the regions are laid out for. It is larger while a shrink is being finished.
    pub span_bytes: u64,
    /// The version of the header when the last rekey began.
    pub rekeyed_header_version: u64,
    /// Indexed by [`CryptId`]. Names are only ever added.
    pub crypt_names: Vec<String>,
    /// The region that serves reads. It exists, and is complete.
    pub primary: RegionId,
    pub regions: [Option<RegionRoot>; 2],
    pub counter: Option<Arc<CounterLink>>,
    /// The commits up to `head`, at most two, that the counter may still name.
    pub counter_heads: Vec<Head>,
    /// Where the stores are, if there are two.
    pub addresses: [String; 2],
    pub pins: Pins,
    pub read_rule: ReadRule,
    pub sweep: Option<Sweep>,
    /// Drawn whenever a second store is added. Copies and restored backups share the volume's id
    /// and keys, so only this shows that two stores belong together.
    pub pairing: [u8; 16],
    /// For each region, the nonce of the top page that its tree replaced. Two trees can lie whole
    /// in a store at once, and only this shows which is the later.
    pub replaced_tops: [[u8; NONCE_BYTES]; 2],
    /// The log reaches at least this commit. A close that cannot empty the journal sets it.
    pub closed_at_version: u64,
    /// All of the regions' space is allocated, and none is ever handed back.
    pub preallocated: bool,
    pub history: History,
}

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoreExtent {
    pub start_block: u64,
    pub blocks: u64,
}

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

    pub fn add_kind(&mut self, kind: Kind, flakes: i64) {
        self.add(kind.crypt, flakes, if kind.tagless { flakes } else { 0 });
    }

    pub fn iter(&self) -> impl Iterator<Item = (CryptId, u64)> {
        (0..).map(CryptId).zip(self.by_crypt.iter().copied()).filter(|&(_, flakes)| flakes > 0)
    }
}

impl Root {
    pub fn region(&self, id: RegionId) -> Option<&RegionRoot> {
        self.regions[id.index()].as_ref()
    }

    pub fn region_mut(&mut self, id: RegionId) -> &mut RegionRoot {
        self.regions[id.index()].as_mut().expect("the caller has seen the region")
    }

    pub fn primary_region(&self) -> &RegionRoot {
        self.region(self.primary).expect("a root is decoded only with its primary region")
    }

    pub fn is_mirrored(&self) -> bool {
        self.regions.iter().all(Option::is_some)
    }

    pub fn uses(&self, store: StoreId) -> bool {
        self.regions.iter().flatten().any(|region| region.store == store)
    }

    pub fn crypt_name(&self, id: CryptId) -> &str {
        self.crypt_names.get(usize::from(id.0)).map_or("unknown", String::as_str)
    }

    pub fn crypt_id(&self, name: &str) -> Option<CryptId> {
        self.crypt_names.iter().position(|known| known == name).map(|index| CryptId(index as u8))
    }

    /// Brings `replaced_tops` up to date in a root that succeeds `before`.
    pub fn note_replaced_tops(&mut self, before: &Self) {
        for id in RegionId::ALL {
            let top = |root: &Self| root.region(id).map(|region| region.top.nonce);
            if top(self) != top(before) {
                self.replaced_tops[id.index()] = top(before).unwrap_or_default();
            }
        }
    }

    /// Starts a sweep that also covers what is left of any under way.
    pub fn start_sweep(&mut self, mut nuggets: Range<u32>, mut converge: bool) {
        if let Some(old) = &self.sweep {
            nuggets = nuggets.start.min(old.cursor)..nuggets.end.max(old.nuggets.end);
            converge |= old.converge;
        }
        self.sweep =
            Some(Sweep { id: self.stamp.version + 1, cursor: nuggets.start, nuggets, converge });
    }

    /// Appends to `extents` the lowest `blocks` blocks of a store that no region uses. They may
    /// reach past its present end.
    pub fn allocate(
        &self,
        geometry: &Geometry,
        store: StoreId,
        mut blocks: u64,
        extents: &mut Vec<StoreExtent>,
    ) -> Result<()> {
        let in_store = self.regions.iter().flatten().filter(|region| region.store == store);
        let mut used: Vec<_> = in_store.flat_map(|region| region.extents.iter().copied()).collect();
        used.push(StoreExtent { start_block: u64::MAX, blocks: 0 });
        used.sort_by_key(|extent| extent.start_block);
        let mut start_block = geometry.fixed_blocks();
        for next in used {
            let taken = blocks.min(next.start_block.saturating_sub(start_block));
            match extents.last_mut() {
                _ if taken == 0 => {}
                Some(last) if last.start_block + last.blocks == start_block => last.blocks += taken,
                _ => extents.push(StoreExtent { start_block, blocks: taken }),
            }
            (start_block, blocks) = (next.start_block + next.blocks, blocks - taken);
        }
        if extents.len() > MAX_EXTENTS {
            return Err(Error::invalid(format!(
                "a region can lie in at most {MAX_EXTENTS} pieces of its store; drop the mirror first"
            )));
        }
        Ok(())
    }

    pub fn encode(&self) -> Zeroizing<Vec<u8>> {
        // Room for the largest root, so that no growing leaves a copy of the keys behind.
        let mut body = Zeroizing::new(Vec::with_capacity(ROOT_MAX_BLOCKS * BLOCK_BYTES));
        let mut writer = Writer(&mut body);
        self.stamp.encode(&mut writer).bytes(self.marks.as_flattened());
        self.header.encode(&mut writer).u64(self.generation);
        self.head.encode(&mut writer).u64(self.size_bytes).u64(self.span_bytes);
        writer.u64(self.rekeyed_header_version);
        writer.list(&self.crypt_names, |writer, name| writer.text(name)).u8(self.primary.number());
        for region in &self.regions {
            writer.optional(region.as_ref(), |writer, region| region.encode(writer));
        }
        writer.optional(self.counter.as_deref(), |writer, link| {
            writer.text(&link.address).list(&link.credential, |writer, &byte| writer.u8(byte));
            writer.u32(link.interval_seconds)
        });
        writer.list(&self.counter_heads, |writer, head| head.encode(writer));
        writer.text(&self.addresses[0]).text(&self.addresses[1]);
        self.read_rule.encode(self.pins.encode(&mut writer));
        writer.optional(self.sweep.as_ref(), |writer, sweep| sweep.encode(writer));
        writer.bytes(&self.pairing).bytes(self.replaced_tops.as_flattened());
        writer.u64(self.closed_at_version).flag(self.preallocated);
        self.history.encode(&mut writer);
        body
    }

    pub fn decode(body: &[u8], geometry: &Geometry) -> Option<Self> {
        let reader = &mut Reader(body);
        let address =
            |reader: &mut Reader<'_>| reader.text().filter(|text| text.len() <= MAX_ADDRESS_BYTES);
        let size_bytes;
        let root = Self {
            stamp: Head::decode(reader)?,
            marks: [*reader.array()?, *reader.array()?, *reader.array()?],
            header: Head::decode(reader)?,
            generation: reader.u64().filter(|&generation| generation < MAX_COUNT)?,
            head: Head::decode(reader)?,
            size_bytes: {
                size_bytes = reader.u64().filter(|&size| geometry.check_size(size).is_ok())?;
                size_bytes
            },
            span_bytes: reader
                .u64()
                .filter(|&span| span >= size_bytes && geometry.check_size(span).is_ok())?,
            rekeyed_header_version: reader.u64()?,
            crypt_names: reader
                .list(MAX_CRYPTS, |reader| reader.text().filter(|name| is_crypt_name(name)))?,
            primary: RegionId::new(reader.u8()?)?,
            regions: [reader.optional(RegionRoot::decode)?, reader.optional(RegionRoot::decode)?],
            counter: reader.optional(decode_counter)?,
            counter_heads: reader.list(2, Head::decode)?,
            addresses: [address(reader)?, address(reader)?],
            pins: Pins::decode(reader, size_bytes / bytes_of(1))?,
            read_rule: ReadRule::decode(reader)?,
            sweep: reader
                .optional(|reader| Sweep::decode(reader, geometry.nugget_count(size_bytes)))?,
            pairing: *reader.array()?,
            // A root without these ends here, or in padding, which reads as the defaults too.
            replaced_tops: [(); 2].map(|()| reader.array().copied().unwrap_or_default()),
            closed_at_version: reader.u64().unwrap_or(0),
            preallocated: reader.flag().unwrap_or(false),
            history: History::decode(reader)?,
        };
        let is_sound = |region: &RegionRoot| {
            usize::from(region.crypt.0) < root.crypt_names.len()
                && region.spare.len() == geometry.spare_slots() as usize
                && region.blocks() >= geometry.region_blocks(root.span_bytes)
                && region.extents.iter().all(|extent| extent.start_block >= geometry.fixed_blocks())
        };
        (root.region(root.primary)?.state == RegionState::Complete
            && root.pins.all().iter().all(|pin| usize::from(pin.crypt.0) < root.crypt_names.len())
            && root.regions.iter().flatten().all(is_sound))
        .then_some(root)
    }
}

fn decode_counter(reader: &mut Reader<'_>) -> Option<Arc<CounterLink>> {
    let address = reader.text().filter(|text| text.len() <= CounterLink::MAX_ADDRESS_BYTES)?;
    let length =
        reader.u16().map(usize::from).filter(|&n| n <= CounterLink::MAX_CREDENTIAL_BYTES)?;
    let credential = Zeroizing::new(reader.bytes(length)?.to_vec());
    Some(Arc::new(CounterLink { address, credential, interval_seconds: reader.u32()? }))
}

impl RegionRoot {
    /// A region in which nothing was ever written.
    pub fn new(
        geometry: &Geometry,
        store: StoreId,
        crypt: CryptId,
        key: RegionKey,
        extents: Vec<StoreExtent>,
    ) -> Self {
        Self {
            store,
            state: RegionState::Complete,
            crypt,
            key_generation: 0,
            old_key: None,
            key: Arc::new(key),
            extents,
            top: Entry::default(),
            spare: (0..geometry.spare_slots()).map(Slot).collect(),
            usage: Usage::default(),
        }
    }

    pub fn key_of(&self, generation: u8) -> Option<&RegionKey> {
        match self.key_generation.wrapping_sub(generation) {
            0 => Some(&self.key),
            1 => self.old_key.as_deref(),
            _ => None,
        }
    }

    pub fn blocks(&self) -> u64 {
        self.extents.iter().map(|extent| extent.blocks).sum()
    }

    /// Keeps the first `blocks` blocks, and gives the extents of the rest.
    pub fn split_off(&mut self, mut blocks: u64) -> Vec<StoreExtent> {
        let mut rest = Vec::new();
        for extent in &mut self.extents {
            let kept = blocks.min(extent.blocks);
            rest.push(StoreExtent {
                start_block: extent.start_block + kept,
                blocks: extent.blocks - kept,
            });
            (extent.blocks, blocks) = (kept, blocks - kept);
        }
        self.extents.retain(|extent| extent.blocks > 0);
        rest.retain(|extent| extent.blocks > 0);
        rest
    }

    /// The store block after the last that this region uses.
    pub fn end_block(&self) -> u64 {
        self.extents.iter().map(|extent| extent.start_block + extent.blocks).max().unwrap_or(0)
    }

    fn encode<'w, 'v>(&self, writer: &'w mut Writer<'v>) -> &'w mut Writer<'v> {
        writer.flag(self.store.0).u8(self.state as u8).u8(self.crypt.0);
        writer.u8(self.key_generation).bytes(self.key.expose());
        writer.optional(self.old_key.as_ref(), |writer, key| writer.bytes(key.expose()));
        writer.list(&self.extents, |writer, extent| {
            writer.u64(extent.start_block).u64(extent.blocks)
        });
        writer.bytes(&self.top.encode()).list(&self.spare, |writer, slot| writer.u32(slot.0));
        writer.list(&self.usage.by_crypt, |writer, &flakes| writer.u64(flakes));
        writer.u64(self.usage.tagless).u64(self.usage.leaves)
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let block = |reader: &mut Reader<'_>| reader.u64().filter(|&block| block < MAX_BLOCK);
        let key = |reader: &mut Reader<'_>| Some(Arc::new(RegionKey::from_bytes(reader.array()?)));
        let states = [RegionState::Complete, RegionState::Filling, RegionState::Stale];
        Some(Self {
            store: StoreId(reader.flag()?),
            state: *states.get(usize::from(reader.u8()?))?,
            crypt: CryptId(reader.u8()?),
            key_generation: reader.u8()?,
            key: key(reader)?,
            old_key: reader.optional(key)?,
            extents: reader.list(MAX_EXTENTS, |reader| {
                Some(StoreExtent { start_block: block(reader)?, blocks: block(reader)? })
            })?,
            top: Entry::decode(reader.array()?),
            spare: reader.list(256, |reader| reader.u32().map(Slot))?,
            usage: Usage {
                by_crypt: reader.list(MAX_CRYPTS, block)?,
                tagless: block(reader)?,
                leaves: block(reader)?,
            },
        })
    }
}
