//! The writes that no checkpoint has folded into the tree yet. Nothing here does I/O.
//!
//! The content of a volume is its tree, under the frozen generation, under the active one. Writes
//! claim blocks of the active generation and are then published in it. When it is full it is frozen,
//! a checkpoint folds it into the tree while the next one takes writes, and then it is retired.

mod allocation;
mod batch;
mod claim;
mod dirty_tracker;
mod fold_plan;
mod generation;
mod lookup;
mod placement;
mod recent;

use std::collections::VecDeque;
use std::sync::Arc;

use self::allocation::Allocated;
pub(crate) use self::allocation::Need;
pub(crate) use self::batch::{Batch, CommitPlan, Update};
pub(crate) use self::claim::{Claim, ClaimError, LOG_RESERVE_BLOCKS, Piece};
pub(crate) use self::dirty_tracker::DirtyTracker;
pub(crate) use self::fold_plan::{NuggetPlan, kept_flakes};
pub(crate) use self::generation::{Delta, Generation, Placed};
pub(crate) use self::placement::PlacementRequest;
pub(crate) use self::recent::RecentChanges;
use crate::crypto::Keycounts;
use crate::format::{Geometry, Root, Sweep};
use crate::locks::Mutex;
use crate::units::{FlakeSet, RegionId, Slot};

/// A journal that has been still for this many ticks is emptied. Sooner would wear flash under a
/// trickle of writes.
const IDLE_TICKS: u32 = 6;

pub(crate) struct Journal {
    geometry: Geometry,
    active: Generation,
    frozen: Option<Arc<Generation>>,
    /// How far the checkpoint of `frozen` has come, from 0 to 1.
    folded: f32,
    /// For each region, the spare slots that neither generation has taken.
    free_slots: [Vec<Slot>; 2],
    allocated: Allocated,
    keycounts: Keycounts,
    /// The root's sweep, with its cursor as of now.
    sweep: Option<Sweep>,
    /// The changes that the next commit will hold.
    open_batch: Batch,
    /// Cuts that wait to be written to the log, oldest first.
    closed_batches: VecDeque<Batch>,
    /// How many transactions have become visible.
    published: u64,
    /// Transactions that hold blocks of the active generation and are not yet visible.
    in_flight: u32,
    /// The most log blocks that those can still need.
    promised_log_blocks: u32,
    /// A thread waits for `in_flight` to reach zero, so as to freeze the active generation.
    freezing: bool,
    /// `published` as the last tick saw it, and for how many ticks it has stood still.
    idle: (u64, u32),
    trackers: Vec<Arc<Mutex<DirtyTracker>>>,
    recent: Arc<RecentChanges>,
}

/// What brings a checkpoint nearer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum CheckpointStep {
    Done,
    Freeze,
    Fold,
}

impl Journal {
    pub fn new(
        (root, geometry): (&Root, Geometry),
        (frozen, active): (Option<Generation>, Generation),
        keycounts: Keycounts,
    ) -> Self {
        let end = geometry.end_nugget(root.span_bytes);
        let mut journal = Self {
            recent: Arc::new(RecentChanges::new(end, frozen.iter().chain([&active]))),
            geometry,
            active,
            frozen: frozen.map(Arc::new),
            folded: 0.0,
            free_slots: Default::default(),
            allocated: Allocated::default(),
            keycounts,
            sweep: root.sweep.clone(),
            open_batch: Batch::default(),
            closed_batches: VecDeque::new(),
            published: 0,
            in_flight: 0,
            promised_log_blocks: 0,
            freezing: false,
            idle: (0, 0),
            trackers: Vec::new(),
        };
        journal.recount_free_slots(root);
        journal
    }

    pub fn active(&self) -> &Generation {
        &self.active
    }

    pub fn frozen(&self) -> Option<&Arc<Generation>> {
        self.frozen.as_ref()
    }

    pub fn recent(&self) -> Arc<RecentChanges> {
        self.recent.clone()
    }

    pub fn published(&self) -> u64 {
        self.published
    }

    pub fn take_keycounts(&mut self, count: usize) -> Keycounts {
        self.keycounts.split_off(count)
    }

    pub fn restart_keycounts(&mut self, keycounts: Keycounts) {
        self.keycounts = keycounts;
    }

    pub fn sweep(&self) -> Option<&Sweep> {
        self.sweep.as_ref()
    }

