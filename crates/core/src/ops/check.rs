//! Verifying everything that a volume stores, past the cache, while it serves I/O.

use super::{revert, snapshot};
use crate::engine::{Engine, Gaps, block_map};
use crate::format::{Entry, FAN_OUT, PageId, Record, RegionRoot};
use crate::store::copies;
use crate::units::{Flake, FlakeRanges, FlakeSet, Nugget, RegionId, StoreId, byte_range, bytes_of};
use crate::{CheckReport, FLAKE_BYTES, Result};

type OnDamage<'a> = &'a mut dyn FnMut(Option<Nugget>, u64) -> Result<()>;

pub(crate) type ProgressCallback<'a> = &'a mut dyn FnMut(u64, u64) -> Result<()>;

pub(crate) fn check(engine: &Engine, progress: ProgressCallback<'_>) -> Result<CheckReport> {
    verify(engine, progress, &mut |_, _| Ok(()), false)
}

/// Checks everything. `mend` is told of each nugget that is damaged or has damage above it, or
/// with `None` of a bad header or root, and of how many bad copies that is.
pub(crate) fn verify(
    engine: &Engine,
    progress: ProgressCallback<'_>,
    mend: OnDamage<'_>,
    repair: bool,
) -> Result<CheckReport> {
    let (mut report, began) = (CheckReport::default(), engine.damage.mark());
    let was_known_down = engine.view().store_down();
    engine.failover.leave_vanished_store();
    check_header_and_root(engine, &mut report)?;
    let was_down = engine.view().store_down();
    report.unreadable_copies += u64::from(was_down != was_known_down && report.bad_copies > 0);
    if report.bad_copies > 0 {
        mend(None, report.bad_copies)?;
    }
    let size_bytes = engine.current.size_bytes();
    for region in RegionId::ALL {
        check_branches(engine, region, PageId::TOP, &mut report, mend)?;
    }

    let (geometry, all) = (&engine.geometry, Flake(0)..Flake::end_of(size_bytes));
    let mut nuggets = geometry.nuggets_of(&all);
    let mut buffer = zeroize::Zeroizing::new(vec![0; geometry.nugget_bytes() as usize]);
    while let Some(nugget) = block_map::next_used(engine, None, &nuggets)? {
        let run = geometry.clip(nugget, &all);
        let bad_copies_before = report.bad_copies;
        let gaps =
            check_nugget(engine, nugget, &mut buffer[..run.len() * FLAKE_BYTES], &mut report)?;
        let bad = gaps.all();
        report.unreadable_bytes += bytes_of(gaps.unreadable().len() as u64);
        if !bad.is_empty() || report.bad_copies > bad_copies_before {
            mend(Some(nugget), report.bad_copies - bad_copies_before)?;
        }
        bad.runs().for_each(|run| report.add_damage(byte_range(geometry.flakes_at(nugget, run))));
        progress(geometry.flake_at(nugget, run.end).start().0, size_bytes)?;
        nuggets.start = nugget + 1;
    }
    check_snapshots(engine, (&mut buffer, &mut report), (progress, mend), repair)?;
    progress(size_bytes, size_bytes)?;
    // The other store has covered for it, so no nugget has shown this.
    if was_down.is_none() && engine.view().store_down().is_some() {
        report.bad_copies += 1;
        report.unreadable_copies += 1;
    }

    engine.view().regions().for_each(|region| engine.damage.checked(region.id, began));
    // This stores the record, once what was mended is durable.
    if !engine.gate.is_shut() && engine.notes.unsaved().is_some() {
        engine.commit()?;
    }
    Ok(report)
}

