//! Reverting the volume's data to a snapshot.
//!
//! 1. All that will be copied is verified, later snapshots get their versions of what it will replace,
//!    and the volume gets its room. None of this changes what anyone reads.
//! 2. One root says that the content is the snapshot's. From here on reads go there.
//! 3. The flakes that differ are copied, which can be repeated, and a last root says that it is done.

use std::ops::Range;

use zeroize::Zeroizing;

use super::{resize, snapshot};
use crate::engine::snapshots::{Sealing, seal_and_apply};
use crate::engine::{Engine, RangeGuard, block_map};
use crate::format::snapshots::SnapshotId;
use crate::sealing::Choice;
use crate::units::{Flake, FlakeSet, Nugget};
use crate::{Error, FLAKE_BYTES, Result};

/// How one nugget differs from the snapshot.
struct Difference {
    nugget: Nugget,
    to_write: FlakeSet,
    to_trim: FlakeSet,
    /// Those to write that the volume has no room for yet, and those that the snapshot has lost.
    unwritten: FlakeSet,
    lost: FlakeSet,
    /// The whole nugget, with the flakes to write filled in.
    data: Zeroizing<Vec<u8>>,
}

pub(crate) fn revert(engine: &Engine, name: &str, accept_damage: bool) -> Result<()> {
    let _admin = engine.lock_admin();
    engine.gate.check()?;
    finish(engine)?;
    resize::compact(engine)?;
    let target = snapshot::open(engine, name)?;
    if target.size_bytes() > engine.current.size_bytes() {
        return Err(Error::invalid(format!(
            "the snapshot {name:?} is larger than the volume is now; first run `flexcrypt resize --size {}`",
            target.size_bytes()
        )));
    }
    let (writers, mut zeroed) = (engine.ranges.lock_all(), Vec::new());
    let prepared = for_each_difference(
        engine,
        (target.id(), Nugget(0)),
        |Difference { nugget, to_write, to_trim, unwritten, lost, .. }| {
            if !lost.is_empty() && !accept_damage {
                return Err(Error::damaged(format!(
                    "the snapshot {name:?} is damaged, so the volume was left as it is; give --force to \
                 revert all the same"
                )));
            }
            engine.snapshots.keep(nugget, to_write | to_trim)?;
            let zeros = |index| Sealing {
                flake: engine.geometry.flake_at(nugget, index),
                data: Some(&[]),
                choices: [None; 2],
            };
            write(engine, unwritten.iter().map(zeros), &[])?;
            zeroed.extend(Some((nugget, unwritten)).filter(|_| !unwritten.is_empty()));
            Ok(())
        },
    );
    if prepared.is_err() {
        // Otherwise a revert that found too little room would leave the host full.
        let _ = zeroed.into_iter().try_for_each(|(nugget, flakes)| {
            write(engine, std::iter::empty(), &ranges_of(engine, nugget, flakes))
        });
        return prepared;
    }
    engine.commit()?;
    let begun = set_reverting(engine, Some(target.id()));
    engine.snapshots.forget_kept(&writers);
    begun.and_then(|()| copy_back(engine, target.id(), &writers))
}

pub(crate) fn is_unfinished(engine: &Engine) -> Option<SnapshotId> {
    engine.view().root.snapshots?.reverting
}

/// Finishes a revert, if one has begun. The caller holds the admin lock.
pub(crate) fn finish(engine: &Engine) -> Result<()> {
    let Some(id) = is_unfinished(engine) else { return Ok(()) };
    copy_back(engine, id, &engine.ranges.lock_all())
}

/// A write cannot go ahead of a revert that a fault has interrupted, so it finishes that first.
pub(crate) fn finish_before_write(engine: &Engine) -> Result<()> {
    if !engine.kept.is_needed() || is_unfinished(engine).is_none() {
        return Ok(());
    }
    let _admin = engine.lock_admin();
    engine.gate.check().and_then(|()| finish(engine))
}

