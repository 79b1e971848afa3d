//! A report of a volume's settings, usage and background work.

use crate::engine::{Engine, block_map};
use crate::format::{DamageLevel, RegionState, SNAPSHOT_AREA, Usage};
use crate::store::{Store, View};
use crate::units::{ByteOffset, Nugget, RegionId, StoreId, bytes_of};
use crate::{
    CounterStatus, Pin, RegionRole, RegionStatus, Result, Status, StoreReport, SweepStatus,
};

pub(crate) fn status(engine: &Engine) -> Result<Status> {
    let metadata_cipher = engine.roots.header().header.metadata_crypt;
    let _tree = engine.tree.lock();
    let view = engine.view();
    let primary = view.primary();
    let (regions, usage) = region_statuses(engine, &view)?;
    let serving = regions.iter().find(|region| region.number == primary.id.index());
    let kept = view
        .root
        .snapshots
        .map(|_| block_map::usage(engine, primary, (SNAPSHOT_AREA, &primary.root.snapshot_usage)));
    let kept_flakes = kept.transpose()?.unwrap_or_default().iter().map(|(_, flakes)| flakes).sum();
    let mut io = engine.requests.counts();
    view.stores.iter().flatten().for_each(|store| store.add_counts(&mut io));
    let log = engine.log.lock();
    let version = log.head().version;
    let counter = view.root.counter.as_ref().map(|link| CounterStatus {
        address: link.address.clone(),
        interval_seconds: link.interval_seconds,
        version: engine.rollback.version(),
    });
    drop(log);
    let beside = view.regions().filter(|region| region.root.store == primary.root.store);
    let store_end = beside.map(|region| region.root.end_block()).max();
    let queued_nuggets = engine.work.len() as u64;
    Ok(Status {
        volume_id: engine.volume_id,
        fingerprint: view.root.identities.fingerprint(&view.key),
        size_bytes: view.root.size_bytes,
        store_bytes: store_end.unwrap_or_default().offset_bytes(),
        nugget_bytes: engine.geometry.nugget_bytes(),
        extra_room_bytes: engine.geometry.extra_room_bytes() as u32,
        cipher: view.root.crypt_name(primary.root.crypt).to_owned(),
        metadata_cipher,
        bytes_by_cipher: serving.map(|region| region.bytes_by_cipher.clone()).unwrap_or_default(),
        integrity: engine.geometry.integrity(),
        tagless_bytes: bytes_of(usage.tagless),
        leaf_bytes: bytes_of(usage.leaves),
        on_read: view.root.read_rule.on_read,
        ahead: view.root.read_rule.ahead,
        regions,
        pins: (view.root.pins.all().iter())
            .map(|pin| Pin {
                offset_bytes: pin.flakes.start.start().0,
                length_bytes: bytes_of(pin.flakes.end - pin.flakes.start),
                cipher: view.root.crypt_name(pin.crypt).to_owned(),
            })
            .collect(),
        sweep: sweep_status(engine),
        queued_nuggets,
        version,
        counter,
        read_only_reason: engine.gate.reason(),
        io,
        snapshot_bytes: bytes_of(kept_flakes),
    })
}

pub(crate) fn sweep_status(engine: &Engine) -> Option<SweepStatus> {
    let (sweep, view) = engine.current.sweep();
    let sweep = sweep?;
    let end = ByteOffset(view.root.size_bytes);
    let (area, start_of) =
        (view.root.snapshot_nuggets(), |it| engine.geometry.flake_at(it, 0).start());
    let byte_of = |nugget: Nugget| {
        start_of(nugget).min(end)
            + (start_of(nugget.clamp(area.start, area.end)) - start_of(area.start))
    };
    Some(SweepStatus {
        done_bytes: byte_of(sweep.cursor) - byte_of(sweep.nuggets.start),
        total_bytes: byte_of(sweep.nuggets.end) - byte_of(sweep.nuggets.start),
        converging: sweep.converge,
        filling: view.regions().any(|region| region.root.is_filling()),
        rekeying: view.regions().any(|region| region.root.old_key.is_some()),
    })
}

pub(crate) fn store_address(engine: &Engine, region: usize) -> Option<String> {
    let root = &engine.view().root;
    let store = root.regions.get(region)?.as_ref()?.store;
    Some(root.addresses[store.index()].clone()).filter(|address| !address.is_empty())
}

/// Also gives the usage of the region that serves reads.
fn region_statuses(engine: &Engine, view: &View) -> Result<(Vec<RegionStatus>, Usage)> {
    let (mut statuses, mut serving) = (Vec::new(), Usage::default());
    for id in RegionId::ALL {
        let Some(root) = view.root.region(id) else { continue };
        let usage = match view
            .region(id)
            .map(|region| block_map::usage(engine, region, (view.spanned_nuggets(), &root.usage)))
        {
            Some(Ok(usage)) => usage,
            Some(Err(error)) => {
                engine.failover.fail_over(root.store, error).map(|()| Usage::default())?
            }
            None => Usage::default(),
        };
        let role = match root.state {
            _ if view.region(id).is_none() => RegionRole::Stale,
            _ if view.primary().id == id => RegionRole::Serving,
            RegionState::Filling => RegionRole::Filling,
            _ => RegionRole::Mirror,
        };
        statuses.push(RegionStatus {
            number: id.index(),
            role,
            cipher: view.root.crypt_name(root.crypt).to_owned(),
            store: store_address(engine, id.index()),
            damage_on_record: engine.damage.level(id) != DamageLevel::None,
            bytes_by_cipher: (usage.iter())
                .map(|(crypt, flakes)| (view.root.crypt_name(crypt).to_owned(), bytes_of(flakes)))
                .collect(),
        });
        if role == RegionRole::Serving {
            serving = usage;
        }
    }
    Ok((statuses, serving))
}

pub(crate) fn take_store_reports(engine: &Engine) -> Vec<StoreReport> {
    let view = engine.view();
    let report = |id: StoreId| {
        let regions = RegionId::ALL.into_iter().filter_map(|it| Some((it, view.root.region(it)?)));
        let mut regions = regions.filter(|(_, region)| region.store == id);
        let [read_errors, write_errors] =
            view.stores[id.index()].as_deref().map(Store::take_errors).unwrap_or_default();
        Some(StoreReport {
            number: id.index(),
            address: view.root.addresses[id.index()].clone(),
            is_in_use: view.store(id).is_some(),
            is_filling: regions.clone().any(|(_, region)| region.is_filling()),
            damage_on_record: regions
                .clone()
                .any(|(it, _)| engine.damage.level(it) != DamageLevel::None),
            region: regions.next()?.0.index(),
            read_errors,
            write_errors,
        })
    };
    StoreId::ALL.into_iter().filter_map(report).collect()
}
