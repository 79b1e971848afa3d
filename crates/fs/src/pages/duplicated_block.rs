//! Blocks that are kept twice, too far apart for one bad block of the store to cost both.

use std::ops::Range;

use flexcrypt::{ErrorKind, Result, Volume};

use crate::format::{BLOCK_BYTES, length};

/// The blocks in the largest nugget.
pub const MIN_DISTANCE: u64 = 128;

pub type PageBytes = [u8; BLOCK_BYTES as usize];

/// Where the two copies of some blocks start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DuplicatedBlock(pub [u64; 2]);

/// Stores zeros in a few blocks. Unlike trimmed blocks, these can be written on a full host.
pub fn write_zeros(volume: &Volume, blocks: &Range<u64>) -> Result<()> {
    let mut zeros = vec![0; (length(blocks) * BLOCK_BYTES) as usize];
    volume.write_scratch_at(blocks.start * BLOCK_BYTES, &mut zeros)
}

impl DuplicatedBlock {
    /// Up to `count` blocks at the start of `low` and the end of `high`, if those are far enough
    /// apart.
    pub fn at_ends(low: &Range<u64>, high: &Range<u64>, count: u64) -> Option<(Self, u64)> {
        let count = count.min(length(low)).min(length(high));
        let place = Self([low.start, high.end - count]);
        (place.0[1] >= place.0[0] + MIN_DISTANCE).then_some((place, count))
    }

    pub fn skip(self, blocks: u64) -> Self {
        Self(self.0.map(|block| block + blocks))
    }

    /// The blocks of both copies, if each has `count`.
    pub fn runs(self, count: u64) -> [Range<u64>; 2] {
        self.0.map(|start| start..start + count)
    }

    /// Reads one block, and mends the first copy if it is damaged. Any other failure may pass, so
    /// it is no reason to believe the second copy, which a crash may have left older.
    pub fn read(self, volume: &Volume, page: &mut PageBytes) -> Result<()> {
        let first = self.0[0] * BLOCK_BYTES;
        match volume.read_at(first, page) {
            Err(error) if error.kind() == ErrorKind::Damaged => self.read_second(volume, page)?,
            outcome => return outcome,
        }
        if !volume.is_read_only()
            && let Err(error) = volume.write_at(first, page)
        {
            tracing::warn!("cannot repair a copy of the folder's metadata: {error}");
        }
        Ok(())
    }

    pub fn read_second(self, volume: &Volume, page: &mut PageBytes) -> Result<()> {
        volume.read_at(self.0[1] * BLOCK_BYTES, page)
    }

    /// The first copy is written first, so it is never the older.
    pub fn write(self, volume: &Volume, pages: &[u8]) -> Result<()> {
        self.0.iter().try_for_each(|block| volume.write_at(block * BLOCK_BYTES, pages))
    }

    /// Makes both copies of some blocks zeros.
    pub fn wipe(self, volume: &Volume, blocks: u64) -> Result<()> {
        self.runs(blocks).iter().try_for_each(|run| write_zeros(volume, run))
    }

    /// Makes both copies of one block good and equal.
    pub fn mend(self, volume: &Volume) -> Result<()> {
        let (mut best, mut second) = ([0; _], [0; _]);
        self.read(volume, &mut best)?;
        match self.read_second(volume, &mut second) {
            Ok(()) if second == best => Ok(()),
            _ => volume.write_at(self.0[1] * BLOCK_BYTES, &best),
        }
    }
}
