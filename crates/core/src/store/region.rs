//! One copy of the data: its blocks, mapped through its extents to a store.

use std::ops::Range;

use super::{Store, View};
use crate::format::{Geometry, RegionRoot, StoreExtent};
use crate::sealing::FlakeSealer;
use crate::units::{BLOCK_BYTES, Block, RegionId, StoreBlock, bytes_of};
use crate::{Error, Result};

/// A range of some buffer, and where it starts in a store.
pub(crate) type Transfer = (StoreBlock, Range<usize>);

#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub id: RegionId,
    pub root: &'a RegionRoot,
    pub view: &'a View,
    pub store: &'a Store,
}

impl<'a> Region<'a> {
    pub fn geometry(self) -> &'a Geometry {
        &self.view.geometry
    }

    pub fn sealer(self) -> FlakeSealer<'a> {
        self.view.flake_sealer(self.root)
    }

    /// Its store, as an [`Incident`](crate::Incident) names it.
    pub fn place(self) -> (usize, &'a str) {
        (self.root.store.index(), &self.view.root.addresses[self.root.store.index()])
    }

    /// Calls `each` with the parts of a run, as they lie in the store.
    fn map(
        self,
        start: Block,
        blocks: u64,
        mut each: impl FnMut(StoreExtent) -> Result<()>,
    ) -> Result<()> {
        let area = &self.root.snapshot_extents;
        let in_area = (!area.is_empty()).then(|| self.geometry().in_snapshot_area(start)).flatten();
        let (mut skip, mut left) = (in_area.unwrap_or(start.0), blocks);
        for extent in if in_area.is_some() { area } else { &self.root.extents } {
            let length = extent.end - extent.start;
            let taken = left.min(length.saturating_sub(skip));
            if taken > 0 {
                each(extent.start + skip..extent.start + skip + taken)?;
            }
            (skip, left) = (skip.saturating_sub(length), left - taken);
        }
        if left > 0 {
            return Err(Error::damaged("the volume's metadata points outside the volume"));
        }
        Ok(())
    }

    /// Appends the transfers between `bytes` of a buffer and the blocks from `start` on.
    pub fn add_transfers(
        self,
        start: Block,
        mut bytes: Range<usize>,
        transfers: &mut Vec<Transfer>,
    ) -> Result<()> {
        self.map(start, (bytes.len() / BLOCK_BYTES) as u64, |run| {
            let end = bytes.start + length_of(&run);
            match transfers.last_mut() {
                Some((block, last))
                    if last.end == bytes.start
                        && *block + (last.len() / BLOCK_BYTES) as u64 == run.start =>
                {
                    last.end = end;
                }
                _ => transfers.push((run.start, bytes.start..end)),
            }
            bytes.start = end;
            Ok(())
        })
    }

    pub fn read_many<'b>(self, reads: impl Iterator<Item = (Block, &'b mut [u8])>) -> Result<()> {
        let mut parts = Vec::new();
        for (start, mut buffer) in reads {
            self.map(start, (buffer.len() / BLOCK_BYTES) as u64, |run| {
                parts.push((run.start, buffer.split_off_mut(..length_of(&run)).expect("a part")));
                Ok(())
            })?;
        }
        self.store.read_many(parts)
    }

    /// See [`Store::read_patiently`].
    pub fn read_patiently(self, start: Block, mut buffer: &mut [u8]) -> Result<()> {
        self.map(start, (buffer.len() / BLOCK_BYTES) as u64, |run| {
            let part = buffer.split_off_mut(..length_of(&run)).expect("a part");
            self.store.read_patiently(run.start, part)
        })
    }

    pub fn write_many<'b>(self, writes: impl Iterator<Item = (Block, &'b [u8])>) -> Result<()> {
        let mut parts = Vec::new();
        for (start, mut data) in writes {
            self.map(start, (data.len() / BLOCK_BYTES) as u64, |run| {
                parts.push((run.start, data.split_off(..length_of(&run)).expect("a part")));
                Ok(())
            })?;
        }
        self.store.write_many(parts)
    }

    /// Hands blocks back to the store, unless the volume keeps all its space.
    pub fn discard(self, start: Block, blocks: u64) -> Result<()> {
        if self.view.root.preallocated {
            return Ok(());
        }
        self.map(start, blocks, |run| {
            self.store.discard(run);
            Ok(())
        })
    }

    pub fn reserve(self, start: Block, blocks: u64) -> Result<()> {
        self.map(start, blocks, |run| self.store.reserve(run))
    }

    pub fn reserve_all(self, runs: impl IntoIterator<Item = (Block, u64)>) -> Result<()> {
        runs.into_iter().try_for_each(|(start, blocks)| self.reserve(start, blocks))
    }

    /// Allocates what must never be short of space: the journal, or all of a preallocated volume.
    pub fn reserve_fixed(self) -> Result<()> {
        if self.view.root.preallocated {
            return self.root.all_extents().try_for_each(|extent| self.store.reserve(extent));
        }
        self.reserve(self.geometry().journal_start(0), self.geometry().journal_blocks())
    }

    /// The same, after the store's headers, roots and log.
    pub fn reserve_with_log(self) -> Result<()> {
        self.store.reserve(self.geometry().fixed_blocks())?;
        self.reserve_fixed()
    }
}

fn length_of(run: &StoreExtent) -> usize {
    bytes_of(run.end - run.start) as usize
}
