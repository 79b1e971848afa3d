//! Blocks that are kept twice, too far apart for one bad block of the store to cost both.

use flexcrypt::{ErrorKind, Result, Volume};

use crate::fs::record::BLOCK_BYTES;

/// The blocks in the largest nugget.
pub const MIN_DISTANCE: u64 = 128;

pub type Page = [u8; BLOCK_BYTES as usize];

/// Where the two copies of some blocks start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Twin(pub [u64; 2]);

impl Twin {
    pub fn skip(self, blocks: u64) -> Self {
        Self(self.0.map(|block| block + blocks))
    }

    /// Reads one block, and mends the first copy if only the second is good.
    pub fn read(self, volume: &Volume, page: &mut Page) -> Result<()> {
        let [first, second] = self.0.map(|block| block * BLOCK_BYTES);
        let Err(error) = volume.read_at(first, page) else { return Ok(()) };
        volume.read_at(second, page)?;
        if error.kind() == ErrorKind::Damaged
            && !volume.is_read_only()
            && let Err(error) = volume.write_at(first, page)
        {
            tracing::warn!("cannot mend a copy of the namespace: {error}");
        }
        Ok(())
    }

    /// The first copy is written first, so it is never the older.
    pub fn write(self, volume: &Volume, pages: &[u8]) -> Result<()> {
        self.0.iter().try_for_each(|block| volume.write_at(block * BLOCK_BYTES, pages))
    }

    /// Makes both copies of some blocks zeros. Most free blocks were trimmed, and need no write.
    pub fn wipe(self, volume: &Volume, blocks: u64) -> Result<()> {
        let length_bytes = blocks * BLOCK_BYTES;
        self.0.iter().try_for_each(|block| {
            match volume.extents(block * BLOCK_BYTES, length_bytes, 1).as_deref() {
                Ok([all]) if !all.written && all.length_bytes >= length_bytes => Ok(()),
                _ => volume.zero(block * BLOCK_BYTES, length_bytes),
            }
        })
    }

    /// Makes both copies of one block good and equal.
    pub fn mend(self, volume: &Volume) -> Result<()> {
        let (mut best, mut second) = ([0; _], [0; _]);
        self.read(volume, &mut best)?;
        match volume.read_at(self.0[1] * BLOCK_BYTES, &mut second) {
            Ok(()) if second == best => Ok(()),
            _ => volume.write_at(self.0[1] * BLOCK_BYTES, &best),
        }
    }
}
