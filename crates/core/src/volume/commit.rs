//! Making writes durable.
//!
//! A transaction joins the open batch only after its flakes were written, and batches reach the log
//! in order, each after the one before is durable. So a crash keeps a prefix of the transactions.

use std::sync::atomic::Ordering::Relaxed;

use super::freshness::Anchor;
use super::transaction::LOG_RESERVE_BLOCKS;
use super::{State, Stop, Volume};
use crate::format::commit::{self, Change, Head, Preface};
use crate::keys::{Digest, Keycounts, Purpose};
use crate::{Error, ErrorKind, Result};

/// A commit with more flakes syncs them first. One with fewer shares its sync with them, and
/// recovery reads them to see that they landed.
const ONE_SYNC_FLAKES: usize = 1024;

/// The changes of one commit.
#[derive(Default)]
pub(super) struct Batch {
    changes: Vec<u8>,
    flakes: usize,
    /// Set when the batch is closed: where it goes, and `State::published` at that moment.
    generation: u64,
    log_block: u32,
    published: u64,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

/// The durable end of the chain.
pub(super) struct Log {
    pub head: Head,
    /// The generation of `head`, and the last commit of the generation before.
    generation: (u64, Head),
    /// How many transactions are durable.
    pub durable: u64,
    pub anchor: Option<Anchor>,
    /// The mark of the root's settings that `head` names, unless the root holds that commit already.
    pub mark: Option<Digest>,
}

impl Log {
    pub fn new(head: Head, generation: u64) -> Self {
        Self { head, generation: (generation, head), durable: 0, anchor: None, mark: None }
    }

    pub fn advance(&mut self, generation: u64, head: Head, mark: Digest) {
        self.mark = Some(mark);
        if generation != self.generation.0 {
            self.generation = (generation, self.head);
        }
        self.head = head;
    }

    /// The last commit up to the end of a frozen generation that is wholly in the log.
    pub fn end_of(&self, generation: u64) -> Head {
        if self.generation.0 > generation { self.generation.1 } else { self.head }
    }
}

impl State {
    /// Makes a change visible, and part of the next commit.
    pub(super) fn record(&mut self, change: Change) {
        change.encode(&mut self.open_batch.changes);
        if let Change::Flakes { records, .. } = &change {
            self.open_batch.flakes += records.len();
        }
        if !self.watches.is_empty()
            && let Some(flakes) = change.flakes(&self.view.geometry)
        {
            self.watches.iter().for_each(|watch| watch.lock().mark(flakes.clone()));
        }
        self.active.apply(&self.view.geometry, change);
    }

    /// The log blocks that the active generation has used or may still need.
    pub(super) fn log_blocks_spoken_for(&self) -> u32 {
        self.active.log_blocks
            + commit::blocks_for(self.open_batch.changes.len())
            + self.promised_log_blocks
    }

    /// Takes a cut of the transactions so far, unless there are none since the last.
    pub(super) fn close_batch(&mut self) {
        if !self.open_batch.is_empty() {
            self.close_batch_anyway();
        }
    }

    fn close_batch_anyway(&mut self) {
        let batch = Batch {
            generation: self.active.number,
            log_block: self.active.log_blocks,
            published: self.published,
            ..std::mem::take(&mut self.open_batch)
        };
        self.active.log_blocks += commit::blocks_for(batch.changes.len());
        assert!(
            self.active.log_blocks <= self.view.geometry.journal().log_blocks,
            "room was promised"
        );
        self.closed_batches.push_back(batch);
    }
}

impl Volume {
    /// Makes durable every write that returned before this call, on any thread.
    ///
    /// # Errors
    /// If the store fails. After a failed sync the volume takes no more writes.
    pub fn flush(&self) -> Result<()> {
        self.traffic.flushes.fetch_add(1, Relaxed);
        self.commit()
    }

