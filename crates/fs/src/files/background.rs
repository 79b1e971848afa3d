//! The work that goes on beside the requests.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use super::Filesystem;
use crate::Result;

/// How often changes go to the volume unasked.
const TICK: Duration = Duration::from_secs(2);

impl Filesystem {
    /// Finishes what was cut short last time, and saves every few seconds, until `stops_within`
    /// says yes. That may wait for as long as it is given.
    ///
    /// `had_crashed` comes from [`mark_in_use`](Self::mark_in_use), and this gives whether
    /// [`unmark_in_use`](Self::unmark_in_use) may follow.
    pub fn maintain(&self, had_crashed: bool, stops_within: impl Fn(Duration) -> bool) -> bool {
        // A full host fails every tick in the same way, which is worth one line.
        let last_complaint = RefCell::new(None);
        let report = |outcome: Result<()>| {
            let complaint = outcome.err().map(|error| error.to_string());
            if last_complaint.replace(complaint.clone()) != complaint {
                complaint.inspect(|complaint| tracing::warn!("{complaint}"));
            }
        };
        let last_tick = Cell::new(Instant::now());
        let go_on = || {
            if last_tick.get().elapsed() >= TICK {
                report(self.tick());
                last_tick.set(Instant::now());
            }
            !stops_within(Duration::ZERO)
        };
        report(self.resume_conversions(&go_on));
        let mut is_clean = !had_crashed;
        if had_crashed {
            report(self.trim_free_space(&go_on).map(|is_done| is_clean = is_done));
        }
        while !stops_within(TICK) {
            report(self.tick());
        }
        is_clean
    }
}