/// Verifies the flakes of the snapshot area, and then finds out whose the bad ones are.
fn check_snapshots(
    engine: &Engine,
    (buffer, report): (&mut [u8], &mut CheckReport),
    (progress, mend): (ProgressCallback<'_>, OnDamage<'_>),
    repair: bool,
) -> Result<()> {
    let (mut nuggets, size_bytes) =
        (engine.view().root.snapshot_nuggets(), engine.current.size_bytes());
    let (mut bad, mut is_proved) = (FlakeRanges::default(), false);
    while let Some(nugget) = block_map::next_used(engine, None, &nuggets)? {
        let bad_copies_before = report.bad_copies;
        let gaps = check_nugget(engine, nugget, buffer, report)?;
        if !gaps.all().is_empty() || report.bad_copies > bad_copies_before {
            mend(Some(nugget), report.bad_copies - bad_copies_before)?;
        }
        is_proved |= gaps.all() != gaps.unreadable();
        bad.extend(gaps.all().runs().map(|run| engine.geometry.flakes_at(nugget, run)));
        if bad.len() > CheckReport::MAX_RANGES {
            bad.insert(engine.geometry.snapshot_flakes());
        }
        progress(size_bytes, size_bytes)?;
        nuggets.start = nugget + 1;
    }
    let admin = repair.then(|| engine.lock_admin());
    let findings = match engine.snapshots.inspect(&bad, repair) {
        // Without their list no snapshot can be read, and no write be made.
        Err(error)
            if error.is_damage() && engine.snapshots.listed().is_err_and(|it| it.is_damage()) =>
        {
            if repair && revert::is_unfinished(engine).is_none() {
                snapshot::release(engine)?;
            }
            report.snapshots_lost = true;
            return Ok(());
        }
        findings => findings?,
    };
    drop(admin);
    let damaged = findings.snapshots.into_iter().filter(|it| it.is_damaged);
    report.damaged_snapshots = damaged.map(|it| it.listed.name).collect();
    report.snapshots_unreadable = !bad.is_empty() && !is_proved && !repair;
    if repair {
        report.mended_copies += findings.bad_copies;
    } else {
        report.bad_copies += findings.bad_copies;
        report.unreadable_copies += if is_proved { 0 } else { findings.bad_copies };
    }
    Ok(())
}

fn check_header_and_root(engine: &Engine, report: &mut CheckReport) -> Result<()> {
    let _admin = engine.lock_admin();
    let _tree = engine.tree.lock();
    let (view, header) = (engine.view(), engine.roots.header());
    // A crash while a store is added leaves it short of roots, and it has no data to miss.
    let was_being_added = |region: &RegionRoot| {
        region.is_filling() && !region.top.touched && view.stores[region.store.index()].is_some()
    };
    let is_missed =
        |region: &&RegionRoot| Some(region.store) == view.store_down() && !was_being_added(region);
    report.bad_copies += view.root.regions().filter(is_missed).count() as u64;
    let is_established = |&(id, _): &(StoreId, _)| {
        view.root.regions().any(|it| it.store == id && !was_being_added(it))
    };
    for store in view.stores().filter(is_established) {
        let bad = copies::count_bad(store, &header, &view.root, &*view.metadata_crypt)?;
        report.bad_copies += bad.all;
        report.unreadable_copies += bad.unreadable;
    }
    for region in view.regions() {
        let is_truncated = region.store.end()? < region.root.end_block();
        report.bad_copies += u64::from(is_truncated);
    }
    Ok(())
}

/// Counts the bad copies of a branch and of the branches under it.
fn check_branches(
    engine: &Engine,
    region: RegionId,
    id: PageId,
    report: &mut CheckReport,
    mend: OnDamage<'_>,
) -> Result<()> {
    let (mut bad_copies, mut good) = (0, None);
    {
        let _tree = engine.tree.lock();
        let view = engine.view();
        let Some(region) = view.region(region) else { return Ok(()) };
        let entry = match region.entry_of(id) {
            // The branch above read a moment ago. The nuggets will show what this costs.
            Err(error) if error.is_unreadable() => return Ok(()),
            entry => entry?,
        };
        for copy in (0..id.copies()).filter(|_| entry.touched) {
            match region.load_copy(id, &entry, copy) {
                Ok(Some(page)) => good = Some(page),
                Ok(None) => bad_copies += 1,
                Err(error) if error.is_unreadable() => {
                    bad_copies += 1;
                    report.unreadable_copies += 1;
                }
                Err(error) => return Err(error),
            }
        }
        if entry.touched && good.is_none() {
            engine.notes.record(region.id, id.nuggets().start);
        }
    }
    report.bad_copies += bad_copies;
    if bad_copies > 0 {
        mend(Some(id.nuggets().start), bad_copies)?;
    }
    if let Some(branch) = good.filter(|_| id.level > 1) {
        for position in (0..FAN_OUT as usize).filter(|&at| Entry::in_branch(&branch, at).touched) {
            check_branches(engine, region, id.child(position), report, mend)?;
        }
    }
    Ok(())
}

