//! Freeing space for a checkpoint that has run out of it.
//!
//! Writes allocate what their checkpoint needs, but some hosts cannot promise that (copy on write,
//! NBD), and a sparse copy of a store has lost it.

use crate::Result;
use crate::format::BALLAST_BLOCKS;
use crate::journal::Generation;
use crate::store::{Region, View};
use crate::units::{FlakeRanges, FlakeSet, Slot};

/// Hands back the ballast, and all that `frozen` and `later_trims` have trimmed. Both are durable.
pub(super) fn discard(
    region: Region<'_>,
    frozen: &Generation,
    later_trims: &FlakeRanges,
) -> Result<()> {
    discard_trimmed_in_tree(region, &frozen.trims)?;
    discard_trimmed_in_tree(region, later_trims)?;
    discard_trimmed_in_frozen(region, frozen, later_trims)?;
    region.store.discard(BALLAST_BLOCKS);
    Ok(())
}

/// Takes the ballast back, and says whether the host had room.
pub(super) fn restore_ballast(view: &View) -> bool {
    view.stores().all(|(_, store)| store.reserve(BALLAST_BLOCKS).is_ok())
}

/// No write goes straight to a block that the tree calls written, so these hold nothing newer.
fn discard_trimmed_in_tree(region: Region<'_>, trims: &FlakeRanges) -> Result<()> {
    let geometry = region.geometry();
    let mut nuggets = region.view.all_nuggets();
    while let Some(nugget) = region.next_trimmed(trims, nuggets.clone())? {
        let entry = region.entry(nugget)?;
        let trimmed = entry.written & geometry.flakes_in(nugget, trims);
        discard_runs(region, entry.home(geometry, nugget), trimmed)?;
        nuggets.start = nugget + 1;
    }
    Ok(())
}

/// The flakes that `frozen` wrote straight to a slot.
fn discard_trimmed_in_frozen(
    region: Region<'_>,
    frozen: &Generation,
    trims: &FlakeRanges,
) -> Result<()> {
    let geometry = region.geometry();
    for (&nugget, delta) in &frozen.region(region.id).deltas {
        let trimmed = delta.present() & geometry.flakes_in(nugget, trims);
        if !trimmed.is_empty() {
            let home = frozen.home_after(geometry, (region.id, nugget), &region.entry(nugget)?);
            discard_runs(region, home, trimmed)?;
        }
    }
    Ok(())
}

fn discard_runs(region: Region<'_>, slot: Slot, flakes: FlakeSet) -> Result<()> {
    let start = region.geometry().slot_start(slot);
    flakes.runs().try_for_each(|run| region.discard(start + run.start, run.len() as u64))
}
