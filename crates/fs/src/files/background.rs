//! The work that goes on beside the requests.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Filesystem;
use crate::Result;

/// How often changes go to the volume unasked.
const TICK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Call {
    #[default]
    None,
    Work,
    Stop,
}

/// Wakes the background, or ends all long work.
#[derive(Default)]
pub struct Alarm {
    call: Mutex<Call>,
    changed: Condvar,
}

impl Alarm {
    pub fn ring(&self) {
        self.raise(Call::Work);
    }

    pub fn goes_on(&self) -> bool {
        *self.call.lock() != Call::Stop
    }

    fn raise(&self, call: Call) {
        let mut last = self.call.lock();
        *last = call.max(*last);
        self.changed.notify_all();
    }

    fn wait_until(&self, deadline: Instant) {
        let mut call = self.call.lock();
        self.changed.wait_while_until(&mut call, |call| *call == Call::None, deadline);
        if *call == Call::Work {
            *call = Call::None;
        }
    }
}

impl Filesystem {
    /// Finishes what was cut short last time, deletes large files, and saves every few seconds,
    /// until [`stop_long_work`](Self::stop_long_work).
    pub fn maintain(&self) {
        // A full host fails every round in the same way, which is worth one line.
        let last_complaint = RefCell::new(None);
        let report = |outcome: Result<()>| {
            let complaint = outcome.err().map(|error| error.to_string());
            if last_complaint.replace(complaint.clone()) != complaint {
                complaint.inspect(|complaint| tracing::warn!("{complaint}"));
            }
        };
        let (next_tick, has_freed) = (Cell::new(Instant::now() + TICK), Cell::new(false));
        let go_on = || {
            let mut outcome = None;
            if Instant::now() >= next_tick.get() {
                outcome = Some(self.tick());
                next_tick.set(Instant::now() + TICK);
            }
            let freed = self.delete_doomed().and_then(|did| Ok(did || self.store()?.free_some()?));
            has_freed.set(matches!(freed, Ok(true)));
            freed.err().map(Err).or(outcome).into_iter().for_each(report);
            self.alarm.goes_on()
        };
        report(self.resume_conversions(&go_on));
        report(self.clear_litter(&go_on));
        while go_on() {
            if !has_freed.get() {
                self.alarm.wait_until(next_tick.get());
            }
        }
    }

    /// Ends [`maintain`](Self::maintain), and makes the requests that convert or trim give up. The
    /// next mount resumes the conversions.
    pub fn stop_long_work(&self) {
        self.alarm.raise(Call::Stop);
    }
}
