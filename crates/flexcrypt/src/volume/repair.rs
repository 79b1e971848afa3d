//! Repairing a volume, and keeping a record of its damage.

use crate::store::{Intent, LockedStore};
use crate::{CheckReport, Location, Result, Volume};

impl Volume {
    /// Like [`check`](Self::check), but mends what has a good second copy and records the rest as
    /// lost. Lost ranges give read errors until they are overwritten. The report tells what is left.
    pub fn repair(&self, mut progress: impl FnMut(u64, u64) -> Result<()>) -> Result<CheckReport> {
        self.open_engine()?.repair(&mut progress).inspect(|report| self.record_check(report))
    }

    /// The commits that [salvage](crate::OpenOptions::salvage) left out when it opened the volume.
    pub fn lost_commits(&self) -> u64 {
        self.engine().map_or(0, |engine| engine.recovery().lost_commits)
    }

    /// Stores what a volume that is now closed had found and could not record itself.
    pub(crate) fn record_damage_in(&self, locations: &[Location]) {
        let Ok(Some(note)) = self.engine().map(|engine| engine.unsaved_damage_note()) else {
            return;
        };
        let advice = "run `flexcrypt check` before you drop either copy";
        if !self.host.records_damage {
            tracing::warn!("the volume will not remember the damage to its mirror; {advice}");
            return;
        }
        for location in locations {
            let write = |store: LockedStore| note.write_to(store.device());
            if let Err(error) = LockedStore::open(location, Intent::Write).and_then(write) {
                tracing::warn!("cannot save the note of the damage ({error}); {advice}");
            }
        }
    }
}
