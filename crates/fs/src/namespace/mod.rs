//! The namespace and the free space, and how they reach the volume.
//!
//! After a power cut the volume holds a prefix of its writes. So order is all that a commit needs:
//! file data, then the tree's pages, then its header, and only then trims of what it let go of.
//! Nothing here flushes.

mod compaction;
mod dying;
mod extents;
mod folders;
mod inodes;
mod recovery;
mod space;
mod spares;
mod table;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use flexcrypt::Volume;
use parking_lot::Mutex;
use rustix::io::Errno;

use self::compaction::LastWeighing;
pub use self::recovery::check_size;
use self::spares::SpareBlocks;
use self::table::RecordTable;
pub use self::table::ScanOrder;
use crate::format::{BLOCK_BYTES, Feature, Ino, RecordKey, Topic, in_bytes, length, pack};
use crate::pages::{HeldBlocks, PageFile, PageRun};
use crate::{FsError, Result};

/// With a larger backlog of records, or of their bytes, the next operation commits first.
const MAX_BACKLOG: (u64, u64) = (16_384, 4 << 20);
/// So it does if committing may take more blocks than this, which bounds the spares.
const MAX_BACKLOG_BLOCKS: u64 = 16_384;
/// Blocks that any commit may need: redb's own pages, and the distance between copies.
const COMMIT_SLACK_BLOCKS: u64 = 256;

/// What `statfs` shows, in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceUsage {
    /// All that the volume has.
    pub blocks: u64,
    /// Those that hold neither files nor the namespace.
    pub free_blocks: u64,
    /// Those that files can have. The rest is kept so that deleting always works.
    pub available_blocks: u64,
    /// Files of all types.
    pub inodes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub blocks: u64,
    pub free_blocks: u64,
    pub dying_blocks: u64,
    pub inodes: u64,
    pub last_ino: u64,
}

pub struct Namespace {
    volume: Arc<Volume>,
    pages: Arc<Mutex<PageFile>>,
    pub table: RecordTable,
    pub held_blocks: Arc<HeldBlocks>,
    totals: Totals,
    spares: SpareBlocks,
    weighed: LastWeighing,
    /// The first blocks of the dying runs that the volume's last commit still needs.
    freshly_dying: BTreeSet<u64>,
    unsaved: Unsaved,
    /// Until something changes, nothing is written.
    is_touched: bool,
}

/// What has changed since the last commit, apart from the namespace's own housekeeping.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsaved {
    Nothing,
    /// Only times, which `fdatasync` may leave out.
    Times,
    More,
}

impl Namespace {
    /// Makes one change, all or nothing. If it lacks space, what deletions are about to free is
    /// gathered and it runs again.
    pub fn change<T>(
        &mut self,
        weight: Unsaved,
        mut change: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.prepare_change()?;
        let mut has_committed = false;
        loop {
            match self.atomically(&mut change) {
                Err(FsError::Refused(Errno::NOSPC))
                    if !has_committed || self.totals.dying_blocks > 0 =>
                {
                    self.commit()?;
                    self.shed_spares()?;
                    self.stock_spares()?;
                    has_committed = true;
                }
                outcome => return outcome.inspect(|_| self.unsaved = self.unsaved.max(weight)),
            }
        }
    }

    /// Sees to it that the backlog can take one more change, and can then be committed.
    fn prepare_change(&mut self) -> Result<()> {
        if self.volume.is_read_only() {
            return Err(Errno::ROFS.into());
        }
        self.table.reopen()?;
        if !std::mem::replace(&mut self.is_touched, true) {
            self.mark_in_use();
        }
        let (records, bytes) = self.table.backlog();
        if records > MAX_BACKLOG.0
            || bytes > MAX_BACKLOG.1
            || self.backlog_blocks() > MAX_BACKLOG_BLOCKS
        {
            self.commit()?;
        }
        self.stock_spares()?;
        if self.can_afford_more() { Ok(()) } else { self.commit() }
    }

    /// The mark must be durable before any data can reach the store. Without it a crash costs only
    /// space, so on a full host the change goes ahead.
    fn mark_in_use(&mut self) {
        self.table.put(RecordKey::of(Ino::NONE, Topic::InUse), Vec::new());
        self.table.settle(true);
        if let Err(error) = self.commit().and_then(|()| Ok(self.volume.flush()?)) {
            tracing::debug!("the filesystem is not marked as in use yet: {error}");
        }
    }

    /// Whether anything has been changed since it was opened.
    pub fn is_touched(&self) -> bool {
        self.is_touched
    }

    pub fn unsaved(&self) -> Unsaved {
        self.unsaved
    }

    /// Whether the filesystem as a whole has a record that holds nothing.
    pub fn has_mark(&self, mark: Topic) -> Result<bool> {
        Ok(self.table.get(&RecordKey::of(Ino::NONE, mark))?.is_some())
    }

    /// Keeps the releases that lack `feature` away, from the next commit on.
    pub fn require(&self, feature: Feature) {
        self.pages.lock().map.require(feature);
    }