    pub(super) fn commit(&self) -> Result<()> {
        let wanted = self.state.lock().published;
        let mut log = self.log.lock();
        let mut state = self.state.lock();
        if matches!(state.stop, Some(Stop::OpenedReadOnly | Stop::Closed)) && log.durable >= wanted
        {
            return Ok(());
        }
        state.check_writable()?;
        // Flushes that waited together share the first one's commit.
        if log.durable < wanted {
            state.close_batch();
            let generation = state.active.number;
            drop(state);
            self.write_batches(&mut log, generation)?;
        } else {
            drop(state);
        }
        self.move_counter_if_due(&mut log)?;
        self.save_damage_note();
        drop(log);
        self.record_staleness()
    }

    /// Whether [`commit_anyway`](Self::commit_anyway) would start with a checkpoint.
    pub(super) fn log_is_short(&self) -> bool {
        let limit = self.geometry.journal().log_blocks;
        self.state.lock().log_blocks_spoken_for() + LOG_RESERVE_BLOCKS > limit
    }

    /// Checkpoints if the log is short, and says whether it has room now.
    fn make_log_room(&self) -> Result<bool> {
        if self.log_is_short()
            && let Err(error) = self.checkpoint()
        {
            self.state.lock().check_writable()?;
            let is_stuck = error.kind() == ErrorKind::NoSpace || error.is_local();
            return if is_stuck { Ok(false) } else { Err(error) };
        }
        Ok(true)
    }

    /// Makes a new commit, unless the journal cannot be emptied. The last of the log is then kept
    /// for the trims that can free it, however often the volume is opened.
    pub(super) fn commit_if_room(&self) -> Result<()> {
        if self.make_log_room()? { self.commit_anyway() } else { Ok(()) }
    }

    /// Makes a new commit even if nothing was written. The counter is not moved.
    pub(super) fn commit_anyway(&self) -> Result<()> {
        let limit = self.geometry.journal().log_blocks;
        // Otherwise this is what the reserve is for.
        self.make_log_room()?;
        let mut log = self.log.lock();
        let mut state = self.state.lock();
        state.check_writable()?;
        if state.log_blocks_spoken_for() > limit {
            return Err(Error::io("empty the journal", std::io::ErrorKind::StorageFull.into()));
        }
        state.close_batch_anyway();
        let generation = state.active.number;
        drop(state);
        self.write_batches(&mut log, generation)
    }

    /// Writes the closed batches of `generation` and earlier to the log.
    pub(super) fn write_batches(&self, log: &mut Log, generation: u64) -> Result<()> {
        loop {
            let next = self
                .state
                .lock()
                .closed_batches
                .pop_front_if(|batch| batch.generation <= generation);
            let Some(batch) = next else { return Ok(()) };
            if let Err(error) = self.write_batch(log, &batch) {
                // Nobody was told that it is durable, so the next try may overwrite what landed.
                self.state.lock().closed_batches.push_front(batch);
                return Err(error);
            }
        }
    }

    fn write_batch(&self, log: &mut Log, batch: &Batch) -> Result<()> {
        // A fresh start after each commit parts two clones of a running process.
        let keycounts = Keycounts::random(&*self.host)?;
        let view = {
            let mut state = self.state.lock();
            state.check_writable()?;
            state.keycounts = keycounts;
            state.view.clone()
        };
        let flakes_synced = batch.flakes > ONE_SYNC_FLAKES;
        if flakes_synced {
            self.sync(&view)?;
        }
        let preface = Preface {
            previous: log.head,
            generation: batch.generation,
            root: Head { digest: view.root.marks[0], ..view.root.stamp },
            flakes_synced,
            store_down: view.store_down(),
        };
        let sealed = view.sealer().seal(
            &*self.host,
            Purpose::Commit,
            &[&preface.encode(), &batch.changes],
        )?;
        let block = self.geometry.log_start(batch.generation) + u64::from(batch.log_block);
        let written = self.on_each_store(&view, |_, store| {
            store.count_integrity(0, sealed.len());
            store.write(block, &sealed)
        });
        // With two stores, a second try could leave a different commit in each.
        if view.stores().count() > 1 { self.or_stop(written) } else { written }?;
        self.sync(&view)?;
        let head = Head { version: log.head.version + 1, digest: view.key.commit_digest(&sealed) };
        log.advance(batch.generation, head, preface.root.digest);
        log.durable = batch.published;
        Ok(())
    }
}
