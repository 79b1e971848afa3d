//! Which blocks of the volume hold which blocks of a file.

use std::ops::Range;

use super::{BLOCK_BYTES, length, run, split_key, unpack};
use crate::Result;

/// Blocks of a file that lie side by side in the volume, from `start` on.
#[derive(Clone, Debug)]
pub struct FileExtent {
    pub blocks: Range<u64>,
    pub start: u64,
}

impl FileExtent {
    pub fn decode(key: &[u8], value: &[u8]) -> Result<Self> {
        let ([first], [start, count]) = (unpack(split_key(key)?.2)?, unpack(value)?);
        Ok(Self { blocks: run(first, count)?, start: run(start, count)?.start })
    }

    pub fn in_volume(&self) -> Range<u64> {
        self.start..self.start + length(&self.blocks)
    }

    /// The part that lies in `blocks`, which may be empty.
    pub fn clip(&self, blocks: &Range<u64>) -> Self {
        let within = |block: u64| block.clamp(self.blocks.start, self.blocks.end);
        let blocks = within(blocks.start)..within(blocks.end.max(blocks.start));
        Self { start: self.start + (blocks.start - self.blocks.start), blocks }
    }

    /// Its part of `bytes` of the file, and where that starts in the volume.
    pub fn locate(&self, bytes: &Range<u64>) -> (Range<u64>, u64) {
        let first = self.blocks.start * BLOCK_BYTES;
        let part = bytes.start.max(first)..bytes.end.min(self.blocks.end * BLOCK_BYTES);
        (part.clone(), self.start * BLOCK_BYTES + (part.start - first))
    }
}

/// The parts of `blocks` that none of `extents` covers.
pub fn holes(blocks: &Range<u64>, extents: &[FileExtent]) -> Vec<Range<u64>> {
    let starts = [blocks.start].into_iter().chain(extents.iter().map(|it| it.blocks.end));
    let ends = extents.iter().map(|it| it.blocks.start).chain([blocks.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|hole| !hole.is_empty()).collect()
}
