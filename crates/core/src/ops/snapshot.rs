//! Taking, listing and deleting snapshots, and giving their space back.

use std::sync::Arc;

use super::{key_slots, mirror, resize, revert};
use crate::crypto::Keycounts;
use crate::engine::snapshots::Snapshots;
use crate::engine::{Engine, RangeGuard};
use crate::format::Usage;
use crate::format::snapshots::{MAX_NAME_BYTES, SnapshotId};
use crate::tree::TreeWriter;
use crate::units::{FlakeRanges, RegionId, bytes_of};
use crate::{Error, ErrorKind, Result, SnapshotInfo};

/// A snapshot that is being read. One with a name cannot be deleted meanwhile. A temporary one ends
/// when this is dropped, or before if a write needs its space.
pub struct OpenSnapshot {
    snapshots: Arc<Snapshots>,
    id: SnapshotId,
    size_bytes: u64,
    is_temporary: bool,
}

impl OpenSnapshot {
    /// The size that the volume had.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Whether it was temporary, and a write has needed its space.
    pub fn has_given_way(&self) -> bool {
        self.is_temporary && !self.snapshots.has(self.id)
    }

    pub(super) fn id(&self) -> SnapshotId {
        self.id
    }
}

impl Drop for OpenSnapshot {
    fn drop(&mut self) {
        match self.is_temporary {
            true => self.snapshots.end_temporary(Some(self.id)),
            false => self.snapshots.close(self.id),
        }
    }
}

pub(crate) fn create(engine: &Engine, name: &str, unix_seconds: u64) -> Result<()> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{name:?} cannot name a snapshot; give 1 to {MAX_NAME_BYTES} bytes with no control character"
        )));
    }
    let _admin = engine.lock_admin();
    if engine.snapshots.listed()?.iter().any(|other| other.name == name) {
        let problem =
            format!("there is a snapshot {name:?} already; delete it, or choose another name");
        return Err(Error::new(ErrorKind::WouldOverwrite, problem));
    }
    take(engine, Some((name, unix_seconds)))?;
    engine.commit()?;
    engine.advance_counter()
}

/// It gives nothing unless the volume has had snapshots, takes writes, and has room.
pub(crate) fn create_temporary(engine: &Engine) -> Option<OpenSnapshot> {
    let _admin = engine.lock_admin();
    engine.roots.header().header.has_had_snapshots.then_some(())?;
    let id = take(engine, None)
        .inspect_err(|error| tracing::debug!("no temporary snapshot: {error}"))
        .ok()?;
    let (snapshots, size_bytes) = (engine.snapshots.clone(), engine.current.size_bytes());
    // A copy must not hold what a crash could take from the volume.
    Some(OpenSnapshot { snapshots, id, size_bytes, is_temporary: true })
        .filter(|_| engine.commit().is_ok())
}

/// The caller holds the admin lock.
fn take(engine: &Engine, named: Option<(&str, u64)>) -> Result<SnapshotId> {
    engine.gate.check()?;
    let geometry = &engine.geometry;
    require_fitting_size(engine, engine.current.size_bytes())?;
    // A sweep rewrites a nugget of the area at once, and those never move.
    if (geometry.journal().data_blocks as usize) < geometry.nugget_flakes() {
        return Err(Error::invalid("this volume's journal is too small for snapshots"));
    }
    revert::finish(engine)?;
    // What a shrink has cut off must not be in the snapshot.
    resize::compact(engine)?;
    if !engine.roots.header().header.has_had_snapshots {
        require_room(engine)?;
        key_slots::change_header(engine, |keyed| {
            keyed.header.has_had_snapshots = true;
            Ok(())
        })?;
    }
    engine.snapshots.prepare(&lock_area(engine))?;
    engine.snapshots.add(&engine.ranges.lock_all(), named)
}

pub(super) fn require_fitting_size(engine: &Engine, size_bytes: u64) -> Result<()> {
    let limit_bytes = engine.geometry.max_size_with_snapshots_bytes();
    if size_bytes > limit_bytes {
        return Err(Error::invalid(format!(
            "a volume with snapshots has at most {limit_bytes} bytes"
        )));
    }
    Ok(())
}

/// So that a snapshot which cannot be taken leaves the volume readable by earlier releases.
fn require_room(engine: &Engine) -> Result<()> {
    engine.failover.leave_vanished_store();
    let (view, least) = (engine.view(), Snapshots::LEAST_NUGGETS);
    let mut root = view.root.clone();
    root.extend_snapshot_area(&engine.geometry, least)?;
    for (region, store) in root.regions().filter_map(|it| Some((it, view.store(it.store)?))) {
        let lacking_bytes = region.end_block().offset_bytes().saturating_sub(store.size_bytes()?);
        store.grow_to(region.end_block()).map_err(|error| match error.kind() {
            ErrorKind::NoSpace => Error::new(
                ErrorKind::NoSpace,
                format!(
                    "the store has no room for snapshots beyond the volume; enlarge it, or shrink the \
                     volume with `flexcrypt resize`, by {lacking_bytes} bytes and as much again as will change"
                ),
            ),
            _ => error,
        })?;
    }
    Ok(())
}

