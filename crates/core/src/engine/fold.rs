//! Folding a frozen generation into one region: flakes go home, and records into leaves.
//!
//! Ciphertext is copied as it is, since a flake is bound to its place in the volume and not in the
//! store. The records of a damaged leaf become lost, and never zeros. A block that will not read
//! fails the checkpoint, which is tried again later; only during a repair does it become lost.
//!
//! Journalled flakes go home last and in the journal's order, which turns a read for each into a few
//! long ones.

use std::ops::Range;

use super::gaps::unless_unreadable;
use crate::crypto::Keycounts;
use crate::format::{Entry, Geometry, Leaf, Record, RegionRoot, Usage};
use crate::journal::{Delta, Generation, NuggetPlan, kept_flakes};
use crate::store::{Region, View};
use crate::tree::TreeWriter;
use crate::units::{Block, FlakeSet, Nugget, RegionId, Slot, byte_range};
use crate::{Error, FLAKE_BYTES, Result};

/// A slice ends after so many nuggets, so that a writer who helps is not held up for long. A large
/// journal gets longer ones, which keep more of a disk's queue filled.
fn slice_nuggets(geometry: &Geometry) -> usize {
    (geometry.journal().data_blocks as usize / 32).clamp(16, 64)
}

/// It also ends after copying this many flakes for each of those.
const SLICE_FLAKES_PER_NUGGET: usize = 2;

/// What a fold asks of the volume around it.
pub(super) trait FoldContext {
    /// Whether blocks that will not read may be recorded as lost.
    fn may_give_up(&self) -> bool;

    /// Nonces for a fold that starts again.
    fn fresh_keycounts(&self) -> Result<Keycounts>;

    /// Hears that flakes of a nugget are being recorded as lost.
    fn note_lost(&self, region: RegionId, nugget: Nugget);

    /// The flakes that later writes have claimed, whose homes must stay allocated.
    fn claimed_later(&self, region: RegionId, nugget: Nugget) -> FlakeSet;
}

/// What one slice of a fold works on.
#[derive(Clone, Copy)]
struct Slice<'a> {
    region: Region<'a>,
    frozen: &'a Generation,
    context: &'a dyn FoldContext,
}

/// A slot that a nugget has left.
pub(super) struct LeftSlot {
    pub slot: Slot,
    /// Every block of it was written, and so is allocated.
    pub is_allocated: bool,
}

pub(super) struct Fold {
    region: RegionId,
    /// The first nugget that is not folded.
    next: Nugget,
    /// Runs that are still in the journal: where they are, where they go, and their length.
    journalled: Vec<(Block, Block, usize)>,
    /// Set once every nugget is folded. The runs are then in falling order.
    is_draining: bool,
    /// Deltas folded, and journalled flakes copied home.
    work_done: usize,
    tree: TreeWriter,
    /// Set at the end.
    top: Option<Entry>,
    /// The region as it will be, for its counts.
    counts: RegionRoot,
    left_slots: Vec<LeftSlot>,
    buffer: Vec<u8>,
}

impl Fold {
    pub fn new(region: Region<'_>, keycounts: Keycounts) -> Self {
        Self {
            region: region.id,
            next: Nugget(0),
            journalled: Vec::new(),
            is_draining: false,
            work_done: 0,
            tree: TreeWriter::new(region, keycounts),
            top: None,
            counts: region.root.clone(),
            left_slots: Vec::new(),
            buffer: Vec::new(),
        }
    }

    pub fn region(&self) -> RegionId {
        self.region
    }

    pub fn is_done(&self) -> bool {
        self.top.is_some()
    }

    pub fn share_done(&self, frozen: &Generation) -> f32 {
        let overlay = frozen.region(self.region);
        let work = overlay.deltas.len() + overlay.journal_blocks() as usize;
        if self.is_done() { 1.0 } else { self.work_done as f32 / (work + 1) as f32 }
    }

    /// Folds the next few nuggets.
    pub fn advance(
        &mut self,
        view: &View,
        frozen: &Generation,
        context: &dyn FoldContext,
    ) -> Result<()> {
        let Some(region) = view.region(self.region) else {
            self.top = Some(Entry::default());
            return Ok(());
        };
        let slice = Slice { region, frozen, context };
        if !self.is_draining {
            self.fold_nuggets(slice)?;
        }
        if self.is_draining {
            match self.drain_journal(region) {
                // A repair has begun since the leaves were sealed, and they must record the loss.
                Err(error) if error.is_unreadable() && context.may_give_up() => {
                    *self = Self::new(region, context.fresh_keycounts()?);
                    return Ok(());
                }
                outcome => outcome?,
            }
        }
        // The top page comes last, since it vouches for all the rest.
        if self.is_draining && self.journalled.is_empty() {
            self.tree.finish(region).map(|top| self.top = Some(top))
        } else {
            self.tree.write_out(region)
        }
    }

