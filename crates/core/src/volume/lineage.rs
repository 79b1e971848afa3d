//! Whether a volume went on from the state that a backup holds.
//!
//! A backup is of the commit at which the volume lay closed or crashed, which the next open notes,
//! or of one that the writer itself notes. So a branch knows each of its own backups, though most
//! are taken read-only, and a copy that parted from it earlier does not.

use super::{LockedBackup, Volume};
use crate::Result;
use crate::format::history::{Kinship, Point};

impl Volume {
    /// How this volume stands to a backup of `point`.
    pub fn kinship(&self, point: Point) -> Kinship {
        let head = Point::of(self.log.lock().head);
        self.view().root.history.kinship(head, point)
    }

    /// The same for a backup of which only the summary is known.
    pub fn kinship_to_summary(&self, backup: &LockedBackup) -> Kinship {
        let keyed = self.header.lock().clone();
        match backup.point(&keyed.key, &*self.view().metadata_crypt) {
            Some(point) => self.kinship(point),
            // One of the two was rekeyed, which raised the version of its header.
            None if backup.header_version() < keyed.header.stamp.version => Kinship::Descends,
            None => Kinship::Older,
        }
    }

    /// Notes for good that a backup holds `point`. A volume that takes no writes stays there, and
    /// its next open notes it.
    ///
    /// # Errors
    /// If the store fails.
    pub fn note_backup(&self, point: Point) -> Result<()> {
        let _admin = self.admin.lock();
        if self.is_read_only() {
            return Ok(());
        }
        let root = &self.view().root;
        if root.history.has(point) && Point::of(root.head) == point {
            return Ok(());
        }
        self.replace_root(|view| {
            view.root.history.add(point);
            Ok(())
        })
    }

    /// Opening has noted its commit in memory. If that lies in the log, a second crash would leave
    /// nothing to tell it from the others there.
    pub(super) fn note_opening(&self) -> Result<()> {
        let has_new_root = self.log.lock().anchor.is_some();
        if self.recovery.replayed_commits == 0 || has_new_root {
            return Ok(());
        }
        self.replace_root(|_| Ok(()))
    }
}
