//! Repairing a volume.

use crate::{CheckReport, Result, Volume};

impl Volume {
    /// Like [`check`](Self::check), but mends what has a good second copy and records the rest as
    /// lost. Lost ranges give read errors until they are overwritten. The report tells what is left.
    pub fn repair(&self, mut progress: impl FnMut(u64, u64) -> Result<()>) -> Result<CheckReport> {
        self.open_engine()?.repair(&mut progress)
    }

    /// The commits that [salvage](crate::OpenOptions::salvage) left out when it opened the volume.
    pub fn lost_commits(&self) -> u64 {
        self.engine.recovery().lost_commits
    }
}
