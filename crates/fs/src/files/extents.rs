//! Walking and freeing a file's blocks, a batch at a time.

use std::ops::Range;

use super::Filesystem;
use crate::Result;
use crate::format::{FileExtent, Ino};

/// The most extents that one change touches, so that it fits the reserve.
pub(super) const BATCH: usize = 32;

impl Filesystem {
    /// Passes on the outcome of filling loose blocks, and gives them up if it is a failure.
    pub(super) fn or_abandon<T>(&self, loose: &[FileExtent], outcome: Result<T>) -> Result<T> {
        if outcome.is_err() && !loose.is_empty() {
            // Failing that, the next mount frees them.
            let _ = self.change(|store| loose.iter().try_for_each(|it| store.abandon(it)));
        }
        outcome
    }

    /// Makes a hole of `blocks`, a batch at a time. The caller holds the file's lock.
    pub(super) fn unmap(&self, ino: Ino, mut blocks: Range<u64>) -> Result<()> {
        while !blocks.is_empty() {
            blocks.start = self.change(|store| store.unmap_some(ino, &blocks, BATCH))?;
        }
        Ok(())
    }

    /// Calls `visit`, without the namespace's lock, on the parts of `blocks` that are no hole.
    pub(super) fn each_extent(
        &self,
        ino: Ino,
        mut blocks: Range<u64>,
        mut visit: impl FnMut(FileExtent) -> Result<()>,
    ) -> Result<()> {
        loop {
            let extents = self.look(|store| store.extents(ino, &blocks, BATCH))?;
            extents.iter().try_for_each(|extent| visit(extent.clip(&blocks)))?;
            match extents.last() {
                Some(last) if extents.len() >= BATCH => blocks.start = last.blocks.end,
                _ => return Ok(()),
            }
        }
    }
}
