//! Repair: mending from second copies and the mirror, and recording the rest as lost.
//!
//! Nearly all of it is rewriting a nugget, or the pages above it. Only a branch with no good copy
//! needs surgery, because it took with it the knowledge of where its nuggets lie.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::check::ProgressCallback;
use super::reseal::{Goal, reseal};
use super::{check, key_slots, revert};
use crate::crypto::Keycounts;
use crate::engine::{Engine, block_map};
use crate::format::{Entry, FAN_OUT, PageId};
use crate::store::Region;
use crate::tree::TreeWriter;
use crate::units::{FlakeSet, Nugget, RegionId, Slot};
use crate::{CheckReport, Error, ErrorKind, Result};

pub(crate) fn repair(engine: &Engine, progress: ProgressCallback<'_>) -> Result<CheckReport> {
    engine.gate.check()?;
    engine.checkpointer.during_repair(|| repair_all(engine, progress))
}

fn repair_all(engine: &Engine, progress: ProgressCallback<'_>) -> Result<CheckReport> {
    let mut mended = 0;
    for id in RegionId::ALL {
        replace_dead_branches(engine, id)?;
    }
    // What this gives up on is then among what the report lists.
    if let Err(error) = engine.checkpointer.run()
        && error.kind() != ErrorKind::NoSpace
    {
        return Err(error);
    }
    let losses = engine.checkpointer.losses();
    let mut report = check::verify(
        engine,
        progress,
        &mut |nugget, bad_copies| {
            let _admin = engine.lock_admin();
            mended += bad_copies;
            match nugget {
                Some(nugget) => {
                    reseal(engine, nugget, Goal { heal: true, repair: true, converge: false })
                }
                None => key_slots::change_header(engine, |_| Ok(())),
            }
        },
        true,
    )?;
    mended += report.mended_copies;
    let snapshots_lost = report.snapshots_lost;
    if !snapshots_lost {
        let _admin = engine.lock_admin();
        revert::finish(engine)?;
    }
    engine.checkpointer.run()?;
    // A store that is out of use is the one bad copy that this cannot mend.
    let left = u64::from(engine.view().store_down().is_some());
    if engine.checkpointer.losses() == losses {
        (report.bad_copies, report.unreadable_bytes, report.unreadable_copies) = (left, 0, 0);
    } else {
        // What was given up since may lie in nuggets that had passed, or had just been mended.
        report = check::check(engine, progress)?;
    }
    report.snapshots_lost |= snapshots_lost;
    report.mended_copies = mended.saturating_sub(report.bad_copies);
    Ok(report)
}

/// Replaces each branch that has no good copy by one that calls all its flakes lost. This
/// changes the tree under the overlay, so it also frees a checkpoint that was stuck there.
fn replace_dead_branches(engine: &Engine, id: RegionId) -> Result<()> {
    let _admin = engine.lock_admin();
    let find = || {
        let (view, mut dead) = (engine.view(), Vec::new());
        if let Some(region) = view.region(id) {
            dead_spans(region, PageId::TOP, &region.root.top, &mut dead)?;
        }
        Ok::<_, Error>(dead)
    };
    // A checkpoint can make a branch look dead, but never a dead one alive.
    if find()?.is_empty() {
        return Ok(());
    }
    let _writers = engine.ranges.lock_all();
    let locked = engine.tree.lock();
    let (dead, before) = (find()?, engine.view());
    let Some(region) = before.region(id).filter(|_| !dead.is_empty()) else { return Ok(()) };

    engine.checkpointer.restart(&locked, id);
    // Nuggets of the snapshot area never move.
    let (area, span) = (before.root.snapshot_nuggets(), before.spanned_nuggets());
    let [own, kept] = [span, area].map(|part| {
        let clipped = dead.iter().map(|it| it.start.max(part.start)..it.end.min(part.end));
        clipped.filter(|nuggets| !nuggets.is_empty()).collect::<Vec<_>>()
    });
    let homes = find_homes(engine, region, &own)?;

    let mut tree = TreeWriter::new(region, Keycounts::random(&*engine.host)?);
    for (nugget, slot) in own.into_iter().flat_map(Nugget::each).zip(homes) {
        let run = engine.geometry.clip_to_size(nugget, before.root.span_bytes);
        tree.put_lost(region, &dead, (nugget, slot), FlakeSet::of(run))?;
    }
    for nugget in kept.into_iter().flat_map(Nugget::each) {
        let geometry = &engine.geometry;
        tree.put_lost(region, &dead, (nugget, geometry.first_slot(nugget)), geometry.all_flakes())?;
    }
    let top = tree.finish(region)?;

    engine.roots.replace_locked(&locked, |view| {
        view.root.region_mut(id).top = top;
        Ok(())
    })
}

/// A slot for each nugget in `dead`, in order: those that nothing else owns.
fn find_homes(engine: &Engine, region: Region<'_>, dead: &[Range<Nugget>]) -> Result<Vec<Slot>> {
    let nuggets = region.view.spanned_nuggets();
    let is_dead = |nugget: Nugget| {
        dead.get(dead.partition_point(|span| span.end <= nugget))
            .is_some_and(|span| span.contains(&nugget))
    };
    let mut owned = vec![false; engine.geometry.first_slot(nuggets.end).0 as usize];
    let mut own =
        |slot: Slot| owned.get_mut(slot.0 as usize).into_iter().for_each(|owned| *owned = true);
    region.root.spare.iter().copied().for_each(&mut own);
    for nugget in Nugget::each(nuggets).filter(|&nugget| !is_dead(nugget)) {
        own(region.entry(nugget)?.home(&engine.geometry, nugget));
    }

    // Flakes that were written straight home since the root tell where that home is.
    let starts = block_map::recent_homes(engine, region.id, is_dead);
    let (mut known, mut others) = (FxHashMap::default(), Vec::new());
    for slot in (0..).zip(owned).filter(|&(_, owned)| !owned).map(|(slot, _)| Slot(slot)) {
        match starts.get(&engine.geometry.slot_start(slot)) {
            Some(nugget) => others.extend(known.insert(*nugget, slot)),
            None => others.push(slot),
        }
    }
    let mut others = others.into_iter();
    let nuggets = dead.iter().cloned().flat_map(Nugget::each);
    let homes: Option<_> = nuggets.map(|it| known.remove(&it).or_else(|| others.next())).collect();
    homes.ok_or_else(|| {
        Error::damaged(
            "the volume's metadata puts two parts of the data in one place; restore a backup",
        )
    })
}

/// Collects the nuggets under branches that have no good copy, rising.
fn dead_spans(
    region: Region<'_>,
    id: PageId,
    entry: &Entry,
    dead: &mut Vec<Range<Nugget>>,
) -> Result<()> {
    let end = region.view.all_nuggets().end;
    if !entry.touched || id.level == 0 || id.nuggets().start >= end {
        return Ok(());
    }
    match region.branch(id, entry) {
        Ok(branch) => (0..FAN_OUT as usize).try_for_each(|at| {
            dead_spans(region, id.child(at), &Entry::in_branch(&branch, at), dead)
        }),
        Err(error) if error.is_local() => {
            dead.push(id.nuggets().start..id.nuggets().end.min(end));
            Ok(())
        }
        Err(error) => Err(error),
    }
}