    fn fold_nuggets(&mut self, slice: Slice<'_>) -> Result<()> {
        let Slice { region, frozen, context } = slice;
        let (geometry, limit) = (region.geometry(), slice_nuggets(region.geometry()));
        slice.prefetch_leaves(self.next, limit);
        let journal = geometry.journal_start(0)
            ..geometry.journal_start(0) + geometry.journal_blocks() as usize;
        let (mut plans, mut flakes) = (Vec::new(), 0);
        while plans.len() < limit && flakes < limit * SLICE_FLAKES_PER_NUGGET {
            let Some(nugget) = self.next_nugget(region, frozen)? else {
                self.is_draining = true;
                self.journalled.sort_unstable_by(|left, right| right.cmp(left));
                break;
            };
            let mut plan = self.plan(slice, nugget)?;
            if !context.may_give_up() {
                let home = geometry.slot_start(plan.home);
                let later = plan.copies.extract_if(.., |(_, from)| journal.contains(from));
                self.journalled
                    .extend(later.map(|(run, from)| (from, home + run.start, run.len())));
            }
            flakes += plan.copied_flakes();
            plans.push(plan);
            self.next = nugget + 1;
        }
        slice.discard_freed(&plans)?;
        self.copy_home(slice, &mut plans)?;
        for NuggetPlan { nugget, home, written, leaf, .. } in plans {
            let usage = self.counts.usage_of(nugget);
            count(usage, &leaf, 1);
            let more_leaves = self.tree.put(region, nugget, (home, written), leaf)?;
            usage.leaves = usage.leaves.saturating_add_signed(more_leaves);
        }
        Ok(())
    }

    /// Copies the next few journalled runs home.
    fn drain_journal(&mut self, region: Region<'_>) -> Result<()> {
        let (mut runs, mut flakes) = (Vec::new(), 0);
        while flakes < slice_nuggets(region.geometry()) * SLICE_FLAKES_PER_NUGGET
            && let Some((from, to, count)) = self.journalled.pop()
        {
            runs.push((from, to, flakes * FLAKE_BYTES..(flakes + count) * FLAKE_BYTES));
            flakes += count;
        }
        self.buffer.resize(self.buffer.len().max(flakes * FLAKE_BYTES), 0);
        let mut rest = &mut self.buffer[..];
        let reads = runs.iter().map(|(from, _, bytes)| {
            (*from, rest.split_off_mut(..bytes.len()).expect("the buffer holds all runs"))
        });
        if flakes > 0 && region.read_many(reads).is_err() {
            for (from, _, bytes) in &runs {
                region.read_patiently(*from, &mut self.buffer[bytes.clone()])?;
            }
        }
        self.work_done += flakes;
        region.write_many(runs.into_iter().map(|(_, to, bytes)| (to, &self.buffer[bytes])))
    }

    /// Puts the outcome into the region's next root, and gives the slots that nuggets left.
    pub fn finish(self, root: &mut RegionRoot, frozen: &Generation) -> Vec<LeftSlot> {
        root.top = self.top.expect("only a fold that is done is finished");
        (root.usage, root.snapshot_usage) = (self.counts.usage, self.counts.snapshot_usage);
        root.spare.retain(|slot| !frozen.region(self.region).taken.contains(slot));
        root.spare.extend(self.left_slots.iter().map(|left| left.slot));
        self.left_slots
    }

    fn next_nugget(&self, region: Region<'_>, frozen: &Generation) -> Result<Option<Nugget>> {
        let changed = frozen.region(self.region).deltas.range(self.next..).next().map(|it| *it.0);
        let end = changed.unwrap_or(region.view.all_nuggets().end);
        Ok(region.next_trimmed(&frozen.trims, self.next..end)?.or(changed))
    }

    fn plan(&mut self, slice: Slice<'_>, nugget: Nugget) -> Result<NuggetPlan> {
        let Slice { region, frozen, .. } = slice;
        let (geometry, no_delta) = (region.geometry(), Delta::default());
        let delta = frozen.delta(self.region, nugget).inspect(|_| self.work_done += 1);
        let (delta, trimmed) = (delta.unwrap_or(&no_delta), frozen.trimmed(geometry, nugget));
        let old = region.entry(nugget)?;
        let leaf = self.kept_records(slice, nugget, &old, kept_flakes(&old, delta, trimmed))?;
        if delta.moved_to.is_some() {
            let is_allocated = old.written == geometry.all_flakes();
            self.left_slots.push(LeftSlot { slot: old.home(geometry, nugget), is_allocated });
        }
        Ok(NuggetPlan::new(geometry, (nugget, &old, leaf), delta, trimmed))
    }