/// Gives the flakes of a nugget that no region can read.
fn check_nugget(
    engine: &Engine,
    nugget: Nugget,
    buffer: &mut [u8],
    report: &mut CheckReport,
) -> Result<Gaps> {
    let (mut good, mut written, mut found) = (FlakeSet::EMPTY, FlakeSet::EMPTY, Vec::new());
    for id in RegionId::ALL {
        if let Some(RegionFindings { known, present, gaps }) =
            check_in_region(engine, id, nugget, buffer, report)?
        {
            (good, written) = (good | (known - gaps.all()), written | present);
            found.push((id, gaps));
        }
    }
    report.verified_bytes += bytes_of((good & written).len() as u64);
    let mut in_all = Gaps::default();
    in_all.add_damaged(FlakeSet::of(0..buffer.len() / FLAKE_BYTES));
    for (id, gaps) in found {
        if !engine.damage.is_torn(id, nugget) {
            report.bad_copies += (gaps.all() & good & written).len() as u64;
            report.unreadable_copies += (gaps.unreadable() & good & written).len() as u64;
        }
        in_all.merge(gaps);
    }
    Ok(in_all.keep(FlakeSet::of(0..buffer.len() / FLAKE_BYTES) - good))
}

fn check_in_region(
    engine: &Engine,
    id: RegionId,
    nugget: Nugget,
    buffer: &mut [u8],
    report: &mut CheckReport,
) -> Result<Option<RegionFindings>> {
    let run = 0..buffer.len() / FLAKE_BYTES;
    let tree = engine.tree.lock();
    let view = engine.view();
    let Some(region) = view.region(id) else { return Ok(None) };
    let located = engine.reader.locate(Some(id), nugget, run.clone())?;
    // A bad leaf that is still in the cache has cost nothing yet.
    if let Ok(entry) = region.entry(nugget)
        && entry.has_leaf()
        && view.cache.get(&entry).is_some()
    {
        let is_unreadable = match region.load_copy(PageId::above(nugget, 0), &entry, 0) {
            Err(error) if error.is_unreadable() => Some(true),
            stored => stored?.is_none().then_some(false),
        };
        if let Some(is_unreadable) = is_unreadable {
            report.bad_copies += 1;
            report.unreadable_copies += u64::from(is_unreadable);
            engine.notes.record(id, nugget);
        }
    }
    drop(tree);

    let is_present = |&index: &usize| located.placed[index].record != Record::Unwritten;
    let present: FlakeSet = run.clone().filter(is_present).collect();
    let known = if region.root.is_filling() { present } else { FlakeSet::of(run.clone()) };
    let gaps = engine.reader.read_run(id, nugget, run, buffer)?.keep(known);
    // Under a dead branch nothing is known to be written.
    let present = if located.gaps.has_dead_branch() { present - gaps.all() } else { present };
    // A store that failed meanwhile has verified nothing.
    Ok(view.region(id).map(|_| RegionFindings { known, present, gaps }))
}

/// What one region holds of a nugget.
struct RegionFindings {
    /// The flakes that it can speak for: all, unless it is filling.
    known: FlakeSet,
    /// Those that are written or lost.
    present: FlakeSet,
    gaps: Gaps,
}
