//! Watching over an open volume: logging and saving its health, and taking back a store that returns.

use std::time::{Duration, Instant};

use flexcrypt_core::Volume as Engine;

use super::host::{SystemHost, header_of};
use crate::health::note::HealthNote;
use crate::health::{FileNamer, Health, LastCheck, log_line, unix_time};
use crate::store::{Intent, LockedStore};
use crate::{CheckReport, Header, Location, Result, Volume, invalid};

const TICK: Duration = Duration::from_secs(1);
/// After a line about a flood, the next waits so long.
const SUMMING: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A store that fails again after each return is tried ever less often, up to this.
const MAX_PAUSE: Duration = Duration::from_secs(600);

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
            unix_seconds: unix_time().as_secs(),
            damaged_bytes: report.damaged_bytes,
            bad_copies: report.bad_copies.saturating_sub(missing),
        };
        let is_damaged = report.damaged_bytes > report.unreadable_bytes
            || !(report.damaged_snapshots.is_empty() || report.are_snapshots_unreadable)
            || report.has_lost_snapshots;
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

    /// Records where its two stores are now, so that either finds the other.
    pub fn remember_stores(&self) -> Result<()> {
        let stores = &self.host.stores;
        let place = |address: &str| {
            stores.location_of(address).ok_or_else(|| invalid("the store is not open"))
        };
        self.open_engine()?.rename_stores(&|address| place(address)?.address())?;
        stores.rename();
        Ok(())
    }
}

pub(super) fn resume(engine: &Engine, host: &SystemHost) {
    host.health.resume(HealthNote::read(&host.stores.all(), &engine.volume_id()));
}

/// A volume that was opened read-only saves only as it closes.
pub(super) fn save(engine: &Engine, host: &SystemHost) {
    let is_reader = engine.is_read_only() && engine.failure().is_none();
    host.health.update(engine.take_store_reports());
    match host.health.take_unsaved(is_reader) {
        Some(note) if !is_reader => engine.write_health_note(&note.encode(&engine.volume_id())),
        Some(note) if host.records_damage => {
            note.write_as_reader(&host.stores.all(), &engine.volume_id())
        }
        _ => {}
    }
}

pub(super) fn run(engine: &Engine, host: &SystemHost) {
    let (mut next_line, is_writer) = (Instant::now(), !engine.is_read_only());
    let mut search =
        StoreSearch { next: Instant::now() + LOOK_EVERY, pause: LOOK_EVERY, complaint: None };
    while host.watch_signal.wait(Instant::now() + TICK, false) {
        if Instant::now() >= next_line && host.log.flush(&host.name()) {
            next_line = Instant::now() + SUMMING;
        }
        if is_writer {
            save(engine, host);
        }
        if !engine.is_read_only() && !host.stays_alone && Instant::now() >= search.next {
            search.look(engine, host);
        }
    }
}

struct StoreSearch {
    next: Instant,
    pause: Duration,
    /// The last one that was logged.
    complaint: Option<String>,
}

impl StoreSearch {
    fn look(&mut self, engine: &Engine, host: &SystemHost) {
        let stores = host.health.update(engine.take_store_reports()).stores;
        let Some(address) = stores.into_iter().find(|it| it.is_missing).and_then(|it| it.address)
        else {
            if self.next.elapsed() > MAX_PAUSE {
                self.pause = LOOK_EVERY;
            }
            return;
        };
        self.next = Instant::now() + LOOK_EVERY;
        let Ok(device) = host.stores.reopen(&address, &engine.volume_id(), header_of) else {
            return;
        };
        let log = |text: &str| {
            tracing::warn!(
                "{}",
                log_line(&host.name(), format_args!("the store {address:?} {text}"))
            )
        };
        match engine.rejoin(host.stopwatch.watch(device)).map_err(|error| error.to_string()) {
            Ok(()) => {
                log("is back, and is being refilled");
                self.complaint = None;
            }
            Err(complaint) if self.complaint.as_ref() != Some(&complaint) => {
                log(&format!("is there, but cannot rejoin: {complaint}"));
                self.complaint = Some(complaint);
            }
            Err(_) => {}
        }
        self.pause = MAX_PAUSE.min(self.pause * 2);
        self.next = Instant::now() + self.pause;
    }
}
