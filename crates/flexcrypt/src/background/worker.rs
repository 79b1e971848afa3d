//! The background threads of a writable volume, and the loop of the one that drives
//! the engine's steps and its timer.
//!
//! The timer fires even while steps keep coming. A failure is logged once and retried at growing
//! intervals, however often the engine signals.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use flexcrypt_core::Volume as Engine;
use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

const TICK: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// How the engine wakes the worker.
#[derive(Default)]
pub(crate) struct WorkerSignal {
    state: Mutex<SignalState>,
    changed: Condvar,
}

#[derive(Default)]
struct SignalState {
    notified: bool,
    stopped: bool,
}

impl WorkerSignal {
    pub fn notify(&self) {
        self.state.lock().notified = true;
        self.changed.notify_one();
    }

    /// Waits for `deadline`, or for a notification if `listening`. False means stop.
    pub fn wait(&self, deadline: Instant, listening: bool) -> bool {
        let mut state = self.state.lock();
        let asleep = |state: &mut SignalState| !(state.stopped || listening && state.notified);
        self.changed.wait_while_until(&mut state, asleep, deadline);
        state.notified = false;
        !state.stopped
    }
}

pub(crate) struct Worker {
    signal: Arc<WorkerSignal>,
    thread: JoinHandle<()>,
}

impl Worker {
    /// Runs `work`, which must return once `signal` says so.
    pub fn start(
        name: &str,
        signal: Arc<WorkerSignal>,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let thread = thread::Builder::new()
            .name(name.into())
            .spawn(work)
            .map_err(|error| Error::io("start the volume's background thread", error))?;
        Ok(Self { signal, thread })
    }

    /// Returns once the present step has ended.
    pub fn stop(self) {
        self.signal.state.lock().stopped = true;
        self.signal.changed.notify_one();
        if self.thread.join().is_err() {
            tracing::error!("the volume's background thread had panicked");
        }
    }
}

pub(crate) fn run(engine: &Engine, signal: &WorkerSignal) {
    let mut next_tick = Instant::now() + TICK;
    let mut wake = next_tick;
    let mut pause: Option<Duration> = None;
    let mut logged = None;
    let mut counted = Instant::now();
    while signal.wait(wake, pause.is_none()) {
        let due = Instant::now() >= next_tick;
        let ticked = if due {
            engine.tick().and_then(|()| count_if_due(engine, &mut counted))
        } else {
            Ok(())
        };
        if due {
            next_tick = Instant::now() + TICK;
        }
        // A step may free the very room that the tick lacked, so it runs either way.
        match ticked.and(engine.step()) {
            Ok(more) => {
                pause = None;
                wake = if more { Instant::now() } else { next_tick };
                if due && !more {
                    logged = None;
                }
            }
            Err(error) => {
                if logged.replace(error.kind()) != Some(error.kind()) {
                    tracing::warn!("background work failed and will be retried: {error}");
                }
                let longer = pause.map_or(FIRST_PAUSE, |pause| TICK.min(pause * 2));
                pause = Some(longer);
                wake = Instant::now() + longer;
            }
        }
    }
}

/// Moves a counter that flushes leave alone.
fn count_if_due(engine: &Engine, last: &mut Instant) -> Result<()> {
    let is_due = |seconds: u32| last.elapsed().as_secs() >= seconds.into();
    if engine.counter_interval_seconds().is_some_and(is_due) && !engine.is_read_only() {
        engine.advance_counter()?;
        *last = Instant::now();
    }
    Ok(())
}
