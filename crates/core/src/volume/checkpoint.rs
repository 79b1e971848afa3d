//! Checkpoints: folding the frozen generation into the trees, a slice at a time.
//!
//! 1. The generation's commits become durable. From here on recovery replays them, and so needs
//!    none of the flakes that they replace.
//! 2. Flakes are copied home and new pages are written to their other places. The old root's
//!    pages, the journal and the slots that nuggets leave are untouched, so this can be repeated.
//! 3. After a sync the new root is written to both places in turn.
//! 4. Only then are the generation's journal, log and old slots given out again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;

use super::Volume;
use super::fold::{Fold, LeftSlot, Surroundings};
use super::room::Need;
use crate::format::commit::Head;
use crate::{ErrorKind, Result};

use crate::keys::Keycounts;
use crate::overlay::Generation;
use crate::range_lock::RangeGuard;
use crate::units::{FlakeSet, Nugget, RegionId};
use crate::view::View;

/// A journal that has been still for this many ticks is emptied. Sooner would wear flash under a
/// trickle of writes.
const IDLE_TICKS: u32 = 6;

/// A checkpoint in progress. Dropping it loses only its work.
pub(super) struct Checkpoint {
    /// The last commit of the frozen generation.
    head: Head,
    folds: Vec<Fold>,
}

impl Volume {
    /// Does one short slice of background work, and says whether more is waiting.
    ///
    /// # Errors
    /// If the store fails. Nothing is lost, and a later call tries again.
    pub fn step(&self) -> Result<bool> {
        if self.is_read_only() || self.counter_is_set_aside() {
            return Ok(false);
        }
        self.fold_some()?;
        Ok(self.state.lock().frozen.is_some())
    }

    /// Call this every few seconds. It commits writes that nobody flushed, and starts a checkpoint
    /// when there are trims to hand to the store or the volume is idle.
    ///
    /// # Errors
    /// As [`flush`](Self::flush).
    pub fn tick(&self) -> Result<()> {
        if self.is_read_only() {
            return Ok(());
        }
        self.commit()?;
        let mut state = self.state.lock();
        let still_ticks =
            if state.idle.0 == state.published { state.idle.1.saturating_add(1) } else { 0 };
        state.idle = (state.published, still_ticks);
        let due = !state.active.trims.is_empty()
            || (still_ticks >= IDLE_TICKS && !state.active.is_empty());
        if due && state.frozen.is_none() && !state.freezing {
            self.freeze(state);
        }
        Ok(())
    }

    /// Makes every earlier write durable and folds it into the tree.
    ///
    /// # Errors
    /// If the volume is read-only or the store fails.
    pub fn checkpoint(&self) -> Result<()> {
        let last = self.state.lock().active.number;
        loop {
            let mut state = self.state.lock();
            self.settled.wait_while(&mut state, |state| state.freezing);
            state.check_writable()?;
            if state.view.root.generation > last {
                return Ok(());
            } else if state.frozen.is_some() {
                drop(state);
                self.fold_some()?;
            } else if state.active.is_empty() {
                return Ok(());
            } else {
                self.freeze(state);
            }
        }
    }

