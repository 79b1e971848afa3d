//! Rollback protection: keeping a trusted counter on the newest durable commit.
//!
//! The order is commit, counter, answer. So the counter names a commit that the store has, and a
//! crash never looks like a rollback. At most one swap has an unknown outcome, and each root keeps
//! the values that the counter may still hold from before its cut. A volume is fresh if the counter
//! names one of those, the cut itself or a replayed commit: then it descends from what the counter
//! saw. Opening for writing moves the counter to a new commit, from which no other branch descends.
//!
//! Anyone may read a counter, so it holds only a hash of the commit's digest, which is secret. A root
//! that is forged under a revoked key therefore cannot name what the counter holds.

use std::sync::Arc;

use super::attached_counter::overtaken;
use super::commit_log::LogGuard;
use super::{AttachedCounter, Base};
use crate::format::Root;
use crate::locks::{Mutex, Rank};
use crate::{CounterPolicy, Result};

/// The owner of the counter. It moves only under the log's lock, so always to the newest commit.
pub(crate) struct RollbackGuard {
    base: Arc<Base>,
    counter: Mutex<Option<AttachedCounter>>,
}

impl RollbackGuard {
    pub fn new(base: Arc<Base>, counter: Option<AttachedCounter>) -> Self {
        Self { counter: base.locks.mutex(Rank::Rollback, counter), base }
    }

    pub fn has_counter(&self) -> bool {
        self.counter.lock().is_some()
    }

    /// Then nobody knows which commit the counter names, so no checkpoint may forget any.
    pub fn is_set_aside(&self) -> bool {
        let counter = self.counter.lock();
        counter.is_none() && self.base.view().root.counter.is_some()
    }

    /// The commit that the counter names.
    pub fn version(&self) -> Option<u64> {
        self.counter.lock().as_ref().and_then(AttachedCounter::version)
    }

    /// Called with every flush, once its commit is durable.
    pub fn advance_if_due(&self, log: &LogGuard<'_>) -> Result<()> {
        let is_due = self.counter.lock().as_ref().is_some_and(AttachedCounter::counts_every_flush);
        if is_due { self.advance(log) } else { Ok(()) }
    }

    /// If another copy has moved the counter, this one takes no more writes.
    pub fn advance(&self, log: &LogGuard<'_>) -> Result<()> {
        if self.counter.lock().as_mut().map_or(Ok(true), |counter| counter.advance(log.head()))? {
            return Ok(());
        }
        self.base.gate.or_stop(Err(overtaken()))
    }

    /// Like [`advance`](Self::advance), from wherever `policy` admits that the counter is.
    pub fn seize(&self, log: &LogGuard<'_>, policy: CounterPolicy, address: &str) -> Result<()> {
        let Some(counter) = &mut *self.counter.lock() else { return Ok(()) };
        counter.seize(log.head(), |now| now.admit(policy, address))
    }

    /// Records in `root` what the counter may hold and the log will no longer show.
    pub fn remember_in(&self, _: &LogGuard<'_>, root: &mut Root) {
        // With the counter set aside for this open, the cut stays, and so does this list.
        let Some(counter) = &*self.counter.lock() else { return };
        // A later one must be found in the log, or cutting the log short would go unnoticed.
        let cut = root.head.version;
        root.counter_heads = counter.possible_heads().filter(|head| head.version <= cut).collect();
    }

    /// Fails if `new` holds a value that this volume did not leave there.
    pub fn require_free(&self, new: &AttachedCounter, address: &str, force: bool) -> Result<()> {
        new.require_free(self.counter.lock().as_ref(), address, force)
    }

    /// Has `new` vouch for the newest commit and take over, and gives the counter that it replaces.
    pub fn hand_over(
        &self,
        log: &LogGuard<'_>,
        mut new: AttachedCounter,
        claim: (&str, bool),
    ) -> Result<Option<AttachedCounter>> {
        let mut counter = self.counter.lock();
        new.succeed(counter.as_ref(), log.head(), claim)?;
        Ok(counter.replace(new))
    }

    /// Puts `new` in the counter's place as it is, and gives the one that was there.
    pub fn replace(
        &self,
        _: &LogGuard<'_>,
        new: Option<AttachedCounter>,
    ) -> Option<AttachedCounter> {
        std::mem::replace(&mut self.counter.lock(), new)
    }
}
