//! Who owns each block: the free runs, and the states that blocks pass through on their way back.
//!
//! ```text
//! free ──▶ loose ──▶ a file's ──▶ dying ──(commit, trim)──▶ free
//! free ◀──▶ spare ◀──▶ namespace ◀──▶ free
//! ```

use std::ops::Range;

use rustix::io::Errno;

use super::{Namespace, ScanOrder};
use crate::format::{BLOCK_BYTES, Ino, RecordKey, Topic, length, pack, run, split_key, unpack};
use crate::pages::DuplicatedBlock;
use crate::{FsError, Result};

/// How much free space is searched while the namespace is locked.
const TRIM_STEP_BLOCKS: u64 = 16_384;

fn size_key(count: u64, start: u64) -> RecordKey {
    RecordKey::named(Ino::NONE, Topic::FreeBySize, &pack(&[count, start]))
}

pub(super) fn decode_run(key: &[u8], value: &[u8]) -> Result<Range<u64>> {
    let ([start], [count]) = (unpack(split_key(key)?.2)?, unpack(value)?);
    run(start, count)
}

impl Namespace {
    /// The first `limit` runs in a state that start within `starts`.
    pub(super) fn runs(
        &self,
        state: Topic,
        starts: Range<u64>,
        order: ScanOrder,
        limit: usize,
    ) -> Result<Vec<Range<u64>>> {
        self.table.list(RecordKey::span(Ino::NONE, state, starts), order, limit, decode_run)
    }

    pub(super) fn mark(&mut self, state: Topic, blocks: &Range<u64>) {
        self.table.put(RecordKey::at(Ino::NONE, state, blocks.start), pack(&[length(blocks)]));
    }

    pub(super) fn unmark(&mut self, state: Topic, blocks: &Range<u64>) -> Result<()> {
        self.table.remove(RecordKey::at(Ino::NONE, state, blocks.start))
    }

    /// Takes up to `count` blocks for a file: at `hint` if that is free, else from the smallest run
    /// that has them all, else the largest run.
    pub(super) fn allocate(&mut self, count: u64, hint: u64) -> Result<Range<u64>> {
        let by_size = |keys: Range<RecordKey>, order| -> Result<Option<Range<u64>>> {
            let decode = |key: &[u8], _: &[u8]| {
                let [count, start] = unpack(split_key(key)?.2)?;
                run(start, count)
            };
            Ok(self.table.list(keys, order, 1, decode)?.pop())
        };
        let all = RecordKey::all(Ino::NONE, Topic::FreeBySize);
        let mut free = self.free_at(hint)?;
        if free.is_none() {
            free = by_size(size_key(count, 0)..all.end.clone(), ScanOrder::Rising)?;
        }
        if free.is_none() {
            free = by_size(all, ScanOrder::Falling)?;
        }
        let free = free.ok_or(Errno::NOSPC)?;
        let taken = free.start..free.end.min(free.start + count);
        self.carve(&free, &taken).map(|()| taken)
    }

    /// Finds two equal runs of up to `count` blocks, at opposite ends of the free space.
    pub(super) fn find_pair(&self, count: u64) -> Result<Option<(DuplicatedBlock, u64)>> {
        let end = |order| self.runs(Topic::Free, 0..u64::MAX, order, 1).map(|mut runs| runs.pop());
        let ends = end(ScanOrder::Rising)?.zip(end(ScanOrder::Falling)?);
        Ok(ends.and_then(|(low, high)| DuplicatedBlock::at_ends(&low, &high, count)))
    }

    /// Takes such runs for the namespace.
    pub(super) fn allocate_pair(&mut self, count: u64) -> Result<(DuplicatedBlock, u64)> {
        let (place, count) = self.find_pair(count)?.ok_or(Errno::NOSPC)?;
        place.runs(count).iter().try_for_each(|blocks| self.claim(Topic::Namespace, blocks))?;
        Ok((place, count))
    }