    /// Empties the overlay and the log, and keeps them so. Most goes before writers are held up. The
    /// caller holds the admin lock.
    pub(super) fn quiesce(&self) -> Result<RangeGuard<'_>> {
        self.checkpoint()?;
        let writers = self.ranges.lock_all();
        self.checkpoint().map(|()| writers)
    }

    /// Takes the checkpoint of the frozen generation, if there is one, one slice further.
    pub(super) fn fold_some(&self) -> Result<()> {
        let mut running = self.checkpoint.lock();
        let outcome = self.advance(&mut running);
        // The background thread comes straight back, and must not starve a waiting writer.
        MutexGuard::unlock_fair(running);
        outcome
    }

    fn advance(&self, running: &mut Option<Checkpoint>) -> Result<()> {
        let (view, frozen) = {
            let state = self.state.lock();
            let Some(frozen) = state.frozen.clone() else { return Ok(()) };
            state.check_writable()?;
            (Arc::clone(&state.view), frozen)
        };
        // Taken out, so that after any failure the next call starts afresh.
        let Some(mut checkpoint) = running.take() else {
            *running = Some(self.begin(&view, &frozen)?);
            return Ok(());
        };
        let Some(fold) = checkpoint.folds.iter_mut().find(|fold| !fold.is_done()) else {
            return self.finish(&view, &frozen, checkpoint);
        };
        if let Err(error) = fold.advance(&view, &frozen, self) {
            if error.kind() == ErrorKind::NoSpace && self.free_space_early(&view, &frozen)? {
                return Ok(());
            }
            return self.excuse_from_write(
                view.root.region(fold.region()).map_or_else(Default::default, |root| root.store),
                error,
            );
        }
        let shares = checkpoint.folds.iter().map(|fold| fold.share_done(&frozen));
        self.state.lock().folded = shares.sum::<f32>() / checkpoint.folds.len() as f32;
        *running = Some(checkpoint);
        Ok(())
    }

    fn begin(&self, view: &View, frozen: &Generation) -> Result<Checkpoint> {
        if self.counter_is_set_aside() {
            return Err(crate::Error::invalid(
                "the volume's counter is set aside; detach or replace it first",
            ));
        }
        let mut log = self.log.lock();
        self.write_batches(&mut log, frozen.number)?;
        let head = log.end_of(frozen.number);
        drop(log);
        let folds =
            view.regions().map(|region| Ok(Fold::new(region, Keycounts::random(&*self.host)?)));
        Ok(Checkpoint { head, folds: folds.collect::<Result<_>>()? })
    }

    fn finish(&self, old: &View, frozen: &Generation, checkpoint: Checkpoint) -> Result<()> {
        let mut view = old.clone();

        view.root.generation = frozen.number + 1;
        view.root.head = checkpoint.head;
        let mut left_slots = Vec::new();
        for fold in checkpoint.folds {
            let id = fold.region();
            if old.region(id).is_some() {
                let region = view.root.region_mut(id);
                left_slots.extend(fold.finish(region, frozen).into_iter().map(|slot| (id, slot)));
            }
        }
        if let Some((sweep, progress)) = view.root.sweep.as_mut().zip(frozen.sweep.as_ref())
            && sweep.id == progress.id
        {
            sweep.cursor = progress.cursor;
        }
        self.write_root(&mut view)?;

        // Spare slots normally stay allocated, ready for the next move. Even if this fails, the old
        // view must go: it refers to what was discarded.
        let released = if frozen.trims.is_empty() {
            Ok(())
        } else {
            self.release(&view, std::mem::take(&mut left_slots))
        };
        let released = self.or_stop(released);
        self.restore_ballast(&view);
        let mut state = self.state.lock();
        (state.view, state.frozen) = (Arc::new(view), None);
        let allocated = left_slots.into_iter().filter(|(_, left)| left.is_allocated);
        state.room.grant(allocated.map(|(id, left)| Need::Slot(id, left.slot)));
        state.recount_free_slots();
        self.traffic.checkpoints.fetch_add(1, Relaxed);
        released
    }

    /// Hands slots that nuggets have left back to the store.
    fn release(&self, view: &View, slots: Vec<(RegionId, LeftSlot)>) -> Result<()> {
        for (id, LeftSlot { slot, .. }) in slots {
            let Some(region) = view.region(id) else { continue };
            region.discard(self.geometry.slot_start(slot), self.geometry.nugget_flakes() as u64)?;
        }
        // A discard that landed late would wipe the slot's next nugget.
        self.sync(view)
    }
}

impl Surroundings for Volume {
    fn may_give_up(&self) -> bool {
        self.repairs.load(Relaxed) > 0
    }

    fn note_lost(&self, region: RegionId, nugget: Nugget) {
        self.folded_losses.fetch_add(1, Relaxed);
        self.note_damage(region, nugget);
    }

    fn claimed_later(&self, region: RegionId, nugget: Nugget) -> FlakeSet {
        self.state
            .lock()
            .active
            .delta(region, nugget)
            .map_or(FlakeSet::EMPTY, |delta| delta.claimed)
    }
}
