//! Blocks of written zeros, from which the namespace takes its new pages.
//!
//! On a full host the volume takes overwrites and trims, but no write to an unwritten block, and a
//! deletion frees nothing until it is committed. So the reserve, and what the backlog may need, are
//! written ahead of time. While the host refuses that, nothing may be added to the filesystem.
//!
//! The namespace lists spares as loose, so a reader that knows nothing of them frees them.

use std::collections::BTreeMap;
use std::ops::Range;

use flexcrypt::ErrorKind;

use super::Namespace;
use crate::format::{Topic, in_bytes, length};
use crate::pages::{DuplicatedBlock, write_zeros};
use crate::{FsError, Result};

/// The longest run of spares.
const RUN_BLOCKS: u64 = 64;

#[derive(Default)]
pub struct SpareBlocks {
    /// The end of each run, by its start.
    runs: BTreeMap<u64, u64>,
    blocks: u64,
    is_host_full: bool,
    is_namespace_written: bool,
}

impl SpareBlocks {
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// Whether the host refused the last spares that were asked for.
    pub fn is_host_full(&self) -> bool {
        self.is_host_full
    }

    pub fn runs(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.runs.iter().map(|(&start, &end)| start..end)
    }

    fn add(&mut self, run: &Range<u64>) {
        if !run.is_empty() {
            self.runs.insert(run.start, run.end);
            self.blocks += length(run);
        }
    }

    fn remove(&mut self, run: &Range<u64>) {
        if self.runs.remove(&run.start).is_some() {
            self.blocks -= length(run);
        }
    }
}

impl Namespace {
    /// Writes the spares that are lacking, as far as the host and the volume have room.
    pub(super) fn stock_spares(&mut self) -> Result<()> {
        let outcome = self.write_spares();
        self.spares.is_host_full =
            matches!(&outcome, Err(FsError::Volume(error)) if error.kind() == ErrorKind::NoSpace);
        if self.spares.is_host_full { Ok(()) } else { outcome }
    }

    fn write_spares(&mut self) -> Result<()> {
        if !self.spares.is_namespace_written {
            // Unused pages may be holes: the format allows it, and an import makes them so.
            for (offset, count) in self.namespace_blocks().iter().map(in_bytes) {
                match self.volume.allocate(offset, count) {
                    Err(error) if error.kind() == ErrorKind::Damaged => {}
                    outcome => outcome?,
                }
            }
            self.spares.is_namespace_written = true;
        }
        while self.spares.blocks < self.reserve_blocks() + self.backlog_blocks() {
            let Some((place, count)) = self.find_pair(RUN_BLOCKS)? else { break };
            for blocks in place.runs(count) {
                write_zeros(&self.volume, &blocks)?;
                self.atomically(|store| store.claim(Topic::Loose, &blocks))?;
                self.spares.add(&blocks);
            }
        }
        Ok(())
    }

    /// Takes two equal runs of up to `count` blocks for the namespace.
    pub(super) fn take_spares(&mut self, count: u64) -> Result<Option<(DuplicatedBlock, u64)>> {
        let Some((low, high)) = self.spares.runs().next().zip(self.spares.runs().next_back())
        else {
            return Ok(None);
        };
        // The copies are further apart than a run is long, so these are two runs.
        let Some((place, count)) = DuplicatedBlock::at_ends(&low, &high, count) else {
            return Ok(None);
        };
        let rests = [low.start + count..low.end, high.start..high.end - count];
        self.atomically(|store| {
            store.unmark(Topic::Loose, &low)?;
            store.unmark(Topic::Loose, &high)?;
            for rest in rests.iter().filter(|rest| !rest.is_empty()) {
                store.mark(Topic::Loose, rest);
            }
            place.runs(count).iter().for_each(|blocks| store.mark(Topic::Namespace, blocks));
            Ok(())
        })?;
        [low, high].iter().for_each(|run| self.spares.remove(run));
        rests.iter().for_each(|rest| self.spares.add(rest));
        Ok(Some((place, count)))
    }

    /// On a full host, refills the reserve from the start of some free blocks that are still
    /// written, since space that went back to the host may be gone for good. Gives the rest.
    pub(super) fn recycle(&mut self, mut blocks: Range<u64>) -> Result<Range<u64>> {
        while self.spares.is_host_full
            && self.spares.blocks < self.reserve_blocks()
            && !blocks.is_empty()
        {
            let run = blocks.start..blocks.end.min(blocks.start + RUN_BLOCKS);
            if write_zeros(&self.volume, &run).is_err() {
                break;
            }
            self.atomically(|store| store.claim(Topic::Loose, &run))?;
            self.spares.add(&run);
            blocks.start = run.end;
        }
        Ok(blocks)
    }

    /// Frees the spares that only a large backlog needed.
    pub fn shed_spares(&mut self) -> Result<()> {
        let kept = self.reserve_blocks() + self.backlog_blocks();
        let mut runs: Vec<_> = self.spares.runs().collect();
        // From the middle, so that those which stay are far apart.
        while self.spares.blocks > kept + 2 * RUN_BLOCKS {
            let run = runs.remove(runs.len() / 2);
            self.atomically(|store| store.free(Topic::Loose, &run))?;
            self.spares.remove(&run);
            self.trim(&run);
        }
        Ok(())
    }

    /// While opening: takes back free blocks that were loose, if they are whole spares.
    pub(super) fn adopt_spares(&mut self, blocks: &Range<u64>) -> Result<bool> {
        let is_spare = length(blocks) <= RUN_BLOCKS && self.holds_zeros(blocks);
        if is_spare {
            self.claim(Topic::Loose, blocks)?;
            self.spares.add(blocks);
        }
        Ok(is_spare)
    }

    /// Writes damaged spares afresh.
    pub(super) fn mend_spares(&self) -> Result<()> {
        let mut damaged = self.spares.runs().filter(|run| !self.holds_zeros(run));
        Ok(damaged.try_for_each(|run| write_zeros(&self.volume, &run))?)
    }

    fn holds_zeros(&self, blocks: &Range<u64>) -> bool {
        let (offset, count) = in_bytes(blocks);
        let (extents, mut bytes) = (self.volume.extents(offset, count, 1), vec![0; count as usize]);
        matches!(extents.as_deref(), Ok([all]) if all.written && all.length_bytes >= count)
            && self.volume.read_at(offset, &mut bytes).is_ok()
            && bytes.iter().all(|&byte| byte == 0)
    }
}
