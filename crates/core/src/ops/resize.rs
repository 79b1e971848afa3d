//! Growing and shrinking, while the volume serves I/O.
//!
//! Either takes effect with one new root. Growing only appends blocks. After shrinking, the regions
//! still *span* the old size, since nuggets that stay may have moved to slots in the tail. Compacting
//! trades those for the slots of nuggets that went, with ordinary moves, and then cuts the tail off.
//! Every state on the way is a valid volume, and background work finishes what a crash interrupts.

use super::{key_slots, mirror, revert, snapshot};
use crate::Result;
use crate::crypto::Keycounts;
use crate::engine::Engine;
use crate::format::{Change, Root, largest_fitting};
use crate::journal::Need;
use crate::store::{Region, View};
use crate::tree::TreeWriter;
use crate::units::{Flake, Nugget, RegionId, Slot};

pub(crate) fn resize(engine: &Engine, size_bytes: u64) -> Result<()> {
    engine.geometry.check_size(size_bytes)?;
    let _admin = engine.lock_admin();
    engine.gate.check()?;
    revert::finish(engine)?;
    compact(engine)?;
    let old_bytes = engine.current.size_bytes();
    if engine.view().root.snapshots.is_some() {
        snapshot::require_fitting_size(engine, size_bytes)?;
    }
    // A write that is under way must not end up past the end.
    let writers = (size_bytes < old_bytes).then(|| engine.ranges.lock_all());
    let mut kept_at = None;
    if size_bytes < old_bytes && engine.kept.is_needed() {
        engine.snapshots.keep_written(&(Flake::end_of(size_bytes)..Flake::end_of(old_bytes)))?;
        // The root must not cut off what only the log keeps for the snapshots.
        engine.commit()?;
        kept_at = Some(engine.log.head().version);
    }
    let outcome = engine.roots.replace(|view| {
        if size_bytes < old_bytes {
            cut(engine, &mut view.root, size_bytes);
            view.root.closed_at_version = kept_at.unwrap_or(view.root.closed_at_version);
            return Ok(());
        }
        extend(engine, &mut view.root, size_bytes)?;
        view.regions().try_for_each(|region| {
            region.store.grow_to(region.root.end_block())?;
            if view.root.preallocated { region.reserve_fixed() } else { Ok(()) }
        })
    });

    drop(writers);
    outcome?;
    key_slots::change_header(engine, |_| Ok(()))?;
    compact(engine)
}

pub(crate) fn largest_size_bytes(engine: &Engine) -> Result<u64> {
    let view = engine.view();
    let rooms =
        view.stores().map(|(id, store)| Ok((id, store.end()?))).collect::<Result<Vec<_>>>()?;
    let fits = |size_bytes| {
        let mut root = view.root.clone();
        extend(engine, &mut root, size_bytes).is_ok()
            && root.regions().all(|region| {
                rooms.iter().all(|&(id, room)| id != region.store || region.end_block() <= room)
            })
    };
    let largest = largest_fitting(engine.geometry.max_size_bytes(), fits);
    Ok(largest.unwrap_or(0).max(view.root.size_bytes))
}

fn extend(engine: &Engine, root: &mut Root, size_bytes: u64) -> Result<()> {
    (root.size_bytes, root.span_bytes) = (size_bytes, size_bytes);
    for id in RegionId::ALL {
        let Some(region) = root.region(id) else { continue };
        let mut extents = region.extents.clone();
        let more = engine.geometry.region_blocks(size_bytes).saturating_sub(region.blocks());
        root.allocate(&engine.geometry, region.store, more, &mut extents)?;
        root.region_mut(id).extents = extents;
    }
    Ok(())
}

fn cut(engine: &Engine, root: &mut Root, size_bytes: u64) {
    root.size_bytes = size_bytes;
    root.pins = root.pins.with(Flake::end_of(size_bytes)..Flake::ALL.end, None);
    if root.snapshots.is_none() {
        root.cut_sweep(engine.geometry.end_nugget(size_bytes));
    }
}

