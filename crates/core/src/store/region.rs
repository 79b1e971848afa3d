//! One copy of the data: its blocks, mapped through its extents to a store.

use super::Store;
use super::view::View;
use crate::format::layout::Geometry;
use crate::format::root::RegionRoot;
use crate::sealing::FlakeSealer;
use crate::units::{BLOCK_BYTES, Block, RegionId, bytes_of};
use crate::{Error, Result};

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

    /// Calls `each` with the store block and the length in blocks of each part of a run.
    fn map(
        self,
        start: Block,
        blocks: u64,
        mut each: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<()> {
        let (mut skip, mut left) = (start.0, blocks);
        for extent in &self.root.extents {
            let taken = left.min(extent.blocks.saturating_sub(skip));
            if taken > 0 {
                each(extent.start_block + skip, taken)?;
            }
            (skip, left) = (skip.saturating_sub(extent.blocks), left - taken);
        }
        if left > 0 {
            return Err(Error::damaged("the volume's metadata points outside the volume"));
        }
        Ok(())
    }

    fn map_buffer<'b>(
        self,
        start: Block,
        mut buffer: &'b mut [u8],
        mut each: impl FnMut(u64, &'b mut [u8]) -> Result<()>,
    ) -> Result<()> {
        self.map(start, (buffer.len() / BLOCK_BYTES) as u64, |block, blocks| {
            let (part, rest) = std::mem::take(&mut buffer).split_at_mut(bytes_of(blocks) as usize);
            buffer = rest;
            each(block, part)
        })
    }

    pub fn read_many<'b>(
        self,
        reads: impl IntoIterator<Item = (Block, &'b mut [u8])>,
    ) -> Result<()> {
        let mut parts = Vec::new();
        for (start, buffer) in reads {
            self.map_buffer(start, buffer, |block, part| {
                parts.push((bytes_of(block), part));
                Ok(())
            })?;
        }
        self.store.read_many(&mut parts)
    }

    /// See [`Store::read_patiently`].
    pub fn read_patiently(self, start: Block, buffer: &mut [u8]) -> Result<()> {
        self.map_buffer(start, buffer, |block, part| self.store.read_patiently(block, part))
    }

    pub fn write_many<'b>(self, writes: impl IntoIterator<Item = (Block, &'b [u8])>) -> Result<()> {
        let mut parts = Vec::new();
        for (start, mut data) in writes {
            self.map(start, (data.len() / BLOCK_BYTES) as u64, |block, blocks| {
                let (part, rest) = data.split_at(bytes_of(blocks) as usize);
                data = rest;
                parts.push((bytes_of(block), part));
                Ok(())
            })?;
        }
        self.store.write_many(&parts)
    }

    /// Hands blocks back to the store, unless the volume keeps all its space.
    pub fn discard(self, start: Block, blocks: u64) -> Result<()> {
        if self.view.root.preallocated {
            return Ok(());
        }
        self.map(start, blocks, |block, blocks| {
            self.store.discard(block, blocks);
            Ok(())
        })
    }

    pub fn reserve(self, start: Block, blocks: u64) -> Result<()> {
        self.map(start, blocks, |block, blocks| self.store.reserve(block, blocks))
    }

    pub fn reserve_all(self, runs: impl IntoIterator<Item = (Block, u64)>) -> Result<()> {
        runs.into_iter().try_for_each(|(start, blocks)| self.reserve(start, blocks))
    }

    /// Allocates what must never be short of space: the journal, or all of a preallocated volume.
    pub fn reserve_fixed(self) -> Result<()> {
        if self.view.root.preallocated {
            return self.reserve(Block(0), self.root.blocks());
        }
        self.reserve(self.geometry().journal_start(0), self.geometry().journal_blocks())
    }
}