    /// A leaf with the old records of `kept` alone. All the old ones leave the usage count.
    fn kept_records(
        &mut self,
        slice: Slice<'_>,
        nugget: Nugget,
        old: &Entry,
        kept: FlakeSet,
    ) -> Result<Leaf<Vec<u8>>> {
        let (region, geometry) = (slice.region, slice.region.geometry());
        let needed = !old.written.is_empty() && (!kept.is_empty() || old.sole_crypt.is_none());
        let old_leaf = match needed.then(|| region.leaf(nugget, old)) {
            None => None,
            // It would only have corrected the usage count.
            Some(leaf) if kept.is_empty() => unless_unreadable(leaf)?,
            Some(Err(error)) => slice.give_up(nugget, error).map(|()| None)?,
            Some(Ok(leaf)) => leaf,
        };
        if old_leaf.is_none() && !kept.is_empty() {
            slice.context.note_lost(region.id, nugget);
        }
        let usage = self.counts.usage_of(nugget);
        match (old.sole_crypt, &old_leaf) {
            (Some(crypt), _) => {
                usage.add(crypt, -(old.written.len() as i64), -i64::from(old.tagless))
            }
            (None, Some(leaf)) => count(usage, leaf, -1),
            (None, None) => {}
        }
        let (mut leaf, changed, record) = match old_leaf {
            Some(leaf) => (Leaf(leaf.0.to_vec()), old.written - kept, Record::Unwritten),
            None => (Leaf::blank(), kept, Record::Lost),
        };
        changed.iter().for_each(|index| leaf.set(geometry, index, &record));
        Ok(leaf)
    }

    fn copy_home(&mut self, slice: Slice<'_>, plans: &mut [NuggetPlan]) -> Result<()> {
        let (region, geometry) = (slice.region, slice.region.geometry());
        let flakes: usize = plans.iter().map(NuggetPlan::copied_flakes).sum();
        self.buffer.resize(self.buffer.len().max(flakes * FLAKE_BYTES), 0);
        let mut rest = &mut self.buffer[..];
        let reads = plans.iter().flat_map(|plan| &plan.copies).map(|(run, from)| {
            let part = rest.split_off_mut(..run.len() * FLAKE_BYTES);
            (*from, part.expect("the buffer holds all runs"))
        });
        if region.read_many(reads).is_err() {
            let mut chunks = self.buffer.chunks_mut(FLAKE_BYTES);
            for NuggetPlan { nugget, copies, leaf, .. } in &mut *plans {
                let singly = copies
                    .iter()
                    .flat_map(|(run, from)| run.clone().zip((0..).map(|at| *from + at)));
                for ((index, from), flake) in singly.zip(&mut chunks) {
                    if let Err(error) = region.read_patiently(from, flake) {
                        slice.give_up(*nugget, error)?;
                        leaf.set(geometry, index, &Record::Lost);
                    }
                }
            }
        }
        let mut rest = &self.buffer[..];
        let runs =
            plans.iter().flat_map(|plan| plan.copies.iter().map(|(run, _)| (plan.home, run)));
        region.write_many(runs.map(|(home, run)| {
            let data =
                rest.split_off(..run.len() * FLAKE_BYTES).expect("the buffer holds all runs");
            (geometry.slot_start(home) + run.start, data)
        }))
    }
}

impl Slice<'_> {
    /// Gives the error back, unless the block that it concerns may be recorded as lost.
    fn give_up(self, nugget: Nugget, error: Error) -> Result<()> {
        if !(error.is_unreadable() && self.context.may_give_up()) {
            return Err(error);
        }
        let Range { start, end } = byte_range(self.region.geometry().flakes_of(nugget));
        tracing::warn!(
            "giving up on unreadable data in the {} bytes at offset {start}",
            end - start
        );
        self.context.note_lost(self.region.id, nugget);
        Ok(())
    }

    /// Loads the leaves that the next `limit` changed nuggets keep records of.
    fn prefetch_leaves(self, next: Nugget, limit: usize) {
        let Self { region, frozen, .. } = self;
        let deltas = frozen.region(region.id).deltas.range(next..).take(limit);
        let kept = deltas.filter_map(|(&nugget, delta)| {
            let old = region.entry(nugget).ok()?;
            (!(old.written - delta.present()).is_empty()).then_some((nugget, old))
        });
        region.prefetch_leaves(kept.collect());
    }

    fn discard_freed(self, plans: &[NuggetPlan]) -> Result<()> {
        let Self { region, context, .. } = self;
        let mut spans: Vec<(Block, usize)> = Vec::new();
        for plan in plans.iter().filter(|plan| !plan.freed.is_empty()) {
            for run in (plan.freed - context.claimed_later(region.id, plan.nugget)).runs() {
                let start = region.geometry().slot_start(plan.home) + run.start;
                match spans.last_mut() {
                    Some((earlier, blocks)) if *earlier + *blocks == start => *blocks += run.len(),
                    _ => spans.push((start, run.len())),
                }
            }
        }
        spans.into_iter().try_for_each(|(start, blocks)| region.discard(start, blocks as u64))
    }
}

fn count<B: AsRef<[u8]>>(usage: &mut Usage, leaf: &Leaf<B>, sign: i64) {
    // Neighbours nearly always share a crypt, so the table is touched once per run.
    let mut kinds = leaf.kinds().peekable();
    while let Some(kind) = kinds.next() {
        let more = std::iter::from_fn(|| kinds.next_if_eq(&kind)).count();
        usage.add_kind(kind, sign * (1 + more as i64));
    }
}