/// Makes the regions span no more than the size. The caller holds the admin lock.
pub(crate) fn compact(engine: &Engine) -> Result<()> {
    let Root { size_bytes, span_bytes, .. } = engine.view().root;
    if span_bytes == size_bytes {
        return Ok(());
    }
    let tail = Flake::end_of(size_bytes)..Flake::end_of(span_bytes);
    engine.transactions.check_branches_over(&tail)?;
    engine.transactions.apply(Vec::new(), &[tail])?;

    let kept = engine.geometry.end_nugget(size_bytes);
    let mut cursors = RegionId::ALL.map(|_| Cursors { kept: Nugget(0), gone: kept });
    let _writers = loop {
        let writers = engine.checkpointer.quiesce()?;
        let view = engine.view();
        let mut moves = Vec::new();
        for region in view.regions() {
            cursors[region.id.index()].trade(region, &mut moves)?;
        }
        if moves.is_empty() {
            break writers;
        }
        for change in &moves {
            if let Change::Move { region, nugget, slot } = *change
                && let Some(region) = view.region(region).filter(|_| nugget < kept)
            {
                region.reserve_all(Need::Slot(region.id, slot).runs(region.geometry()))?;
            }
        }
        engine.transactions.move_nuggets(&view.root, moves);
    };

    let before = engine.view();
    engine.roots.replace(|view| {
        view.root.span_bytes = size_bytes;
        for id in RegionId::ALL.into_iter().filter(|&id| before.root.region(id).is_some()) {
            if let Some(region) = before.region(id) {
                let mut tree = TreeWriter::new(region, Keycounts::random(&*engine.host)?);
                tree.cut_after(region, Nugget(kept.0 - 1))?;
                view.root.region_mut(id).top = tree.finish(region)?;
            }
            view.root.region_mut(id).split_off(engine.geometry.region_blocks(size_bytes));
        }
        Ok(())
    })?;
    give_back_tails(engine, &before, size_bytes)
}

fn give_back_tails(engine: &Engine, before: &View, size_bytes: u64) -> Result<()> {
    for (id, store) in before.stores() {
        let in_store = before.regions().filter(|region| region.root.store == id);
        let blocks = engine.geometry.region_blocks(size_bytes);
        let tails: Vec<_> =
            in_store.flat_map(|region| region.root.clone().split_off(blocks)).collect();
        mirror::give_back(engine, store, &tails)?;
    }
    Ok(())
}

/// How far the search has come, among the nuggets that stay and those that went.
struct Cursors {
    kept: Nugget,
    gone: Nugget,
}

impl Cursors {
    /// Plans one generation's worth of moves in a region whose tree is up to date. With none left,
    /// no nugget that went holds a slot below the new end; so those that stay, and the spare ones,
    /// hold all of these.
    fn trade(&mut self, region: Region<'_>, moves: &mut Vec<Change>) -> Result<()> {
        let geometry = region.geometry();
        let (kept, span) = (region.view.nuggets().end, region.view.spanned_nuggets().end);
        let is_low = |slot: Slot| slot < geometry.first_slot(kept);
        let find = |cursor: &mut Nugget, end: Nugget, low: bool| -> Result<Option<Nugget>> {
            while let Some(nugget) = region.next_touched(&(*cursor..end))? {
                *cursor = nugget + 1;
                if is_low(region.entry(nugget)?.home(geometry, nugget)) == low {
                    return Ok(Some(nugget));
                }
            }
            *cursor = end;
            Ok(None)
        };

        let mut planned = Vec::new();
        // Writers may have moved a nugget to the tail behind the cursor, so it goes round again.
        for from_the_start in [false, true] {
            if from_the_start && planned.is_empty() {
                self.kept = Nugget(0);
            } else if from_the_start {
                break;
            }
            for &slot in &region.root.spare {
                if planned.len() == geometry.journal().spare_slots as usize {
                    break;
                }
                let found = if is_low(slot) {
                    find(&mut self.kept, kept, false)
                } else {
                    find(&mut self.gone, span, true)
                };
                let region = region.id;
                planned.extend(found?.map(|nugget| Change::Move { region, nugget, slot }));
            }
        }
        moves.append(&mut planned);
        Ok(())
    }
}
