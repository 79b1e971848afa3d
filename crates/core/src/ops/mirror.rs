//! Mirrored switching: a second region, in the same store or another.
//!
//! Every transaction writes to both, so a record in either is the newest. A region that is filling
//! lacks some, and one that is stale has missed writes and is not used at all.

use std::sync::Arc;

use super::{snapshot, switching};
use crate::crypto::RegionKey;
use crate::engine::{Engine, RangeGuard};
use crate::format::{
    DamageLevel, HEADER_BLOCKS, MAX_ADDRESS_BYTES, ROOT_BLOCKS, ROOT_MAX_BLOCKS, RegionRoot,
    RegionState, Root, StoreExtent,
};
use crate::store::{Region, RootBytes, Store, View, copies, wipe};
use crate::units::{BLOCK_BYTES, CryptId, RegionId, StoreId};
use crate::{Error, ErrorKind, Result, SecondStore};

pub(crate) fn add_mirror(engine: &Engine, crypt: &str, second: Option<SecondStore>) -> Result<()> {
    let (_admin, held) = (engine.lock_admin(), snapshot::hold_area(engine));
    let mut view = View::clone(&engine.view());
    let Some(id) = RegionId::ALL.into_iter().find(|&id| view.root.region(id).is_none()) else {
        return Err(Error::invalid("the volume has a mirror already; drop one copy first"));
    };
    let crypt_id = switching::intern(engine, &mut view, crypt)?;
    let own = view.root.primary_region().store;
    let mut store = own;
    if let Some(SecondStore { device, address, first_address }) = second {
        check_address(&address).and(check_address(&first_address))?;
        store = own.other();
        view.stores[store.index()] = Some(Arc::new(Store::new(device)));
        view.root.addresses[own.index()] = first_address;
        view.root.addresses[store.index()] = address;
        engine.host.fill_random(&mut view.root.pairing)?;
    }
    start_region(engine, (&view, held), id, store, crypt_id)
}

pub(crate) fn rename_stores(
    engine: &Engine,
    renamed: &dyn Fn(&str) -> Result<String>,
) -> Result<()> {
    let _admin = engine.lock_admin();
    let view = engine.view();
    if view.stores().count() < 2 {
        return Err(Error::invalid(
            "the volume has no second store in use; name it with --other-store",
        ));
    }
    let [first, second] = view.root.addresses.each_ref().map(|address| renamed(address));
    let addresses = [first?, second?];
    addresses.iter().try_for_each(|address| check_address(address))?;
    engine.update_root(|view| {
        view.root.addresses = addresses;
        Ok(())
    })
}

fn check_address(address: &str) -> Result<()> {
    let too_long = || Error::invalid("a store's address is too long; use a shorter path");
    (address.len() <= MAX_ADDRESS_BYTES).then_some(()).ok_or_else(too_long)
}

