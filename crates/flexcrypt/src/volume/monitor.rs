//! The thread that logs and saves an open volume's health, and takes back a store that returns.

use std::time::{Duration, Instant};

use flexcrypt_core::Volume as Engine;

use super::host::{SystemHost, header_of};
use crate::health::log_line;
use crate::health::note::HealthNote;

const TICK: Duration = Duration::from_secs(1);
/// After a line about a flood, the next waits so long.
const SUMMING: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A store that fails again after each return is tried ever less often, up to this.
const MAX_PAUSE: Duration = Duration::from_secs(600);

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
