//! The methods for snapshots. Each is a function in `ops`.

use super::Volume;
use crate::ops::{revert, snapshot};
use crate::{Backup, Image, OpenSnapshot, Result, SnapshotInfo};

impl Volume {
    /// Whether an overwrite may need space, for what a snapshot keeps. This never waits.
    pub fn keeps_snapshots(&self) -> bool {
        self.engine.view().root.snapshots.is_some()
    }

    /// Takes a snapshot of every write that has returned, and makes it durable.
    ///
    /// # Errors
    /// If the name is not fit or is taken, or the store has no room or fails.
    pub fn create_snapshot(&self, name: &str, unix_seconds: u64) -> Result<()> {
        snapshot::create(&self.engine, name, unix_seconds)
    }

    /// The snapshots, oldest first. This reads their whole index.
    ///
    /// # Errors
    /// If their metadata is damaged or the store fails.
    pub fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        snapshot::list(&self.engine)
    }

    /// Their names alone, which is quick.
    ///
    /// # Errors
    /// The same.
    pub fn snapshot_names(&self) -> Result<Vec<String>> {
        Ok(self.engine.snapshots.listed()?.into_iter().map(|it| it.name).collect())
    }

    /// Deletes a snapshot. [Background work](Self::convert_step) frees its space.
    ///
    /// # Errors
    /// If there is none of this name, it is open, or the store fails.
    pub fn delete_snapshot(&self, name: &str) -> Result<()> {
        snapshot::delete(&self.engine, name)
    }

    /// Does that work now.
    ///
    /// # Errors
    /// If the store fails.
    pub fn free_deleted_snapshots(&self) -> Result<()> {
        snapshot::collect_all(&self.engine)
    }

    /// Gives the volume the data of a snapshot, all or nothing. Any part past its end becomes zeros.
    ///
    /// # Errors
    /// If there is none of this name, it is larger than the volume, it is damaged and the caller does
    /// not `accept_damage`, or the store has no room or fails.
    pub fn revert_to_snapshot(&self, name: &str, accept_damage: bool) -> Result<()> {
        revert::revert(&self.engine, name, accept_damage)
    }

    /// Opens a snapshot for [`image`](Self::image).
    ///
    /// # Errors
    /// If there is none of this name, or their list cannot be read.
    pub fn open_snapshot(&self, name: &str) -> Result<OpenSnapshot> {
        snapshot::open(&self.engine, name)
    }

    /// Takes a snapshot with no name, if the volume has had snapshots, takes writes and has room.
    pub fn temporary_snapshot(&self) -> Option<OpenSnapshot> {
        snapshot::create_temporary(&self.engine)
    }

    /// The content of a snapshot of this volume, or else of the volume itself.
    pub fn image<'a>(&'a self, snapshot: Option<&'a OpenSnapshot>) -> Image<'a> {
        Image::new(&self.engine, snapshot)
    }

    /// A [backup](Self::backup) of that content, with the volume's present keys and settings.
    pub fn backup_of<'a>(&'a self, snapshot: Option<&'a OpenSnapshot>) -> Backup<'a> {
        Backup::new(&self.engine, self.image(snapshot))
    }
}
