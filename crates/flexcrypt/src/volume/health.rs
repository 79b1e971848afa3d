//! What a volume tells of its faults and its last check.

use crate::health::note::HealthNote;
use crate::health::{FileNamer, Health, LastCheck};
use crate::store::{Intent, LockedStore};
use crate::{CheckReport, Header, Location, Result, Volume};

impl Health {
    /// As a volume that is closed has left it. This needs no secret.
    pub fn read(location: &Location) -> Result<Self> {
        let volume_id = Header::read(location)?.volume_id;
        Ok(HealthNote::read(&[LockedStore::open(location, Intent::Peek)?], &volume_id).health())
    }
}

impl Volume {
    /// Its faults, and its last check.
    #[doc(hidden)]
    pub fn health(&self) -> Result<Health> {
        let engine = self.engine()?;
        Ok(Health {
            failure: engine.failure(),
            ..self.host.health.update(engine.take_store_reports())
        })
    }

    /// Puts the outcome of a whole check on record.
    #[doc(hidden)]
    pub fn record_check(&self, report: &CheckReport) {
        let Ok(health) = self.health() else { return };
        let missing = health.stores.iter().filter(|store| store.is_missing).count() as u64;
        let check = LastCheck {
            unix_seconds: crate::unix_time().as_secs(),
            damaged_bytes: report.damaged_bytes,
            bad_copies: report.bad_copies.saturating_sub(missing),
        };
        let is_damaged = report.damaged_bytes > report.unreadable_bytes
            || !(report.damaged_snapshots.is_empty() || report.snapshots_unreadable)
            || report.snapshots_lost;
        self.host.health.checked(check, is_damaged, !report.is_clean());
    }

    /// Has the log name files, or with `None` no more. It first logs what has gathered.
    #[doc(hidden)]
    pub fn name_files_in_log(&self, namer: Option<FileNamer>) {
        self.host.log.flush(&self.host.name());
        self.host.log.name_files(namer);
    }

    /// For a volume that is about to be closed: from its next opening on, writers keep a heartbeat.
    #[doc(hidden)]
    pub fn mark_multi_host(&self) -> Result<()> {
        self.open_engine()?.set_multi_host(true)
    }
}
