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
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::fold::{Fold, FoldContext, LeftSlot};
use super::range_lock::RangeGuard;
use super::tree_lock::TreeGuard;
use super::{Base, CommitLog, DamageNotes, Failover, RollbackGuard, RootWriter, early_discard};
use crate::crypto::Keycounts;
use crate::format::{Head, RegionRoot};
use crate::journal::{CheckpointStep, Generation, Need};
use crate::locks::Mutex;
use crate::store::{Region, View};
use crate::units::{FlakeRanges, FlakeSet, Nugget, RegionId};
use crate::{Error, ErrorKind, Result};

/// A checkpoint in progress. Dropping it loses only its work.
struct Checkpoint {
    /// The last commit of the frozen generation.
    head: Head,
    folds: Vec<Fold>,
}

/// The owner of the checkpoint in progress.
pub(crate) struct Checkpointer {
    base: Arc<Base>,
    failover: Arc<Failover>,
    notes: Arc<DamageNotes>,
    log: Arc<CommitLog>,
    rollback: Arc<RollbackGuard>,
    roots: Arc<RootWriter>,
    state: CheckpointState,
}

#[derive(Default)]
struct CheckpointState {
    /// Taken out for each slice, so that after any failure the next starts afresh.
    running: Mutex<Option<Checkpoint>>,
    /// While the ballast is out: the frozen generation and the count of transactions when space was
    /// last freed early.
    freed_at: Mutex<Option<(u64, u64)>>,
    /// How many repairs are running. Only then may unreadable blocks be given up.
    repairs: AtomicU32,
    losses: AtomicU64,
}

impl Checkpointer {
    pub fn new(
        base: Arc<Base>,
        failover: Arc<Failover>,
        notes: Arc<DamageNotes>,
        log: Arc<CommitLog>,
        rollback: Arc<RollbackGuard>,
        roots: Arc<RootWriter>,
    ) -> Self {
        Self { base, failover, notes, log, rollback, roots, state: CheckpointState::default() }
    }

    /// Does one slice, and says whether more is waiting.
    pub fn step(&self) -> Result<bool> {
        if self.base.gate.is_shut() || self.rollback.is_set_aside() {
            return Ok(false);
        }
        self.fold_some()?;
        Ok(self.base.current.lock().journal.frozen().is_some())
    }

    /// Starts a checkpoint if there are trims to hand to the store, or the volume is idle.
    pub fn tick(&self) {
        let mut current = self.base.current.lock();
        if current.journal.tick() {
            self.base.current.freeze(current, &*self.base.host);
        }
    }

    /// Makes every earlier write durable and folds it into the tree.
    pub fn run(&self) -> Result<()> {
        let last = self.base.current.lock().journal.active().number;
        loop {
            let current = self.base.current.lock_settled();
            self.base.gate.check()?;
            match current.journal.step_towards(&current.view().root, last) {
                CheckpointStep::Done => return Ok(()),
                CheckpointStep::Freeze => self.base.current.freeze(current, &*self.base.host),
                CheckpointStep::Fold => {
                    drop(current);
                    self.fold_some()?;
                }
            }
        }
    }

