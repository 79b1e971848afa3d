//! Staying awake for a client that has been answering at once.
//!
//! Putting a thread to sleep and waking it can take longer than serving a request, above all in a
//! virtual machine. So after a short wait, the next one is spent polling. One long wait ends that,
//! so a client that is slow or idle costs nothing.

use std::time::{Duration, Instant};

const LONGEST_POLL: Duration = Duration::from_micros(100);
/// While the disk has requests, there is bound to be work soon. This covers a flash disk's flush.
const LONGEST_POLL_FOR_DISK: Duration = Duration::from_micros(600);

/// The waits for one client.
pub struct BusyPoll {
    last_wait: Duration,
    waiting_since: Option<Instant>,
}

impl Default for BusyPoll {
    fn default() -> Self {
        Self { last_wait: Duration::MAX, waiting_since: None }
    }
}

impl BusyPoll {
    /// For a caller that has found nothing to do: whether to look again, and not to sleep.
    pub fn keeps_polling(&mut self, awaits_disk: bool) -> bool {
        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        let longest = if awaits_disk { LONGEST_POLL_FOR_DISK } else { LONGEST_POLL };
        let polls = self.last_wait < LONGEST_POLL_FOR_DISK && waited < longest;
        if polls {
            // The client, or a worker, may be waiting for this very core.
            std::thread::yield_now();
        }
        polls
    }

    /// For a caller that has found something.
    pub fn end_wait(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            self.last_wait = since.elapsed();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_wait_ends_the_polling() {
        let waiting_since = Instant::now().checked_sub(LONGEST_POLL_FOR_DISK);
        let mut busy_poll = BusyPoll { last_wait: Duration::ZERO, waiting_since };
        assert!(!busy_poll.keeps_polling(true));
        busy_poll.end_wait();
        assert!(!busy_poll.keeps_polling(true));
    }
}
