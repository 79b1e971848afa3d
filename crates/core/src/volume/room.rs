//! Space on the host. A checkpoint is the only way to free any, so it must not need any itself.
//!
//! A write therefore allocates, before it is accepted, every block that its checkpoint will write:
//! both places of its pages, the slot that its nugget moves to, and the homes of journalled flakes.
//! Some hosts cannot promise that (copy on write, NBD), and a sparse copy of a store has lost it. A
//! checkpoint that runs out of space there frees what it can ahead of time, and starts again.

use rustc_hash::FxHashSet;

use super::Volume;
use crate::Result;
use crate::format::layout::{BALLAST_BLOCKS, Geometry};
use crate::format::page::{PageId, TOP_LEVEL};
use crate::overlay::Generation;
use crate::placement::Request;
use crate::range_set::RangeSet;
use crate::region::Region;
use crate::units::{FlakeSet, Nugget, RegionId, Slot};
use crate::view::View;

/// Past this, what is allocated is forgotten, and asked for again.
const MAX_REMEMBERED: usize = 1 << 16;
const BALLAST_LENGTH: u64 = BALLAST_BLOCKS.end - BALLAST_BLOCKS.start;

/// Blocks that a later checkpoint may write.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Need {
    /// Every place of a page, each so many blocks long.
    Page(RegionId, PageId, usize),
    Slot(RegionId, Slot),
}

impl Need {
    pub fn region(self) -> RegionId {
        let (Self::Page(region, ..) | Self::Slot(region, _)) = self;
        region
    }

    pub fn reserve(self, region: Region<'_>) -> Result<()> {
        let geometry = region.geometry();
        match self {
            Self::Slot(_, slot) => {
                region.reserve(geometry.slot_start(slot), geometry.nugget_flakes() as u64)
            }
            Self::Page(_, id, blocks) if id.level == 0 => [false, true]
                .into_iter()
                .try_for_each(|at| region.reserve(geometry.page_start(id, at, 0), blocks as u64)),
            // The two places of a branch lie side by side.
            Self::Page(_, id, _) => (0..id.copies())
                .try_for_each(|copy| region.reserve(geometry.page_start(id, false, copy), 2)),
        }
    }
}

/// What is known of the stores' allocation.
#[derive(Default)]
pub(super) struct Room {
    allocated: FxHashSet<Need>,
    /// While the ballast is out: the frozen generation and the count of transactions when space
    /// was last freed for a checkpoint.
    freed_at: Option<(u64, u64)>,
}

impl Room {
    /// Adds the pages above a request that may not be allocated. `is_long` says whether its records
    /// have extra bytes.
    pub fn add_pages(
        &self,
        geometry: &Geometry,
        Request { region, nugget, entry, .. }: &Request,
        is_long: bool,
        needs: &mut Vec<Need>,
    ) {
        // A page in its second place has been in both.
        if entry.place && (entry.long || !is_long) {
            return;
        }
        let blocks = if is_long || entry.long { geometry.long_leaf_blocks() } else { 1 };
        let page = |level| {
            Need::Page(*region, PageId::above(*nugget, level), if level == 0 { blocks } else { 1 })
        };
        if !self.has(page(0)) {
            // The leaf comes last, so that it vouches for the branches.
            needs.extend((0..=TOP_LEVEL).rev().map(page).filter(|&need| !self.has(need)));
        }
    }

    pub fn has(&self, need: Need) -> bool {
        self.allocated.contains(&need)
    }

    pub fn grant(&mut self, needs: impl IntoIterator<Item = Need>) {
        if self.allocated.len() > MAX_REMEMBERED {
            self.forget();
        }
        self.allocated.extend(needs);
    }

    /// A slot that holds a nugget has its unwritten blocks handed back.
    pub fn take_slot(&mut self, region: RegionId, slot: Slot) {
        self.allocated.remove(&Need::Slot(region, slot));
    }

    pub fn forget(&mut self) {
        self.allocated.clear();
    }
}

impl Volume {
    /// Frees space for a checkpoint that ran out of it, and says whether there was any to free. The
    /// caller holds the checkpoint lock, and starts the checkpoint afresh.
    pub(super) fn free_space_early(&self, view: &View, frozen: &Generation) -> Result<bool> {
        let mut log = self.log.lock();
        let mut state = self.state.lock();
        let now = Some((frozen.number, state.published));
        if state.room.freed_at == now {
            return Ok(false);
        }
        state.close_batch();
        let (later_trims, generation) = (state.active.trims.clone(), state.active.number);
        drop(state);
        // Once the trims are durable, recovery needs nothing that they cover.
        self.write_batches(&mut log, generation)?;
        drop(log);

        for region in view.regions() {
            discard_trimmed_in_tree(region, &frozen.trims)?;
            discard_trimmed_in_tree(region, &later_trims)?;
            discard_trimmed_in_frozen(region, frozen, &later_trims)?;
            region.store.discard(BALLAST_BLOCKS.start, BALLAST_LENGTH);
        }
        // A discard that landed late would wipe what the checkpoint copies there.
        self.sync(view)?;
        self.state.lock().room.freed_at = now;
        Ok(true)
    }

    /// Takes the ballast back after a checkpoint, if it is out and the host has room.
    pub(super) fn restore_ballast(&self, view: &View) {
        let is_back = || {
            view.stores()
                .all(|(_, store)| store.reserve(BALLAST_BLOCKS.start, BALLAST_LENGTH).is_ok())
        };
        if self.state.lock().room.freed_at.is_some() && is_back() {
            self.state.lock().room.freed_at = None;
        }
    }
}

/// No write goes straight to a block that the tree calls written, so these hold nothing newer.
fn discard_trimmed_in_tree(region: Region<'_>, trims: &RangeSet) -> Result<()> {
    let geometry = region.geometry();
    let mut nuggets = 0..geometry.nugget_count(region.view.root.span_bytes);
    while let Some(nugget) = region.next_trimmed(trims, nuggets.clone())? {
        let entry = region.entry(nugget)?;
        let trimmed = entry.written & geometry.flakes_in(nugget, trims);
        discard_runs(region, entry.home(geometry, nugget), trimmed)?;
        nuggets.start = nugget.0 + 1;
    }
    Ok(())
}

/// The flakes that `frozen` wrote straight to a slot.
fn discard_trimmed_in_frozen(
    region: Region<'_>,
    frozen: &Generation,
    trims: &RangeSet,
) -> Result<()> {
    let geometry = region.geometry();
    for (&nugget, delta) in &frozen.region(region.id).deltas {
        let trimmed = delta.present() & geometry.flakes_in(nugget, trims);
        if !trimmed.is_empty() {
            let home = home_after(geometry, frozen, (region.id, nugget), &region.entry(nugget)?);
            discard_runs(region, home, trimmed)?;
        }
    }
    Ok(())
}

/// Where a nugget lies once `generation` is folded into the tree that has `entry`.
pub(super) fn home_after(
    geometry: &Geometry,
    generation: &Generation,
    (region, nugget): (RegionId, Nugget),
    entry: &crate::format::page::Entry,
) -> Slot {
    let moved_to = generation.delta(region, nugget).and_then(|delta| delta.moved_to);
    moved_to.unwrap_or_else(|| entry.home(geometry, nugget))
}

fn discard_runs(region: Region<'_>, slot: Slot, flakes: FlakeSet) -> Result<()> {
    let start = region.geometry().slot_start(slot);
    flakes.runs().try_for_each(|run| region.discard(start + run.start, run.len() as u64))
}
