//! Bringing a stale region back into use.
//!
//! If the root knows what the region missed, those nuggets are cut from its tree. What is left is
//! then as in any region that is filling: incomplete, but never out of date. The sweep verifies it
//! and copies the rest. Otherwise the region starts afresh.

use std::sync::Arc;

use super::{mirror, snapshot};
use crate::Result;
use crate::engine::Engine;
use crate::format::{DamageLevel, Entry, FAN_OUT, PageId, RegionState};
use crate::store::{Region, Store, View};
use crate::units::RegionId;

/// Does nothing unless a region is stale and its store is there. `returned` takes the place of that
/// store, and must be known to hold no writes that the volume lacks.
pub(crate) fn refill_stale(engine: &Engine, returned: Option<Arc<Store>>) -> Result<()> {
    let _admin = engine.lock_admin();
    engine.roots.record_staleness()?;
    let view = engine.view();
    let Some((id, region)) = view.root.stale_region() else { return Ok(()) };
    let (number, crypt) = (region.store, region.crypt);
    let revived = || Some(Arc::new(view.stores[number.index()].as_ref()?.revived()));
    let Some(store) = returned.or_else(revived) else { return Ok(()) };
    if engine.damage.level(id.other()) != DamageLevel::None {
        return Err(mirror::damage_on_record(id));
    }
    let draft = || {
        let mut view = View::clone(&engine.view());
        view.stores[number.index()] = Some(store.clone());
        view.root.region_mut(id).state = RegionState::Filling;
        view
    };
    let can_catch_up = view.root.missed.is_some() && {
        let draft = draft();
        let region = region_of(&draft, id);
        has_pages(region, PageId::TOP, &region.root.top)?
    };
    let held = snapshot::hold_area(engine);
    if !can_catch_up {
        return mirror::start_region(engine, (&draft(), held), id, number, crypt);
    }

    let before = draft();
    store.grow_to(region_of(&before, id).root.end_block())?;
    mirror::prepare_store(engine, &store, number)?;
    region_of(&before, id).reserve_fixed()?;
    store.sync()?;
    mirror::join(engine, (&before, held), id, || {
        // Only now, with the log empty, is the list complete.
        let draft = draft();
        let missed = draft.root.missed.as_ref().expect("only a change of settings drops it");
        let region =
            engine.checkpointer.cut(region_of(&draft, id), missed.flakes(&engine.geometry))?;
        store.grow_to(region.end_block())?;
        store.sync().map(|()| region)
    })
}

fn region_of(draft: &View, id: RegionId) -> Region<'_> {
    draft.region(id).expect("the draft has it in use")
}

/// Whether the store holds every page that the sweep could not verify itself: the branches, and the
/// leaves that the cache would stand in for.
fn has_pages(region: Region<'_>, id: PageId, entry: &Entry) -> Result<bool> {
    let is_sweeps = id.level == 0 && !(entry.has_leaf() && region.view.cache.get(entry).is_some());
    if !entry.touched || is_sweeps {
        return Ok(true);
    }
    let mut page = None;
    for copy in 0..id.copies() {
        page = match region.load_copy(id, entry, copy) {
            Err(error) if error.is_local() => None,
            loaded => loaded?,
        };
        if page.is_none() {
            return Ok(false);
        }
    }
    let Some(branch) = page.filter(|_| id.level > 0) else { return Ok(true) };
    (0..FAN_OUT as usize).try_fold(true, |all, at| {
        Ok(all && has_pages(region, id.child(at), &Entry::in_branch(&branch, at))?)
    })
}
