//! Background conversion, one nugget at a time: first what reads asked for, then the sweep.
//!
//! The root records a sweep's cursor together with the generation that holds its work, so after a
//! crash it resumes no further on than what is durable.

use super::reseal::{Goal, reseal};
use super::{resize, revert, snapshot};
use crate::Result;
use crate::engine::{Engine, Work, block_map};
use crate::format::{RegionState, Sweep};
use crate::units::Nugget;

pub(crate) fn convert_step(engine: &Engine) -> Result<bool> {
    if engine.gate.is_shut() {
        return Ok(false);
    }
    let admin = engine.lock_admin();
    let work = engine.work.pop();
    let outcome = match work {
        Some(Work::Convert(at)) => reseal(engine, at, Goal { converge: true, ..Goal::default() }),
        Some(Work::Heal(at)) => reseal(engine, at, Goal { heal: true, ..Goal::default() }),
        // If either keeps failing, the sweep must still get on.
        None if engine.snapshots.has_garbage() || revert::is_unfinished(engine).is_some() => {
            let tidied =
                revert::finish(engine).and_then(|()| match engine.snapshots.has_garbage() {
                    true => snapshot::collect_some(engine),
                    false => Ok(()),
                });
            tidied.or_else(|error| {
                if engine.current.sweep().0.is_some() { sweep_on(engine) } else { Err(error) }
            })
        }
        None => sweep_on(engine),
    };
    // The background thread comes straight back, and must not starve a change of settings.
    admin.unlock_fair();
    outcome.map(|()| has_conversions(engine))
}

pub(crate) fn has_conversions(engine: &Engine) -> bool {
    let (sweep, view) = engine.current.sweep();
    sweep.is_some()
        || view.root.span_bytes > view.root.size_bytes
        || engine.work.len() > 0
        || engine.snapshots.has_garbage()
        || revert::is_unfinished(engine).is_some()
}

fn sweep_on(engine: &Engine) -> Result<()> {
    // A sweep does not go past the end, so it must not forget a key that is needed there.
    resize::compact(engine)?;
    let Some(sweep) = engine.current.sweep().0 else { return Ok(()) };
    let goal = Goal { converge: sweep.converge, ..Goal::default() };
    let ahead = engine.work.ahead_of(&sweep);
    if let Some(cursor) = ahead
        && let Some(nugget) = next_to_sweep(engine, &Sweep { cursor, ..sweep.clone() })?
    {
        engine.work.go_ahead(&sweep, nugget + 1);
        return reseal(engine, nugget, goal).or_else(|error| match error.is_unreadable() {
            true => Ok(()),
            false => Err(error),
        });
    }
    let Some(nugget) = next_to_sweep(engine, &sweep)? else { return end_sweep(engine) };
    match reseal(engine, nugget, goal) {
        Ok(()) => engine.current.advance_sweep(Sweep { cursor: nugget + 1, ..sweep }),
        // A dying disk's mirror should get all the rest before the sweep waits at a bad sector.
        Err(error) if error.is_unreadable() && ahead.is_none() => {
            engine.work.go_ahead(&sweep, nugget + 1);
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

fn next_to_sweep(engine: &Engine, sweep: &Sweep) -> Result<Option<Nugget>> {
    let mut nuggets = sweep.cursor..sweep.nuggets.end;
    // The overlay first: what a checkpoint takes out of it meanwhile is then found in the tree.
    let mut next = match block_map::next_used(engine, None, &nuggets) {
        Err(error) => {
            engine.failover.fail_over(engine.view().root.primary_region().store, error)?;
            block_map::next_used(engine, None, &nuggets)?
        }
        Ok(next) => next,
    };
    // An old key also seals the pages above nuggets that were trimmed.
    for region in engine.view().regions().filter(|region| region.root.old_key.is_some()) {
        nuggets.end = next.unwrap_or(nuggets.end);
        next = region.next_touched(&nuggets)?.or(next);
    }
    Ok(next)
}

fn end_sweep(engine: &Engine) -> Result<()> {
    // The root must not call a region complete, or forget a key, on the strength of the log.
    engine.checkpointer.run()?;
    engine.update_root(|view| {
        view.root.sweep = None;
        for region in view.root.regions.iter_mut().flatten() {
            region.old_key = None;
            if region.is_filling() {
                region.state = RegionState::Complete;
            }
        }
        Ok(())
    })
}