    fn atomically<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let totals = self.totals;
        let outcome = change(self);
        self.table.settle(outcome.is_ok());
        if outcome.is_err() {
            self.totals = totals;
        }
        outcome
    }

    /// The space once files have given up `doomed_blocks` more.
    pub fn usage_after_freeing(&self, doomed_blocks: u64) -> SpaceUsage {
        let Totals { blocks, free_blocks, dying_blocks, inodes, .. } = self.totals;
        let added = (self.volume.size_bytes() / BLOCK_BYTES).saturating_sub(blocks);
        let free_blocks = free_blocks + dying_blocks + self.spares.blocks() + added + doomed_blocks;
        let available_blocks = free_blocks.saturating_sub(self.reserve_blocks());
        SpaceUsage { blocks: blocks + added, free_blocks, available_blocks, inodes }
    }

    pub fn is_host_full(&self) -> bool {
        self.spares.is_host_full()
    }

    #[cfg(test)]
    pub fn accounts(&self) -> (Totals, &SpareBlocks) {
        (self.totals, &self.spares)
    }

    /// Refuses to add anything that, with `blocks` of data, would eat into the reserve.
    pub fn require_room(&self, blocks: u64) -> Result<()> {
        let lacking =
            (self.reserve_blocks() + self.backlog_blocks()).saturating_sub(self.spares.blocks());
        if self.spares.is_host_full() || self.totals.free_blocks < blocks + lacking {
            return Err(Errno::NOSPC.into());
        }
        Ok(())
    }

    /// Blocks that only deleting may use, since a commit writes its pages to new places.
    fn reserve_blocks(&self) -> u64 {
        COMMIT_SLACK_BLOCKS + 128 + (2 * self.pages.lock().map.pages()).min(2048)
    }

    /// The most blocks that committing the backlog may take.
    fn backlog_blocks(&self) -> u64 {
        let (records, bytes) = self.table.backlog();
        2 * ((2 * records).min(self.pages.lock().map.pages()) + 3 * bytes / BLOCK_BYTES)
    }

    /// The blocks that a commit can count on.
    fn usable_blocks(&self) -> u64 {
        self.spares.blocks() + if self.spares.is_host_full() { 0 } else { self.totals.free_blocks }
    }

    fn can_afford_more(&self) -> bool {
        self.usable_blocks() >= COMMIT_SLACK_BLOCKS + 64 + self.backlog_blocks()
    }

    /// Takes in the space that the volume has grown by.
    fn follow_volume(&mut self) -> Result<()> {
        let added = self.totals.blocks..self.volume.size_bytes() / BLOCK_BYTES;
        if added.is_empty() {
            return Ok(());
        }
        self.atomically(|store| {
            store.totals.blocks = added.end;
            store.release(&added)
        })
    }

    /// Hands every change so far to the volume. What that frees starts the next backlog.
    pub fn commit(&mut self) -> Result<()> {
        self.held_blocks.write_all()?;
        self.table.reopen()?;
        self.follow_volume()?;
        if self.table.backlog().0 > 0 {
            // If the last commit's pages still wait, more must not pile up behind them. But a new
            // tree must not reach the volume empty, since that would end the formatting.
            if self.pages.lock().map.length_bytes() > 0 {
                self.publish()?;
            }
            self.commit_table()?;
        }
        self.publish()?;
        self.unsaved = Unsaved::Nothing;
        self.freshly_dying.clear();
        self.free_dying().map(drop)
    }

    fn commit_table(&mut self) -> Result<()> {
        let Totals { blocks, free_blocks, dying_blocks, inodes, last_ino } = self.totals;
        let totals = pack(&[blocks, free_blocks, dying_blocks, inodes, last_ino]);
        self.table.put(RecordKey::of(Ino::NONE, Topic::Totals), totals);
        self.table.commit()
    }

    /// Writes the pages that redb has left waiting.
    fn publish(&mut self) -> Result<()> {
        let pages = Arc::clone(&self.pages);
        let unplaced = pages.lock().unplaced();
        for (done, &page) in unplaced.iter().enumerate() {
            while pages.lock().map.find(page).is_none() {
                if pages.lock().map.is_full() {
                    let (place, _) = match self.take_spares(1)? {
                        Some(taken) => taken,
                        None => self.atomically(|store| store.allocate_pair(1))?,
                    };
                    pages.lock().map.add_sheet(place);
                }
                let mut gap = pages.lock().map.gap_around(page);
                // Whole windows must not use up the spares that the other pages need.
                let needed = COMMIT_SLACK_BLOCKS + 2 * (unplaced.len() - done) as u64;
                if !self.can_afford_more() || (1..needed).contains(&self.spares.blocks()) {
                    gap = page..page + 1;
                }
                let run = |(place, count)| PageRun {
                    first_page: page.min(gap.end - count),
                    pages: count,
                    place,
                };
                if let Some(zeros) = self.take_spares(length(&gap))? {
                    pages.lock().map.add_run(run(zeros));
                } else {
                    let taken = self.atomically(|store| store.allocate_pair(length(&gap)))?;
                    pages.lock().add_run(run(taken));
                }
            }
        }
        pages.lock().write_out()?;

        let cut = pages.lock().map.cut();
        pages.lock().map.save(&self.volume)?;
        for blocks in cut.iter().flat_map(|run| run.place.runs(run.pages)) {
            self.atomically(|store| store.free(Topic::Namespace, &blocks))?;
            self.give_back(blocks)?;
        }
        Ok(())
    }

    /// Hands blocks that have just become free back to the host, or to the reserve.
    fn give_back(&mut self, blocks: Range<u64>) -> Result<()> {
        let rest = self.recycle(blocks)?;
        self.trim(&rest);
        Ok(())
    }

    /// Nothing relies on free blocks being zeros, so a failure costs only the store's space.
    fn trim(&self, blocks: &Range<u64>) {
        let (offset, count) = in_bytes(blocks);
        if let Err(error) = self.volume.zero(offset, count) {
            tracing::debug!("freed blocks were not trimmed: {error}");
        }
    }
}
