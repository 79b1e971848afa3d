//! Handing all free space back to the host: `fstrim`, and the clean-up after a crash.
//!
//! Data that was on its way at a crash lies in blocks that the namespace still calls free. No file
//! shows it, but it would take space in the store and in backups until it is overwritten.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;

use super::Filesystem;
use crate::Result;
use crate::format::{BLOCK_BYTES, length};

impl Filesystem {
    /// `FITRIM`. Gives how many of these bytes of the volume are free.
    pub fn trim(&self, offset: u64, count: u64) -> Result<u64> {
        if self.volume.is_read_only() {
            return Err(Errno::ROFS.into());
        } else if count < BLOCK_BYTES || offset >= self.volume.size_bytes() {
            return Err(Errno::INVAL.into());
        }
        self.reclaim()?;
        let blocks = offset.div_ceil(BLOCK_BYTES)..offset.saturating_add(count) / BLOCK_BYTES;
        Ok(self.trim_free(blocks, &|| self.alarm.goes_on())?.ok_or(Errno::NOTCONN)? * BLOCK_BYTES)
    }

    /// If the last mount crashed, trims all free space, for as long as `go_on` says so.
    pub(crate) fn clear_litter(&self, go_on: &dyn Fn() -> bool) -> Result<()> {
        if self.is_littered.load(Relaxed) && self.trim_free(0..u64::MAX, go_on)?.is_some() {
            // So that closing removes the mark, even if nothing else changes.
            self.change(|_| Ok(()))?;
            self.is_littered.store(false, Relaxed);
        }
        Ok(())
    }

    /// Gives how many of `blocks` are free, unless it was stopped.
    fn trim_free(&self, mut blocks: Range<u64>, go_on: &dyn Fn() -> bool) -> Result<Option<u64>> {
        let mut free_blocks = 0;
        while go_on() {
            let Some(free) = self.look(|store| store.trim_free(blocks.clone()))? else {
                return Ok(self.volume.discard_strays(go_on)?.then_some(free_blocks));
            };
            (blocks.start, free_blocks) = (free.end, free_blocks + length(&free));
        }
        Ok(None)
    }
}