pub(crate) fn open(engine: &Engine, name: &str) -> Result<OpenSnapshot> {
    let (listed, snapshots) = (engine.snapshots.open(name)?, engine.snapshots.clone());
    Ok(OpenSnapshot {
        snapshots,
        id: listed.id,
        size_bytes: listed.size_bytes,
        is_temporary: false,
    })
}

pub(crate) fn list(engine: &Engine) -> Result<Vec<SnapshotInfo>> {
    let findings = engine.snapshots.inspect(&FlakeRanges::default(), false)?;
    let root = &engine.view().root;
    let infos = findings.snapshots.into_iter().map(|found| SnapshotInfo {
        name: found.listed.name,
        unix_seconds: found.listed.unix_seconds,
        size_bytes: found.listed.size_bytes,
        unique_bytes: bytes_of(found.unique_flakes),
        ciphers: found.crypts.into_iter().map(|id| root.crypt_name(id).to_owned()).collect(),
        damaged: found.is_damaged,
    });
    Ok(infos.collect())
}

pub(crate) fn delete(engine: &Engine, name: &str) -> Result<()> {
    let _admin = engine.lock_admin();
    engine.gate.check()?;
    revert::finish(engine)?;
    engine.snapshots.remove(&lock_area(engine), name)?;
    engine.commit()?;
    engine.advance_counter()
}

/// Frees a little of what no snapshot needs. The caller holds the admin lock.
pub(crate) fn collect_some(engine: &Engine) -> Result<()> {
    if engine.snapshots.is_empty()? {
        return release(engine);
    }
    engine.snapshots.collect_some(&lock_area(engine))?;
    // Only a checkpoint gives the space to the host.
    if engine.snapshots.has_garbage() { Ok(()) } else { engine.checkpointer.run() }
}

pub(crate) fn collect_all(engine: &Engine) -> Result<()> {
    while engine.snapshots.has_garbage() {
        let admin = engine.lock_admin();
        if engine.snapshots.has_garbage() {
            collect_some(engine)?;
        }
        admin.unlock_fair();
    }
    Ok(())
}

/// Whether a write that finds no space may find some on a second try.
pub(crate) fn can_free_space(engine: &Engine) -> bool {
    engine.snapshots.has_temporary() || engine.snapshots.has_garbage()
}

/// Makes a change. If that finds no space, temporary and deleted snapshots give up theirs for it.
pub(crate) fn with_space(engine: &Engine, change: impl Fn() -> Result<()>) -> Result<()> {
    let change = || revert::finish_before_write(engine).and_then(|()| change());
    let could = can_free_space(engine);
    match change() {
        Err(error) if error.kind() == ErrorKind::NoSpace && (could || can_free_space(engine)) => {
            engine.snapshots.end_temporary(None);
            collect_all(engine).and_then(|()| change())
        }
        outcome => outcome,
    }
}

/// Does away with the area and all that is in it. The caller holds the admin lock.
pub(super) fn release(engine: &Engine) -> Result<()> {
    let writers = engine.checkpointer.quiesce()?;
    let before = engine.view();
    engine.snapshots.release(&writers, || {
        engine.roots.replace(|view| {
            for id in RegionId::ALL.into_iter().filter(|&id| before.root.region(id).is_some()) {
                let root = view.root.region_mut(id);
                (root.snapshot_extents, root.snapshot_usage) = (Vec::new(), Usage::default());
                if let Some(region) = before.region(id) {
                    let mut tree = TreeWriter::new(region, Keycounts::random(&*engine.host)?);
                    tree.cut_snapshot_area(region)?;
                    root.top = tree.finish(region)?;
                }
            }
            view.root.snapshots = None;
            view.root.cut_sweep(view.nuggets().end);
            Ok(())
        })
    })?;
    before.stores().try_for_each(|(id, store)| {
        let in_store = before.regions().filter(|region| region.root.store == id);
        let extents: Vec<_> = in_store.flat_map(|it| it.root.snapshot_extents.clone()).collect();
        mirror::give_back(engine, store, &extents)
    })
}

/// Keeps the area from growing, for a caller who hands out or takes back blocks of a store.
pub(super) fn hold_area(engine: &Engine) -> Option<RangeGuard<'_>> {
    engine.view().root.snapshots.map(|_| engine.ranges.lock_all())
}

fn lock_area(engine: &Engine) -> RangeGuard<'_> {
    engine.ranges.lock(engine.geometry.snapshot_flakes())
}