    /// Puts free blocks into another state.
    pub(super) fn claim(&mut self, state: Topic, blocks: &Range<u64>) -> Result<()> {
        let free = self.free_before(blocks.start + 1)?.filter(|free| free.end >= blocks.end);
        self.carve(&free.ok_or_else(|| FsError::nonsense("list of free blocks"))?, blocks)?;
        self.mark(state, blocks);
        Ok(())
    }

    /// The reverse of [`claim`](Self::claim).
    pub(super) fn free(&mut self, state: Topic, blocks: &Range<u64>) -> Result<()> {
        self.unmark(state, blocks).and_then(|()| self.release(blocks))
    }

    /// Makes blocks free that nothing on the volume refers to.
    pub(super) fn release(&mut self, blocks: &Range<u64>) -> Result<()> {
        let mut joined = blocks.clone();
        if let Some(before) = self.free_before(blocks.end)? {
            if before.end > blocks.start {
                return Err(FsError::nonsense("list of free blocks"));
            } else if before.end == blocks.start {
                self.unlist(&before)?;
                joined.start = before.start;
            }
        }
        if let Some(after) = self.free_at(blocks.end)? {
            self.unlist(&after)?;
            joined.end = after.end;
        }
        self.enlist(&joined);
        Ok(())
    }

    /// Trims what is written in the first stretch of free space within `blocks`, and gives that
    /// stretch.
    pub fn trim_free(&self, blocks: Range<u64>) -> Result<Option<Range<u64>>> {
        let free = match self.free_before(blocks.start + 1)?.filter(|it| it.end > blocks.start) {
            Some(free) => Some(blocks.start..free.end),
            None => self.runs(Topic::Free, blocks.clone(), ScanOrder::Rising, 1)?.pop(),
        };
        let Some(free) = free.filter(|free| free.start < blocks.end) else { return Ok(None) };
        let end = free.end.min(blocks.end).min(free.start + TRIM_STEP_BLOCKS);
        self.trim_written(free.start..end).map(|()| Some(free.start..end))
    }

    /// Unlike a plain trim, this changes nothing where nothing is written.
    pub(super) fn trim_written(&self, blocks: Range<u64>) -> Result<()> {
        let (mut at, end) = (blocks.start * BLOCK_BYTES, blocks.end * BLOCK_BYTES);
        while at < end {
            for extent in self.volume.extents(at, end - at, 64)? {
                if extent.written {
                    self.volume.zero(at, extent.length_bytes)?;
                }
                at += extent.length_bytes;
            }
        }
        Ok(())
    }

    /// The last free run that starts before `block`.
    pub(super) fn free_before(&self, block: u64) -> Result<Option<Range<u64>>> {
        Ok(self.runs(Topic::Free, 0..block, ScanOrder::Falling, 1)?.pop())
    }

    fn free_at(&self, block: u64) -> Result<Option<Range<u64>>> {
        let count = self.table.get(&RecordKey::at(Ino::NONE, Topic::Free, block))?;
        count.map(|count| run(block, unpack::<1>(&count)?[0])).transpose()
    }

    fn carve(&mut self, free: &Range<u64>, taken: &Range<u64>) -> Result<()> {
        self.unlist(free)?;
        self.enlist(&(free.start..taken.start));
        self.enlist(&(taken.end..free.end));
        Ok(())
    }

    fn enlist(&mut self, blocks: &Range<u64>) {
        if !blocks.is_empty() {
            self.mark(Topic::Free, blocks);
            self.table.put(size_key(length(blocks), blocks.start), Vec::new());
            self.totals.free_blocks += length(blocks);
        }
    }

    fn unlist(&mut self, blocks: &Range<u64>) -> Result<()> {
        self.totals.free_blocks = self.totals.free_blocks.saturating_sub(length(blocks));
        self.unmark(Topic::Free, blocks)?;
        self.table.remove(size_key(length(blocks), blocks.start))
    }
}
