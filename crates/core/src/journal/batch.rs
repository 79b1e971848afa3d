//! Batches: the changes of one commit each, from the first write until they are in the log.
//!
//! A transaction joins the open batch only after its flakes were written, and batches reach the log
//! in order, each after the one before is durable. So a crash keeps a prefix of the transactions.

use super::Journal;
use crate::format::{Change, Geometry, Head, Preface, commit};
use crate::units::{StoreBlock, StoreId};

/// A commit with more flakes syncs them first. One with fewer shares its sync with them, and
/// recovery reads them to see that they landed.
const ONE_SYNC_FLAKES: usize = 1024;

/// The changes of one commit.
#[derive(Default)]
pub(crate) struct Batch {
    changes: Vec<u8>,
    flakes: usize,
    /// Set when the batch is closed: where it goes, and the count of transactions at that moment.
    generation: u64,
    log_block: u32,
    published: u64,
}

/// The changes of one transaction, encoded beforehand so that the journal is locked for less time.
#[derive(Default)]
pub(crate) struct Update {
    changes: Vec<Change>,
    encoded: Vec<u8>,
}

impl Update {
    pub fn of(changes: impl IntoIterator<Item = Change>) -> Self {
        let changes = Vec::from_iter(changes);
        let mut encoded = Vec::with_capacity(64);
        changes.iter().for_each(|change| change.encode(&mut encoded));
        Self { changes, encoded }
    }
}

/// How a batch becomes a commit.
pub(crate) struct CommitPlan {
    /// If this says that the flakes are synced, they must be before the commit is written.
    pub preface: Preface,
    /// Where the commit starts.
    pub block: StoreBlock,
}

impl Batch {
    pub fn changes(&self) -> &[u8] {
        &self.changes
    }

    /// How many transactions are durable once this is.
    pub fn published(&self) -> u64 {
        self.published
    }

    /// `root` is the present root's version with its mark.
    pub fn plan(
        &self,
        geometry: &Geometry,
        (previous, root): (Head, Head),
        store_down: Option<StoreId>,
    ) -> CommitPlan {
        let (generation, flakes_synced) = (self.generation, self.flakes > ONE_SYNC_FLAKES);
        CommitPlan {
            preface: Preface { previous, generation, root, flakes_synced, store_down },
            block: geometry.log_start(generation) + u64::from(self.log_block),
        }
    }
}

impl Journal {
    /// Makes changes visible, and part of the next commit.
    pub(super) fn record(&mut self, Update { changes, encoded }: Update) {
        self.open_batch.changes.extend_from_slice(&encoded);
        for change in changes {
            if let Change::Flakes { records, .. } = &change {
                self.open_batch.flakes += records.len();
            }
            if !self.trackers.is_empty()
                && let Some(flakes) = change.flakes(&self.geometry)
            {
                self.trackers.iter().for_each(|tracker| tracker.lock().mark(flakes.clone()));
            }
            self.recent.note(&change, self.active.number);
            self.active.apply(&self.geometry, change);
        }
    }

    /// The log blocks that the active generation has used or may still need.
    pub(super) fn log_blocks_spoken_for(&self) -> u32 {
        self.active.log_blocks
            + commit::blocks_for(self.open_batch.changes.len())
            + self.promised_log_blocks
    }

    /// Takes a cut of the transactions so far, unless there are none since the last.
    pub fn close_batch(&mut self) {
        if !self.open_batch.changes.is_empty() {
            self.close_batch_anyway();
        }
    }

    pub fn close_batch_anyway(&mut self) {
        let batch = Batch {
            generation: self.active.number,
            log_block: self.active.log_blocks,
            published: self.published,
            ..std::mem::take(&mut self.open_batch)
        };
        self.active.log_blocks += commit::blocks_for(batch.changes.len());
        assert!(self.active.log_blocks <= self.geometry.journal().log_blocks, "room was promised");
        self.closed_batches.push_back(batch);
    }

    /// Whether the active generation's log has fewer free blocks than `wanted`.
    pub fn log_lacks(&self, wanted: u32) -> bool {
        self.log_blocks_spoken_for() + wanted > self.geometry.journal().log_blocks
    }

    /// Takes the oldest closed batch, if it is of `generation` or earlier.
    pub fn take_batch(&mut self, generation: u64) -> Option<Batch> {
        self.closed_batches.pop_front_if(|batch| batch.generation <= generation)
    }

    /// Takes back a batch that could not be written.
    pub fn return_batch(&mut self, batch: Batch) {
        self.closed_batches.push_front(batch);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_lies_in_its_generations_half_and_a_large_one_syncs_first() {
        let geometry = crate::Format::new(1 << 20, "x").geometry().unwrap();
        for (generation, log_block, flakes, block, syncs_first) in
            [(0, 0, 0, 288, false), (1, 3, 1024, 355, false), (2, 5, 1025, 293, true)]
        {
            let batch = Batch { generation, log_block, flakes, ..Batch::default() };
            let plan = batch.plan(&geometry, Default::default(), None);
            assert_eq!((plan.block.0, plan.preface.flakes_synced), (block, syncs_first));
        }
    }
}
