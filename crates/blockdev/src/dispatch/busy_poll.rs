//! Staying awake for a client that has been answering at once.
//!
//! Putting a thread to sleep and waking it can take longer than serving a request, above all in a
//! virtual machine. So after a short wait, the next one is spent polling. One long wait ends that,
//! so a client that is slow or idle costs nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};

const LONGEST_POLL: Duration = Duration::from_micros(100);

/// The waits for one client.
#[derive(Default)]
pub struct BusyPoll {
    last_wait_was_short: AtomicBool,
}

impl BusyPoll {
    /// Calls `receive`, telling it whether it may sleep, until it has an answer.
    pub fn wait<T>(&self, mut receive: impl FnMut(bool) -> Result<T>) -> Result<T> {
        let start = Instant::now();
        while self.last_wait_was_short.load(Relaxed) && start.elapsed() < LONGEST_POLL {
            match receive(false) {
                // The client, or a worker, may be waiting for this very core.
                Err(Errno::AGAIN) => std::thread::yield_now(),
                answer => return answer,
            }
        }
        let answer = receive(true);
        self.last_wait_was_short.store(start.elapsed() < LONGEST_POLL, Relaxed);
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_wait_ends_the_polling() {
        let busy_poll = BusyPoll { last_wait_was_short: true.into() };
        for may_poll in [true, false] {
            let mut polls = 0;
            let outcome = busy_poll.wait(|may_sleep| {
                if !may_sleep {
                    polls += 1;
                    return Err(Errno::AGAIN);
                }
                std::thread::sleep(LONGEST_POLL);
                Ok(7)
            });
            assert!(outcome == Ok(7) && (may_poll || polls == 0));
        }
    }
}