/// `draft` has the store, its address and the crypt. The caller holds the admin lock.
pub(super) fn start_region(
    engine: &Engine,
    (draft, held): (&View, Option<RangeGuard<'_>>),
    id: RegionId,
    number: StoreId,
    crypt: CryptId,
) -> Result<()> {
    engine.gate.check()?;
    let store = draft.stores[number.index()].as_ref().expect("the caller put it there");
    let mut without = draft.root.clone();
    without.regions[id.index()] = None;
    let (geometry, mut extents) = (&engine.geometry, Vec::new());
    without.allocate(geometry, number, geometry.region_blocks(without.span_bytes), &mut extents)?;
    let blank =
        RegionRoot::new(geometry, without.span_bytes, crypt, RegionKey::random(&*engine.host)?);
    let region = RegionRoot { store: number, state: RegionState::Filling, extents, ..blank };
    let mut with = Root { primary: id.other(), ..without.clone() };
    with.regions[id.index()] = Some(region);
    with.snapshots.map(|area| with.extend_snapshot_area(geometry, area.nuggets)).transpose()?;
    let region = with.region_mut(id).clone();

    store.grow_to(region.end_block())?;
    let is_apart = number != without.primary_region().store;
    if is_apart {
        prepare_store(engine, store, number)?;
    }
    region.all_extents().for_each(|extent| store.discard(extent));
    Region { id, root: &region, view: draft, store }.reserve_fixed()?;
    engine.notes.reset(draft)?;
    if is_apart { store.sync() } else { engine.failover.sync(&engine.view()) }?;
    join(engine, (draft, held), id, || Ok(region))
}

/// Has a store stop claiming to hold data before it loses any, and still lead to the other. Nothing
/// from an earlier life of it may be taken for news.
pub(super) fn prepare_store(engine: &Engine, store: &Store, number: StoreId) -> Result<()> {
    let geometry = &engine.geometry;
    store.reserve(geometry.fixed_blocks())?;
    let view = engine.view();
    let header = engine.roots.header();
    // A store gets no keys before the volume knows of it, or nothing could destroy them.
    let (root, [header_places, root_places]) = match view.root.uses(number) {
        true => (
            copies::seal_root(&*engine.host, &view)?,
            copies::bad_places_first(store, &header, &*view.metadata_crypt)?,
        ),
        false => (vec![0; ROOT_MAX_BLOCKS * BLOCK_BYTES], [HEADER_BLOCKS, ROOT_BLOCKS]),
    };
    copies::write_in_turn(store, root_places, &root)?;
    copies::write_in_turn(store, header_places, &header.block_for(number))?;
    wipe::wipe_log(store, geometry)
}

/// Puts a region into use and starts to fill it. `make` gives it once writers are held.
pub(super) fn join(
    engine: &Engine,
    (draft, held): (&View, Option<RangeGuard<'_>>),
    id: RegionId,
    make: impl FnOnce() -> Result<RegionRoot>,
) -> Result<()> {
    // The log may still speak of an earlier region with this number, and a new store has none
    // of it, so it must be empty.
    let writers = match held {
        Some(writers) => engine.checkpointer.run().map(|()| writers),
        None => engine.checkpointer.quiesce(),
    }?;
    let region = make()?;
    let outcome = engine.update_root(|view| {
        view.stores.clone_from(&draft.stores);
        view.crypts.clone_from(&draft.crypts);
        view.root.crypt_names.clone_from(&draft.root.crypt_names);
        view.root.addresses.clone_from(&draft.root.addresses);
        view.root.pairing = draft.root.pairing;
        view.root.primary = id.other();
        view.root.regions[id.index()] = Some(region);
        view.root.start_sweep(view.swept_nuggets(), false);
        Ok(())
    });
    drop(writers);
    engine.host.work_ready();
    outcome
}

pub(crate) fn drop_region(engine: &Engine, number: usize, force: bool) -> Result<()> {
    let (_admin, held) = (engine.lock_admin(), snapshot::hold_area(engine));
    let before = engine.view();
    let id = u8::try_from(number).ok().and_then(RegionId::new);
    let Some((id, region)) = id.and_then(|id| Some((id, before.root.region(id)?))) else {
        return Err(Error::invalid(format!("there is no region {number}; see `flexcrypt status`")));
    };
    engine.failover.set_leaving(Some(id));
    let dropped = engine.roots.replace(|view| {
        let problem = match view.region(id.other()).map(|other| other.root.state) {
            Some(RegionState::Complete) => None,
            Some(_) => Some("the mirror is still filling; wait for it, or drop the mirror"),
            None if view.root.region(id.other()).is_some() => {
                Some("the other is stale; drop that one")
            }
            None => Some("there is no other; add a mirror first"),
        };
        if let Some(problem) = problem {
            let message = format!("region {number} is the only full copy of the data: {problem}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        if !force {
            require_safe_to_drop(engine, view, id)?;
        }
        view.root.regions[id.index()] = None;
        view.root.primary = id.other();
        view.root.addresses = Default::default();
        Ok(())
    });
    // After a failed write of the root the next open may well find the region gone.
    if !engine.gate.is_shut() {
        engine.failover.set_leaving(None);
    }
    dropped?;
    RegionId::ALL.into_iter().for_each(|id| engine.damage.checked(id, engine.damage.mark()));
    // Writes that began before may still be on their way to the region's blocks.
    drop(held.is_none().then(|| engine.ranges.lock_all()));

    let is_shared =
        region.store == before.root.region(id.other()).map_or(region.store, |other| other.store);
    if !is_shared {
        engine.roots.detach_store(region.store);
    }
    engine.commit_anyway()?;
    engine.advance_counter()?;
    match before.store(region.store) {
        Some(store) if is_shared => {
            region.all_extents().for_each(|extent| _ = store.discard_securely(extent));
            give_back(engine, store, &Vec::from_iter(region.all_extents()))
        }
        Some(store) => wipe::retire(store, region.all_extents()),
        None => {
            let address = &before.root.addresses[region.store.index()];
            tracing::warn!("the store {address:?} is out of reach, and still holds its own key");
            Ok(())
        }
    }
}

/// Looks at a few blocks only. The caller holds the tree lock.
fn require_safe_to_drop(engine: &Engine, view: &View, id: RegionId) -> Result<()> {
    if engine.damage.level(id.other()) != DamageLevel::None {
        return Err(damage_on_record(id));
    }
    let header = engine.roots.header();
    for region in view.regions() {
        // Someone may have copied another file over the store since it was opened.
        let places = RootBytes::read_both(region.store)?;
        let is_ours = places.iter().any(|place| {
            let copy = place.open(&header, &*view.metadata_crypt);
            copy.is_some_and(|copy| copy.root.stamp == view.root.stamp)
        });
        let needs_tree = region.id != id && region.root.top.touched;
        if !is_ours || (needs_tree && !region.holds_top()?) {
            RootBytes::require_readable(places)?;
            return Err(Error::new(
                ErrorKind::WouldOverwrite,
                format!(
                    "the store of region {} no longer holds what the volume wrote there; run \
                         `flexcrypt check`, or give --force to drop region {} all the same",
                    region.id.number(),
                    id.number()
                ),
            ));
        }
    }
    Ok(())
}

/// Returns to `store` extents that no durable root refers to.
pub(crate) fn give_back(engine: &Engine, store: &Store, extents: &[StoreExtent]) -> Result<()> {
    extents.iter().for_each(|extent| store.discard(extent.clone()));
    let view = engine.view();
    let in_store = view.regions().filter(|region| std::ptr::eq(region.store, store));
    let needed_end = in_store.map(|region| region.root.end_block()).max();
    let freed_end = extents.iter().map(|extent| extent.end).max().unwrap_or_default();
    // A store with room beyond the volume's end was sized by its owner.
    if let Some(needed_end) = needed_end.filter(|&end| end < freed_end)
        && store.size_bytes()? == freed_end.offset_bytes()
    {
        store.shrink_to(needed_end);
    }
    // A discard that landed late would wipe the blocks' next user.
    engine.failover.sync(&view)
}

/// Why region `id` must not be destroyed.
pub(super) fn damage_on_record(id: RegionId) -> Error {
    let (number, other) = (id.number(), id.other().number());
    Error::new(
        ErrorKind::WouldOverwrite,
        format!(
            "region {other} has known damage, and region {number} may hold the only good copy of \
             that data; run `flexcrypt check --repair`, or give it up with `flexcrypt mirror drop \
             --region {number} --force`"
        ),
    )
}