    /// The next freeze ties the cursor to the generation that holds the sweep's work.
    pub fn set_sweep(&mut self, sweep: Option<Sweep>) {
        self.sweep = sweep;
    }

    pub fn add_tracker(&mut self, tracker: Arc<Mutex<DirtyTracker>>) {
        self.trackers.push(tracker);
    }

    pub fn remove_tracker(&mut self, tracker: &Arc<Mutex<DirtyTracker>>) {
        self.trackers.retain(|other| !Arc::ptr_eq(other, tracker));
    }

    /// The next step towards a tree that holds the generation `last`. Nobody is freezing.
    pub fn step_towards(&self, root: &Root, last: u64) -> CheckpointStep {
        match self.frozen {
            _ if root.generation > last => CheckpointStep::Done,
            Some(_) => CheckpointStep::Fold,
            None if self.active.is_empty() => CheckpointStep::Done,
            None => CheckpointStep::Freeze,
        }
    }

    /// Counts a tick, and says whether to freeze: there are trims for the store, or all is idle.
    pub fn tick(&mut self) -> bool {
        let still = if self.idle.0 == self.published { self.idle.1.saturating_add(1) } else { 0 };
        self.idle = (self.published, still);
        let due = !self.active.trims.is_empty() || (still >= IDLE_TICKS && !self.active.is_empty());
        due && self.frozen.is_none() && !self.freezing
    }

    /// No claim may be made from now until [`freeze`](Self::freeze). There is no frozen generation.
    pub fn begin_freeze(&mut self) {
        self.freezing = true;
    }

    pub fn is_freezing(&self) -> bool {
        self.freezing
    }

    pub fn has_claims(&self) -> bool {
        self.in_flight > 0
    }

    /// Ends the active generation, which has no claims.
    pub fn freeze(&mut self) {
        self.close_batch();
        self.active.sweep = self.sweep.clone();
        let next = Generation::new(self.active.number + 1);
        self.frozen = Some(Arc::new(std::mem::replace(&mut self.active, next)));
        (self.folded, self.freezing) = (0.0, false);
    }

    pub fn set_folded(&mut self, share: f32) {
        self.folded = share;
    }

    /// Forgets the frozen generation, which the trees of `root` hold.
    pub fn retire(&mut self, root: &Root) {
        self.frozen = None;
        self.recount_free_slots(root);
    }

    /// Takes note of new settings, under which a region may have been replaced or cut short.
    pub fn adopt(&mut self, root: &Root) {
        self.recount_free_slots(root);
        self.allocated.forget();
    }

    /// Sends later writes through the journal, since a repair has given nuggets other homes.
    pub fn forget_homes(&mut self, region: RegionId) {
        for delta in self.active.region_mut(region).deltas.values_mut() {
            delta.vacant = FlakeSet::EMPTY;
        }
    }

    fn recount_free_slots(&mut self, root: &Root) {
        self.free_slots = RegionId::ALL.map(|id| {
            let is_free = |slot: &&Slot| {
                self.generations().all(|generation| !generation.region(id).taken.contains(slot))
            };
            let spare = root.region(id).map_or(&[][..], |region| &region.spare);
            let mut free: Vec<Slot> = spare.iter().filter(is_free).copied().collect();
            // Taken from the end, lowest first, so that a stream stays sequential in the store.
            free.sort_unstable_by(|left, right| right.cmp(left));
            free
        });
    }
}

#[cfg(test)]
mod tests {
    use super::CheckpointStep::{Done, Fold, Freeze};
    use super::*;

    pub(super) fn empty_journal() -> Journal {
        let geometry = crate::Format::new(1 << 20, "x").geometry().unwrap();
        Journal::new((&Root::default(), geometry), (None, Generation::new(0)), Keycounts::ZERO)
    }

    #[test]
    fn a_checkpoint_freezes_only_what_is_not_empty_and_folds_what_is_frozen() {
        for (generation, log_blocks, is_frozen, expected) in
            [(0, 0, false, Done), (0, 1, false, Freeze), (0, 1, true, Fold), (1, 1, true, Done)]
        {
            let mut journal = empty_journal();
            journal.active.log_blocks = log_blocks;
            if is_frozen {
                journal.freeze();
            }
            assert_eq!(journal.step_towards(&Root { generation, ..Root::default() }, 0), expected);
        }
    }
}