fn copy_back(engine: &Engine, id: SnapshotId, _writers: &RangeGuard<'_>) -> Result<()> {
    // Each write tries again, so a fault that lasts must be met first and not after all the rest.
    for_each_difference(
        engine,
        (id, engine.snapshots.revert_cursor()),
        |Difference { nugget, to_write, to_trim, lost, data, .. }| {
            let records =
                engine.snapshots.records(id, nugget, 0..engine.geometry.nugget_flakes())?;
            let flakes = to_write.iter().map(|index| {
                let chosen = records[index].seal().filter(|seal| seal.chosen);
                Sealing {
                    flake: engine.geometry.flake_at(nugget, index),
                    data: (!lost.contains(index))
                        .then(|| &data[index * FLAKE_BYTES..][..FLAKE_BYTES]),
                    choices: [chosen.map(|seal| Choice { crypt: seal.crypt, chosen: true }); 2],
                }
            });
            write(engine, flakes, &ranges_of(engine, nugget, to_trim))
                .map(|()| engine.snapshots.set_revert_cursor(nugget + 1))
        },
    )?;
    engine.commit()?;
    set_reverting(engine, None)
}

fn ranges_of(engine: &Engine, nugget: Nugget, flakes: FlakeSet) -> Vec<Range<Flake>> {
    flakes.runs().map(|run| engine.geometry.flakes_at(nugget, run)).collect()
}

/// Either step builds on the commits before it, so a log that lacks them must not pass for a crash.
fn set_reverting(engine: &Engine, id: Option<SnapshotId>) -> Result<()> {
    let version = engine.log.head().version;
    engine.update_root(|view| {
        view.root.closed_at_version = version;
        view.root.snapshots.iter_mut().for_each(|area| area.reverting = id);
        Ok(())
    })
}

/// The flakes are of one nugget, which the journal of a volume with snapshots can take at once.
fn write<'a>(
    engine: &Engine,
    flakes: impl Iterator<Item = Sealing<'a>>,
    trims: &[Range<Flake>],
) -> Result<()> {
    let flakes: Vec<_> = flakes.collect();
    if flakes.is_empty() && trims.is_empty() {
        return Ok(());
    }
    seal_and_apply((engine, &engine.transactions), flakes, trims)
}

/// It goes once round the volume, from the nugget `first`.
fn for_each_difference(
    engine: &Engine,
    (id, first): (SnapshotId, Nugget),
    mut act: impl FnMut(Difference) -> Result<()>,
) -> Result<()> {
    let Range { start, end } = engine.view().nuggets();
    let first = first.min(end);
    [first..end, start..first]
        .into_iter()
        .try_for_each(|part| differences_in(engine, id, part, &mut act))
}

fn differences_in(
    engine: &Engine,
    id: SnapshotId,
    mut nuggets: Range<Nugget>,
    act: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<()> {
    let view = engine.view();
    while let Some(nugget) = engine.snapshots.next_changed(id, nuggets.clone())? {
        nuggets.start = nugget + 1;
        let [then, changed] = engine.snapshots.written_and_changed(id, nugget)?;
        let (now, changed) =
            (block_map::written(engine, nugget)?, changed & FlakeSet::of(view.run_of(nugget)));
        let (to_write, to_trim) = (changed & then, (changed & now) - then);
        if (to_write | to_trim).is_empty() {
            continue;
        }
        let (mut data, mut lost) =
            (Zeroizing::new(vec![0; engine.geometry.nugget_bytes() as usize]), FlakeSet::EMPTY);
        for run in to_write.runs() {
            let part = &mut data[run.start * FLAKE_BYTES..run.end * FLAKE_BYTES];
            lost |= engine.snapshots.read(id, (nugget, run), part)?.into_lost(false)?;
        }
        act(Difference { nugget, to_write, to_trim, unwritten: to_write - now, lost, data })?;
    }
    Ok(())
}
