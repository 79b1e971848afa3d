//! The root: the whole state of a volume as of its last checkpoint, sealed in an envelope.

use std::sync::Arc;

use zeroize::Zeroizing;

use super::commit::Head;
use super::header::is_crypt_name;
use super::layout::{Geometry, ROOT_MAX_BLOCKS};
use super::page::Entry;
use super::wire::{Reader, Writer};
use crate::CounterLink;
use crate::keys::RegionKey;
use crate::units::{BLOCK_BYTES, CryptId, RegionId, Slot};

/// How many different crypts a volume can meet in its life.
pub(crate) const MAX_CRYPTS: usize = 64;
pub(crate) const MAX_EXTENTS: usize = 128;
/// Far past any store, and low enough that sums of blocks, in bytes, cannot overflow.
const MAX_BLOCK: u64 = 1 << 42;
/// Counts stay under this, so that adding to them cannot overflow.
pub(crate) const MAX_COUNT: u64 = 1 << 62;

#[derive(Clone)]
pub(crate) struct Root {
    /// Rises with every root that is written. Of two copies, the higher counts.
    pub stamp: Head,
    /// An older header than this is a replay.
    pub header: Head,
    /// The first generation of writes that the trees do not hold.
    pub generation: u64,
    /// The last commit that they do hold.
    pub head: Head,
    pub size_bytes: u64,
    /// Indexed by [`CryptId`]. Names are only ever added.
    pub crypt_names: Vec<String>,
    /// The region that serves reads. It exists.
    pub primary: RegionId,
    pub regions: [Option<RegionRoot>; 2],
    pub counter: Option<Arc<CounterLink>>,
    /// The commits up to `head`, at most two, that the counter may still name.
    pub counter_heads: Vec<Head>,
}

/// One full copy of the data.
#[derive(Clone)]
pub(crate) struct RegionRoot {
    /// The crypt that seals new writes.
    pub crypt: CryptId,
    pub key_generation: u8,
    pub key: Arc<RegionKey>,
    /// Laid end to end, these hold the region's blocks.
    pub extents: Vec<StoreExtent>,
    pub top: Entry,
    /// The slots that hold no nugget.
    pub spare: Vec<Slot>,
    pub usage: Usage,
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
pub(crate) struct Usage(Vec<u64>);

impl Usage {
    pub fn add(&mut self, crypt: CryptId, flakes: i64) {
        let index = usize::from(crypt.0);
        if index < MAX_CRYPTS {
            self.0.resize(self.0.len().max(index + 1), 0);
            self.0[index] = self.0[index].saturating_add_signed(flakes);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (CryptId, u64)> {
        (0..).map(CryptId).zip(self.0.iter().copied()).filter(|&(_, flakes)| flakes > 0)
    }
}

impl Root {
    pub fn region(&self, id: RegionId) -> Option<&RegionRoot> {
        self.regions[id.index()].as_ref()
    }

    pub fn encode(&self) -> Zeroizing<Vec<u8>> {
        // Room for the largest root, so that no growing leaves a copy of the keys behind.
        let mut body = Zeroizing::new(Vec::with_capacity(ROOT_MAX_BLOCKS * BLOCK_BYTES));
        let mut writer = Writer(&mut body);
        self.stamp.encode(&mut writer);
        self.header.encode(&mut writer).u64(self.generation);
        self.head.encode(&mut writer).u64(self.size_bytes);
        writer.list(&self.crypt_names, |writer, name| writer.text(name)).u8(self.primary.number());
        for region in &self.regions {
            writer.optional(region.as_ref(), |writer, region| region.encode(writer));
        }
        writer.optional(self.counter.as_deref(), |writer, link| {
            writer.text(&link.address).list(&link.credential, |writer, &byte| writer.u8(byte));
            writer.u32(link.interval_seconds)
        });
        writer.list(&self.counter_heads, |writer, head| head.encode(writer));
        body
    }

    pub fn decode(body: &[u8], geometry: &Geometry) -> Option<Self> {
        let reader = &mut Reader(body);
        let root = Self {
            stamp: Head::decode(reader)?,
            header: Head::decode(reader)?,
            generation: reader.u64().filter(|&generation| generation < MAX_COUNT)?,
            head: Head::decode(reader)?,
            size_bytes: reader.u64().filter(|&size| geometry.check_size(size).is_ok())?,
            crypt_names: reader
                .list(MAX_CRYPTS, |reader| reader.text().filter(|name| is_crypt_name(name)))?,
            primary: RegionId::new(reader.u8()?)?,
            regions: [reader.optional(RegionRoot::decode)?, reader.optional(RegionRoot::decode)?],
            counter: reader.optional(decode_counter)?,
            counter_heads: reader.list(2, Head::decode)?,
        };
        let is_sound = |region: &RegionRoot| {
            usize::from(region.crypt.0) < root.crypt_names.len()
                && region.spare.len() == geometry.spare_slots() as usize
                && region.blocks() >= geometry.region_blocks(root.size_bytes)
                && region.extents.iter().all(|extent| extent.start_block >= geometry.fixed_blocks())
        };
        (root.region(root.primary).is_some() && root.regions.iter().flatten().all(is_sound))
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
        crypt: CryptId,
        key: RegionKey,
        extents: Vec<StoreExtent>,
    ) -> Self {
        Self {
            crypt,
            key_generation: 0,
            key: Arc::new(key),
            extents,
            top: Entry::default(),
            spare: (0..geometry.spare_slots()).map(Slot).collect(),
            usage: Usage::default(),
        }
    }

    pub fn key_of(&self, generation: u8) -> Option<&RegionKey> {
        (generation == self.key_generation).then_some(&self.key)
    }

    pub fn blocks(&self) -> u64 {
        self.extents.iter().map(|extent| extent.blocks).sum()
    }

    /// The store block after the last that this region uses.
    pub fn end_block(&self) -> u64 {
        self.extents.iter().map(|extent| extent.start_block + extent.blocks).max().unwrap_or(0)
    }

    fn encode<'w, 'v>(&self, writer: &'w mut Writer<'v>) -> &'w mut Writer<'v> {
        writer.u8(self.crypt.0).u8(self.key_generation).bytes(self.key.expose());
        writer.list(&self.extents, |writer, extent| {
            writer.u64(extent.start_block).u64(extent.blocks)
        });
        writer.bytes(&self.top.encode()).list(&self.spare, |writer, slot| writer.u32(slot.0));
        writer.list(&self.usage.0, |writer, &flakes| writer.u64(flakes))
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let block = |reader: &mut Reader<'_>| reader.u64().filter(|&block| block < MAX_BLOCK);
        Some(Self {
            crypt: CryptId(reader.u8()?),
            key_generation: reader.u8()?,
            key: Arc::new(RegionKey::from_bytes(reader.array()?)),
            extents: reader.list(MAX_EXTENTS, |reader| {
                Some(StoreExtent { start_block: block(reader)?, blocks: block(reader)? })
            })?,
            top: Entry::decode(reader.array()?),
            spare: reader.list(256, |reader| reader.u32().map(Slot))?,
            usage: Usage(reader.list(MAX_CRYPTS, block)?),
        })
    }
}
