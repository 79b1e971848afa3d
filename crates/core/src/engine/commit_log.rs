//! Writing commits to the log of every store, each only after the one before is durable.

use std::sync::Arc;

use super::{Base, Failover};
use crate::crypto::{Digest, Keycounts, Purpose};
use crate::format::Head;
use crate::journal::{Batch, CommitPlan, Journal};
use crate::locks::{Mutex, MutexGuard, Rank};
use crate::{Error, Result};

/// The durable end of the chain of commits.
pub(crate) struct LogEnd {
    head: Head,
    /// The generation of `head`, and the last commit of the generation before.
    generation: (u64, Head),
    /// How many transactions are durable.
    durable: u64,
    /// The mark of the root's settings that `head` names, unless the root holds that commit already.
    mark: Option<Digest>,
}

impl LogEnd {
    pub fn new(head: Head, generation: u64) -> Self {
        Self { head, generation: (generation, head), durable: 0, mark: None }
    }

    pub fn advance(&mut self, generation: u64, head: Head, mark: Digest) {
        self.mark = Some(mark);
        if generation != self.generation.0 {
            self.generation = (generation, self.head);
        }
        self.head = head;
    }

    pub fn head(&self) -> Head {
        self.head
    }
}

/// The owner of the log.
pub(crate) struct CommitLog {
    base: Arc<Base>,
    failover: Arc<Failover>,
    end: Mutex<LogEnd>,
}

impl CommitLog {
    pub fn new(base: Arc<Base>, failover: Arc<Failover>, end: LogEnd) -> Self {
        Self { end: base.locks.mutex(Rank::Log, end), base, failover }
    }

    pub fn lock(&self) -> LogGuard<'_> {
        LogGuard { base: &self.base, failover: &self.failover, end: self.end.lock() }
    }

    /// The newest durable commit.
    pub fn head(&self) -> Head {
        self.lock().head()
    }
}

/// While this lives, nobody else writes a commit.
pub(crate) struct LogGuard<'a> {
    base: &'a Base,
    failover: &'a Failover,
    end: MutexGuard<'a, LogEnd>,
}

impl LogGuard<'_> {
    pub fn head(&self) -> Head {
        self.end.head
    }

    pub fn mark(&self) -> Option<Digest> {
        self.end.mark
    }

    /// The last commit up to the end of a frozen generation that is wholly in the log.
    pub fn end_of(&self, generation: u64) -> Head {
        if self.end.generation.0 > generation { self.end.generation.1 } else { self.end.head }
    }

    /// Whether the first `transactions` are durable.
    pub fn holds(&self, transactions: u64) -> bool {
        self.end.durable >= transactions
    }

    /// Stops waiting to make anything durable, in a volume that is being erased.
    pub fn give_up(&mut self) {
        self.end.durable = self.base.current.published();
    }

    /// Commits all that is published, and gives what `look` saw of the journal at the cut.
    pub(super) fn commit<T>(&mut self, look: impl FnOnce(&Journal) -> T) -> Result<T> {
        let mut current = self.base.current.lock();
        current.journal.close_batch();
        let (seen, generation) = (look(&current.journal), current.journal.active().number);
        drop(current);
        self.write_batches(generation).map(|()| seen)
    }

    /// Makes a new commit even if nothing was written.
    pub(super) fn commit_anyway(&mut self) -> Result<()> {
        self.base.gate.check()?;
        let mut current = self.base.current.lock();
        if current.journal.log_lacks(0) {
            return Err(Error::io("empty the journal", std::io::ErrorKind::StorageFull.into()));
        }
        current.journal.close_batch_anyway();
        let generation = current.journal.active().number;
        drop(current);
        self.write_batches(generation)
    }

    /// Writes the closed batches of `generation` and earlier.
    pub(super) fn write_batches(&mut self, generation: u64) -> Result<()> {
        loop {
            let next = self.base.current.lock().journal.take_batch(generation);
            let Some(batch) = next else { return Ok(()) };
            if let Err(error) = self.write_batch(&batch) {
                // Nobody was told that it is durable, so the next try may overwrite what landed.
                self.base.current.lock().journal.return_batch(batch);
                return Err(error);
            }
        }
    }

    fn write_batch(&mut self, batch: &Batch) -> Result<()> {
        let Base { host, gate, current, geometry, .. } = self.base;
        // A fresh start after each commit parts two clones of a running process.
        let keycounts = Keycounts::random(&**host)?;
        gate.check()?;
        let view = {
            let mut current = current.lock();
            current.journal.restart_keycounts(keycounts);
            Arc::clone(current.view())
        };
        let heads = (self.end.head, Head { digest: view.root.marks[0], ..view.root.stamp });
        let CommitPlan { mut preface, block } = batch.plan(geometry, heads, view.store_down());
        if preface.flakes_synced {
            self.failover.sync(&view)?;
            preface.store_down = view.store_down();
        }
        let sealed =
            view.sealer().seal(&**host, Purpose::Commit, &[&preface.encode(), batch.changes()])?;
        let written = self.failover.on_each_store(&view, |_, store| {
            store.count_integrity(0, sealed.len());
            store.write(block, &sealed)
        });
        // With two stores, a second try could leave a different commit in each.
        if view.stores().count() > 1 { gate.or_stop(written) } else { written }?;
        self.failover.sync(&view)?;
        let head =
            Head { version: self.end.head.version + 1, digest: view.key.commit_digest(&sealed) };
        self.end.advance(preface.generation, head, preface.root.digest);
        self.end.durable = batch.published();
        Ok(())
    }
}
