//! The end of an open for writing: finishing on the store what recovery could do only in memory.

use crate::engine::Engine;
use crate::format::RegionState;
use crate::ops::reseal::{Goal, reseal};
use crate::ops::{key_slots, refill, revert};
use crate::units::{Nugget, RegionId};
use crate::{CounterPolicy, ErrorKind, Result};

pub(super) fn resume(
    engine: &Engine,
    torn: &[(RegionId, Nugget)],
    (policy, replayed_commits): (CounterPolicy, u64),
) -> Result<()> {
    heal(engine, torn)?;
    engine.damage.forget_torn();
    if engine.rollback.has_counter() {
        claim_counter(engine, policy)?;
    } else if replayed_commits > 0 {
        // Opening has noted its commit in the history, in memory. That lies in the log, so a second
        // crash would leave nothing to tell it from the others there.
        engine.roots.replace(|_| Ok(()))?;
    }
    engine.commit()?;
    // None is worth refusing the open for, as on a full disk.
    for (task, work) in [
        ("finish a change of keys", resume_key_change as fn(&Engine) -> _),
        ("refill the stale mirror", |engine| refill::refill_stale(engine, None)),
        ("look after the snapshots", resume_snapshots),
    ] {
        if let Err(error) = work(engine) {
            engine.gate.check()?;
            tracing::warn!("cannot {task} yet: {error}");
        }
    }
    engine.host.work_ready();
    Ok(())
}

/// After this no other branch of the volume is fresh.
fn claim_counter(engine: &Engine, policy: CounterPolicy) -> Result<()> {
    let Some(link) = engine.view().root.counter.clone() else { return Ok(()) };
    let seize = || engine.rollback.seize(&engine.log.lock(), policy, &link.address);
    // A new root forgets commits, which a swap from before the crash may yet name. Once the
    // counter has moved, that swap can no longer land.
    seize()?;
    // A new mark, or a root that was held back at a crash could join this branch later.
    engine.roots.replace(|_| Ok(()))?;
    engine.commit_if_room()?;
    seize()
}

fn resume_key_change(engine: &Engine) -> Result<()> {
    let _admin = engine.lock_admin();
    key_slots::finish_key_change(engine)
}

/// Reading their list also starts the collection of what a crash has left.
fn resume_snapshots(engine: &Engine) -> Result<()> {
    let _admin = engine.lock_admin();
    engine.snapshots.listed().and_then(|_| revert::finish(engine))
}

/// Puts on the store what recovery has found out about it.
fn heal(engine: &Engine, torn: &[(RegionId, Nugget)]) -> Result<()> {
    engine.roots.record_staleness()?;
    let version = engine.log.head().version;
    if engine.view().root.closed_at_version > version {
        // Salvage has given up on the commits that the root still counts on.
        engine.roots.replace(|view| {
            view.root.closed_at_version = version;
            Ok(())
        })?;
    }
    // Now, since the next commit hides that these were never verified.
    for (done, &(_, nugget)) in torn.iter().enumerate() {
        match reseal(engine, nugget, Goal { heal: true, ..Goal::default() }) {
            Err(error) if error.kind() == ErrorKind::NoSpace || error.is_unreadable() => {
                return demote(engine, &torn[done..]);
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

/// With no room to heal a region, it goes back to filling, so that nobody drops the other.
fn demote(engine: &Engine, torn: &[(RegionId, Nugget)]) -> Result<()> {
    engine.roots.replace(|view| {
        let end = view.swept_nuggets().end;
        for &(id, at) in torn.iter().filter(|&&(_, nugget)| nugget < end) {
            let other = view.region(id.other());
            if other.is_some_and(|other| other.root.is_complete()) {
                view.root.region_mut(id).state = RegionState::Filling;
                view.root.primary = id.other();
                view.root.start_sweep(at..at + 1, false);
            }
        }
        Ok(())
    })
}
