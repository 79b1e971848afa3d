//! Giving blocks to files, and taking them back.

use std::ops::Range;

use super::{Namespace, ScanOrder};
use crate::Result;
use crate::format::{FileExtent, Ino, RecordKey, Topic, length, pack};

impl Namespace {
    /// The last extent that starts before `block`.
    fn extent_before(&self, ino: Ino, block: u64) -> Result<Option<FileExtent>> {
        let keys = RecordKey::span(ino, Topic::Extent, 0..block);
        Ok(self.table.list(keys, ScanOrder::Falling, 1, FileExtent::decode)?.pop())
    }

    /// About `limit` extents that reach into `blocks`, whole and in order.
    pub fn extents(&self, ino: Ino, blocks: &Range<u64>, limit: usize) -> Result<Vec<FileExtent>> {
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        let first = self.extent_before(ino, blocks.start + 1)?;
        let first = first.filter(|extent| extent.blocks.end > blocks.start);
        let from = first.as_ref().map_or(blocks.start + 1, |extent| extent.blocks.end);
        let keys = RecordKey::span(ino, Topic::Extent, from..blocks.end);
        let rest = self.table.list(keys, ScanOrder::Rising, limit, FileExtent::decode)?;
        Ok(first.into_iter().chain(rest).collect())
    }

    fn put_extent(&mut self, ino: Ino, extent: &FileExtent) {
        if !extent.blocks.is_empty() {
            let key = RecordKey::at(ino, Topic::Extent, extent.blocks.start);
            self.table.put(key, pack(&[extent.start, length(&extent.blocks)]));
        }
    }

    /// Finds blocks for the start of a hole. They are loose until they are attached or abandoned.
    pub fn loosen(&mut self, hole: &Range<u64>, hint: u64) -> Result<FileExtent> {
        self.require_room(length(hole))?;
        let taken = self.allocate(length(hole), hint)?;
        self.mark(Topic::Loose, &taken);
        Ok(FileExtent { blocks: hole.start..hole.start + length(&taken), start: taken.start })
    }

    /// Where blocks would best go that follow those before `block`.
    pub fn hint(&self, ino: Ino, block: u64) -> Result<u64> {
        Ok(self.extent_before(ino, block)?.map_or(0, |before| before.in_volume().end))
    }

    /// Gives a file loose blocks. The caller adds them to the inode's count.
    pub fn attach(&mut self, ino: Ino, extent: &FileExtent) -> Result<()> {
        self.unmark(Topic::Loose, &extent.in_volume())?;
        let before = self.extent_before(ino, extent.blocks.start)?;
        let joined = match before {
            Some(it)
                if (it.blocks.end, it.in_volume().end) == (extent.blocks.start, extent.start) =>
            {
                FileExtent { blocks: it.blocks.start..extent.blocks.end, start: it.start }
            }
            _ => extent.clone(),
        };
        self.put_extent(ino, &joined);
        Ok(())
    }

    /// Gives up loose blocks.
    pub fn abandon(&mut self, extent: &FileExtent) -> Result<()> {
        self.retire(&extent.in_volume());
        self.unmark(Topic::Loose, &extent.in_volume())
    }

    /// Takes about `limit` extents' share of `blocks` from a file, and gives the block to go on from.
    pub fn unmap_some(&mut self, ino: Ino, blocks: &Range<u64>, limit: usize) -> Result<u64> {
        let (extents, mut freed) = (self.extents(ino, blocks, limit)?, 0);
        for extent in &extents {
            freed += self.detach(ino, extent, blocks)?;
        }
        if freed > 0 {
            self.edit(ino, |inode| inode.blocks = inode.blocks.saturating_sub(freed))?;
        }
        Ok(extents.get(limit - 1).map_or(blocks.end, |extent| extent.blocks.end))
    }

    /// Takes its share of `blocks` from an extent of a file. The caller lowers the inode's count by
    /// what this gives.
    fn detach(&mut self, ino: Ino, extent: &FileExtent, blocks: &Range<u64>) -> Result<u64> {
        self.table.remove(RecordKey::at(ino, Topic::Extent, extent.blocks.start))?;
        self.put_extent(ino, &extent.clip(&(0..blocks.start)));
        self.put_extent(ino, &extent.clip(&(blocks.end..u64::MAX)));
        let gone = extent.clip(blocks).in_volume();
        self.retire(&gone);
        Ok(length(&gone))
    }
}