    /// Empties the overlay and the log, and keeps them so. Most goes before writers are held up. The
    /// caller holds the admin lock.
    pub fn quiesce(&self) -> Result<RangeGuard<'_>> {
        self.run()?;
        let writers = self.base.ranges.lock_all();
        self.run().map(|()| writers)
    }

    /// Lets checkpoints give up on unreadable blocks for as long as `repair` runs.
    pub fn during_repair<T>(&self, repair: impl FnOnce() -> T) -> T {
        self.state.repairs.fetch_add(1, Relaxed);
        let outcome = repair();
        self.state.repairs.fetch_sub(1, Relaxed);
        outcome
    }

    /// How often a checkpoint has recorded flakes as lost.
    pub fn losses(&self) -> u64 {
        self.state.losses.load(Relaxed)
    }

    /// Drops what was built on a region's tree, which the caller is about to change.
    pub fn restart(&self, _: &TreeGuard<'_>, region: RegionId) {
        *self.state.running.lock() = None;
        self.base.current.lock().journal.forget_homes(region);
    }

    /// Writes a tree without `flakes` for a region that is not in use yet, and gives its new root.
    pub fn cut(&self, region: Region<'_>, flakes: FlakeRanges) -> Result<RegionRoot> {
        let (mut fold, mut trims) =
            (Fold::new(region, self.fresh_keycounts()?), Generation::new(0));
        trims.trims = flakes;
        while !fold.is_done() {
            fold.advance(region.view, &trims, self)?;
        }
        let mut root = region.root.clone();
        fold.finish(&mut root, &trims);
        Ok(root)
    }

    /// Takes the checkpoint of the frozen generation, if there is one, one slice further.
    pub(super) fn fold_some(&self) -> Result<()> {
        let tree = self.base.tree.lock();
        let outcome = self.advance(&tree);
        // The background thread comes straight back, and must not starve a waiting writer.
        tree.unlock_fair();
        outcome
    }

    fn advance(&self, tree: &TreeGuard<'_>) -> Result<()> {
        let (view, frozen) = {
            let current = self.base.current.lock();
            let Some(frozen) = current.journal.frozen().cloned() else { return Ok(()) };
            (Arc::clone(current.view()), frozen)
        };
        self.base.gate.check()?;
        let running = self.state.running.lock().take();
        let Some(mut checkpoint) = running else {
            let begun = self.begin(&view, &frozen)?;
            *self.state.running.lock() = Some(begun);
            return Ok(());
        };
        let Some(fold) = checkpoint.folds.iter_mut().find(|fold| !fold.is_done()) else {
            return self.finish(tree, &view, &frozen, checkpoint);
        };
        if let Err(error) = fold.advance(&view, &frozen, self) {
            if error.kind() == ErrorKind::NoSpace && self.free_space_early(&view, &frozen)? {
                return Ok(());
            }
            let store = view.root.region(fold.region()).map(|root| root.store);
            return self.failover.fail_over_for_write(store.unwrap_or_default(), error);
        }
        let shares = checkpoint.folds.iter().map(|fold| fold.share_done(&frozen));
        let share = shares.sum::<f32>() / checkpoint.folds.len() as f32;
        self.base.current.lock().journal.set_folded(share);
        *self.state.running.lock() = Some(checkpoint);
        Ok(())
    }

    fn begin(&self, view: &View, frozen: &Generation) -> Result<Checkpoint> {
        if self.rollback.is_set_aside() {
            return Err(Error::invalid(
                "the volume's counter is set aside; detach or replace it first",
            ));
        }
        let mut log = self.log.lock();
        log.write_batches(frozen.number)?;
        let head = log.end_of(frozen.number);
        drop(log);
        let folds = view.regions().map(|region| Ok(Fold::new(region, self.fresh_keycounts()?)));
        Ok(Checkpoint { head, folds: folds.collect::<Result<_>>()? })
    }

    fn finish(
        &self,
        tree: &TreeGuard<'_>,
        old: &View,
        frozen: &Generation,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        let mut view = old.clone();
        view.root.generation = frozen.number + 1;
        view.root.head = checkpoint.head;
        let (mut left_slots, mut is_folded) = (Vec::new(), [false; 2]);
        for fold in checkpoint.folds {
            let id = fold.region();
            if old.region(id).is_some() {
                is_folded[id.index()] = true;
                let region = view.root.region_mut(id);
                left_slots.extend(fold.finish(region, frozen).into_iter().map(|slot| (id, slot)));
            }
        }
        let unfolded = RegionId::ALL.into_iter().filter(|id| !is_folded[id.index()]);
        for region in unfolded.filter_map(|id| old.root.region(id)) {
            view.root.mark_stale(region.store);
            view.root
                .missed
                .iter_mut()
                .for_each(|missed| missed.add(frozen.changed(&old.geometry)));
        }
        if let Some((sweep, progress)) = view.root.sweep.as_mut().zip(frozen.sweep.as_ref())
            && sweep.id == progress.id
        {
            sweep.cursor = progress.cursor;
        }
        let view = self.roots.write(tree, view)?;

        // Spare slots normally stay allocated, ready for the next move. Even if this fails, the old
        // view must go: it refers to what was discarded.
        let released = if frozen.trims.is_empty() {
            Ok(())
        } else {
            self.release(view.view(), std::mem::take(&mut left_slots))
        };
        let released = self.base.gate.or_stop(released);
        let is_ballast_out = self.state.freed_at.lock().is_some();
        if is_ballast_out && early_discard::restore_ballast(view.view()) {
            *self.state.freed_at.lock() = None;
        }

        let allocated = left_slots.into_iter().filter(|(_, left)| left.is_allocated);
        self.base.current.replace_view(view, |journal, root| {
            journal.grant(allocated.map(|(id, left)| Need::Slot(id, left.slot)));
            journal.retire(root);
        });
        self.base.requests.count_checkpoint();
        released
    }

    /// Hands slots that nuggets have left back to the store.
    fn release(&self, view: &View, slots: Vec<(RegionId, LeftSlot)>) -> Result<()> {
        for (id, LeftSlot { slot, .. }) in slots {
            let Some(region) = view.region(id) else { continue };
            region.discard(view.geometry.slot_start(slot), view.geometry.nugget_flakes() as u64)?;
        }
        // A discard that landed late would wipe the slot's next nugget.
        self.failover.sync(view)
    }

    /// Frees space for a checkpoint that ran out of it, and says whether there was any to free.
    fn free_space_early(&self, view: &View, frozen: &Generation) -> Result<bool> {
        let now = Some((frozen.number, self.base.current.published()));
        if *self.state.freed_at.lock() == now {
            return Ok(false);
        }
        // Once the trims are durable, recovery needs nothing that they cover.
        let later_trims = self.log.lock().commit(|journal| journal.active().trims.clone())?;
        view.regions()
            .try_for_each(|region| early_discard::discard(region, frozen, &later_trims))?;
        // A discard that landed late would wipe what the checkpoint copies there.
        self.failover.sync(view)?;
        *self.state.freed_at.lock() = now;
        Ok(true)
    }
}

impl FoldContext for Checkpointer {
    fn may_give_up(&self) -> bool {
        self.state.repairs.load(Relaxed) > 0
    }

    fn fresh_keycounts(&self) -> Result<Keycounts> {
        Keycounts::random(&*self.base.host)
    }

    fn note_lost(&self, region: RegionId, nugget: Nugget) {
        self.state.losses.fetch_add(1, Relaxed);
        self.notes.record(region, nugget);
    }

    fn claimed_later(&self, region: RegionId, nugget: Nugget) -> FlakeSet {
        let current = self.base.current.lock();
        let delta = current.journal.active().delta(region, nugget);
        delta.map_or(FlakeSet::EMPTY, |delta| delta.claimed)
    }
}
