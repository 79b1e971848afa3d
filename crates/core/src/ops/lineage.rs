//! Whether a volume went on from the state that a backup holds.
//!
//! A backup is of the commit at which the volume lay closed or crashed, which the next open notes,
//! or of one that the writer itself notes. So a branch knows each of its own backups, though most
//! are taken read-only, and a copy that parted from it earlier does not.

use super::restore::LockedBackup;
use crate::engine::Engine;
use crate::{Kinship, Point, Result};

pub(crate) fn kinship(engine: &Engine, point: Point) -> Kinship {
    let head = Point::of(engine.log.head());
    engine.view().root.history.kinship(head, point)
}

pub(crate) fn kinship_to_summary(engine: &Engine, backup: &LockedBackup) -> Kinship {
    let keyed = engine.roots.header();
    match backup.open(&keyed.key, &*engine.view().metadata_crypt) {
        Some((_, _, root)) => kinship(engine, Point::of(root.head)),
        // One of the two was rekeyed, which raised the version of its header.
        None if backup.header_version() < keyed.header.stamp.version => Kinship::Descends,
        None => Kinship::Older,
    }
}

pub(crate) fn note_backup(engine: &Engine, point: Point) -> Result<()> {
    let _admin = engine.lock_admin();
    if engine.gate.is_shut() {
        return Ok(());
    }
    let root = &engine.view().root;
    if root.history.has(point) && Point::of(root.head) == point {
        return Ok(());
    }
    engine.roots.replace(|view| {
        view.root.history.add(point);
        Ok(())
    })
}
