//! The background thread that converts, fills and heals nuggets.
//!
//! It runs flat out while no client is asking for anything, and otherwise takes a fixed share of the
//! time, which suits a slow board and a fast server alike. It is apart from the worker so that a slow
//! cipher never holds up a checkpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use flexcrypt_core::Volume as Engine;
use parking_lot::Mutex;

use crate::background::worker::WorkerSignal;
use crate::{Error, ErrorKind, Result, SweepStatus};

/// Rest per unit of work while clients are busy: for a sweep, and for what reads asked for.
const SWEEP_REST: u32 = 7;
const ON_READ_REST: u32 = 40;
/// Clients count as busy for this long after a request.
const BUSY_FOR: Duration = Duration::from_millis(100);
/// Bounds one rest, so that a step which mostly waited for a lock does not stall the sweep.
const MAX_REST: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// The pause after a first failure. It doubles with each further one, up to `RETRY_AFTER`.
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// A wait ends once the store has failed so many steps in a row.
const WAIT_ATTEMPTS: u64 = 5;
const POLL: Duration = Duration::from_millis(20);

/// How other threads steer the converter and hear from it.
#[derive(Default)]
pub(crate) struct ConverterControl {
    signal: Arc<WorkerSignal>,
    paused: AtomicBool,
    /// Zero for no limit.
    limit_bytes_per_second: AtomicU64,
    waiters: AtomicUsize,
    failures: Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    total: u64,
    in_a_row: u64,
    last: Option<(ErrorKind, String)>,
}

impl ConverterControl {
    pub fn signal(&self) -> &Arc<WorkerSignal> {
        &self.signal
    }

    pub fn pause(&self, paused: bool) {
        self.paused.store(paused, Relaxed);
        self.signal.notify();
    }

    pub fn is_paused(&self) -> bool {
        self.paused.load(Relaxed)
    }

    pub fn set_limit(&self, bytes_per_second: Option<u64>) {
        let limit = bytes_per_second.map_or(0, |limit| limit.max(1));
        self.limit_bytes_per_second.store(limit, Relaxed);
    }

    pub fn limit(&self) -> Option<u64> {
        Some(self.limit_bytes_per_second.load(Relaxed)).filter(|&limit| limit > 0)
    }

    /// Returns once no sweep is left, or with a failure. An I/O error may pass, so it gets a few
    /// tries. A pause does not hold it up.
    pub fn wait(
        &self,
        engine: &Engine,
        mut progress: impl FnMut(&SweepStatus) -> Result<()>,
    ) -> Result<()> {
        let failures_before = self.failures.lock().total;
        self.waiters.fetch_add(1, Relaxed);
        self.signal.notify();
        let outcome = loop {
            let Some(sweep) = engine.sweep_status() else { break Ok(()) };
            if let Failures { total, in_a_row, last: Some((kind, message)) } =
                &*self.failures.lock()
                && *total > failures_before
                && (*kind != ErrorKind::Io || *in_a_row >= WAIT_ATTEMPTS || engine.is_read_only())
            {
                break Err(Error::new(*kind, message.clone()));
            }
            if engine.is_read_only() {
                let problem = "the volume is closed or read-only; its background work resumes when it \
                               is next opened for writing";
                break Err(Error::new(ErrorKind::ReadOnly, problem));
            }
            if let Err(error) = progress(&sweep) {
                break Err(error);
            }
            std::thread::sleep(POLL);
        };
        self.waiters.fetch_sub(1, Relaxed);
        outcome
    }

    fn is_held(&self) -> bool {
        self.paused.load(Relaxed) && self.waiters.load(Relaxed) == 0
    }

    /// Gives the pause before the next try.
    fn note_failure(&self, error: &Error) -> Duration {
        let mut failures = self.failures.lock();
        if failures.last.as_ref().is_none_or(|(kind, _)| *kind != error.kind()) {
            tracing::warn!("background conversion failed and will be retried: {error}");
        }
        let pause = FIRST_RETRY * (1 << failures.in_a_row.min(8));
        failures.total += 1;
        failures.in_a_row += 1;
        failures.last = Some((error.kind(), error.to_string()));
        pause.min(RETRY_AFTER)
    }
}

pub(crate) fn run(engine: &Engine, converter: &ConverterControl) {
    let (mut requests, mut busy_until) = (engine.requests_served(), Instant::now());
    let (mut wake, mut listening) = (Instant::now(), true);
    while converter.signal.wait(wake, listening) {
        if converter.is_held() || engine.is_read_only() || !engine.has_conversions() {
            (wake, listening) = (Instant::now() + RETRY_AFTER, true);
            continue;
        }
        let (start, sweeping) = (Instant::now(), engine.sweep_status().is_some());
        if let Err(error) = engine.convert_step() {
            (wake, listening) = (Instant::now() + converter.note_failure(&error), false);
            continue;
        }
        converter.failures.lock().in_a_row = 0;

        let now = Instant::now();
        if std::mem::replace(&mut requests, engine.requests_served()) != requests {
            busy_until = now + BUSY_FOR;
        }
        let share = if sweeping { SWEEP_REST } else { ON_READ_REST };
        let rest =
            if now < busy_until { ((now - start) * share).min(MAX_REST) } else { Duration::ZERO };
        let step_seconds =
            converter.limit().map_or(0.0, |limit| f64::from(engine.nugget_bytes()) / limit as f64);
        let paced = start + Duration::from_secs_f64(step_seconds).min(MAX_REST);
        (wake, listening) = (paced.max(now + rest), false);
    }
}
