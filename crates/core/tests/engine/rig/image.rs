//! The stores of a machine at rest, and what a power cut does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::{BLOCK, BLOCK_BYTES, Block, Rng};

/// A machine has two stores, whose blocks share one numbering. Those of the second start here.
pub const SECOND_STORE: u64 = 1 << 48;

/// Every block that a store could have.
pub fn blocks_of(store: usize) -> Range<u64> {
    store as u64 * SECOND_STORE..(store as u64 + 1) * SECOND_STORE
}

/// How the owner opens the volume. It travels with every copy, since it changes over time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Way {
    pub store: usize,
    /// One of these opens it. They differ only while a secret is being changed.
    pub secrets: [u8; 2],
    /// The stores have a queue handle, which is their number.
    pub is_queued: bool,
}

/// A write that is not yet durable.
pub(super) struct Cached {
    pub call: u64,
    pub index: u64,
    pub block: Block,
}

const SECTOR: usize = 512;

/// The bytes of both stores.
#[derive(Clone)]
pub struct Image {
    pub size_bytes: [u64; 2],
    pub way: Way,
    blocks: BTreeMap<u64, Block>,
    /// What the blocks that were never written hold.
    blank: Block,
    /// The blocks that take space on the host, and so can be written when it is full.
    pub(super) allocated: Arc<BTreeSet<u64>>,
}

impl Image {
    /// An unused store: zeros, or, if `dirty`, somebody's old bytes. The second is empty.
    pub fn blank(size_bytes: u64, dirty: bool) -> Self {
        let blank = Arc::new([if dirty { 0xdb } else { 0 }; BLOCK]);
        let (size_bytes, way) = ([size_bytes, 0], Way::default());
        Self { size_bytes, way, blocks: BTreeMap::new(), blank, allocated: Arc::default() }
    }

    pub fn block(&self, index: u64) -> &Block {
        self.blocks.get(&index).unwrap_or(&self.blank)
    }

    pub fn set_block(&mut self, index: u64, block: Block) {
        self.blocks.insert(index, block);
    }

    /// Copies one store of `donor` over the same store of this machine.
    pub fn replace_store(&mut self, store: usize, donor: &Self) {
        let (blocks, allocated) = (blocks_of(store), Arc::make_mut(&mut self.allocated));
        allocated.retain(|index| !blocks.contains(index));
        allocated.extend(donor.allocated.range(blocks.clone()));
        self.blocks.retain(|index, _| !blocks.contains(index));
        self.blocks.extend(donor.blocks.range(blocks).map(|(index, it)| (*index, it.clone())));
        self.size_bytes[store] = donor.size_bytes[store];
    }

    pub fn block_count(&self) -> u64 {
        self.size_bytes[0] / BLOCK_BYTES
    }

    /// The blocks that were ever written.
    pub fn used_blocks(&self) -> Vec<u64> {
        self.blocks.keys().copied().collect()
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.allocated.len() as u64 * BLOCK_BYTES
    }

    pub(super) fn allocate(&mut self, index: u64) {
        if !self.allocated.contains(&index) {
            Arc::make_mut(&mut self.allocated).insert(index);
        }
    }

    /// Lands some of `cached`. Losing just one block or one call finds the orderings that a
    /// coin per block would hardly ever produce.
    pub(super) fn land_some(&mut self, cached: &[Cached], rng: &mut Rng) {
        let Some(last) = cached.last() else { return };
        let victim = rng.below(cached.len() as u64) as usize;
        let (style, tears) = (rng.below(9), rng.one_in(2));
        for (position, write) in cached.iter().enumerate() {
            let lands = match style {
                0 => false,
                1 => true,
                2 => position != victim,
                3 => write.call != cached[victim].call,
                4 => write.call == last.call,
                5 => position >= victim,
                6 => !rng.one_in(8),
                _ => rng.one_in(2),
            };
            if lands {
                self.set_block(write.index, write.block.clone());
            } else if tears {
                self.set_block(write.index, torn(self.block(write.index), &write.block, rng));
            }
        }
    }
}

pub(super) fn torn(old: &Block, new: &Block, rng: &mut Rng) -> Block {
    let mut block = **old;
    for (sector, new) in block.chunks_mut(SECTOR).zip(new.chunks(SECTOR)) {
        if rng.one_in(2) {
            sector.copy_from_slice(new);
        }
    }
    Arc::new(block)
}
