//! Blocks that take space in the store though the volume calls them unwritten.
//!
//! A first write goes straight to its slot. If a crash comes before its commit, nothing refers to
//! the blocks, and so no trim would ever hand them back.

use std::ops::Range;

use crate::Result;
use crate::engine::Engine;
use crate::store::Region;
use crate::units::{Block, Nugget};

/// How many nuggets are looked at while writers wait.
const STEP_NUGGETS: u32 = 2048;

/// Discards the unwritten blocks of one share of the volume, and gives whether more shares follow.
pub(crate) fn discard(engine: &Engine, share: u32) -> Result<bool> {
    let _admin = engine.lock_admin();
    // With the journal empty the tree is the whole truth, and no space is held for a checkpoint.
    let _writers = engine.checkpointer.quiesce()?;
    let view = engine.view();
    let [start, end] = [0, 1].map(|more| {
        Nugget(share.saturating_add(more).saturating_mul(STEP_NUGGETS)).min(view.nuggets().end)
    });
    view.regions().try_for_each(|region| discard_in(region, start..end))?;
    // A discard that landed late would wipe the blocks' next user.
    engine.failover.sync(&view)?;
    Ok(end < view.nuggets().end)
}

fn discard_in(region: Region<'_>, nuggets: Range<Nugget>) -> Result<()> {
    let (geometry, mut runs) = (region.geometry(), Vec::<Range<Block>>::new());
    for nugget in Nugget::each(nuggets) {
        let entry = match region.entry(nugget) {
            Err(error) if error.is_local() => continue,
            entry => entry?,
        };
        let first = geometry.slot_start(entry.home(geometry, nugget));
        let (mut from, end) = (0, geometry.nugget_flakes());
        for written in entry.written.runs().chain(std::iter::once(end..end)) {
            let gap = first + from..first + written.start;
            match runs.last_mut() {
                _ if gap.is_empty() => {}
                Some(last) if last.end == gap.start => last.end = gap.end,
                _ => runs.push(gap),
            }
            from = written.end;
        }
    }
    runs.into_iter().try_for_each(|run| region.discard(run.start, run.end - run.start))
}
