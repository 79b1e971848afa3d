//! Answers a connection's flushes and FUA writes from a thread of their own, so that requests
//! behind them go on.
//!
//! A request is answered only by a flush that began after it was queued. All that queue up during
//! one flush share the next.

use flexcrypt::ErrorKind;
use parking_lot::{Condvar, Mutex};

use super::DiskHandle;

const MAX_WAITING: usize = 1024;

/// The requests that wait for a flush, by the tags that their front end gave them.
#[derive(Default)]
pub struct Flusher {
    state: Mutex<FlushQueue>,
    changed: Condvar,
}

#[derive(Default)]
struct FlushQueue {
    tags: Vec<u64>,
    closed: bool,
}

impl Flusher {
    /// Whether [`Self::submit`] would wait.
    pub fn is_full(&self) -> bool {
        self.state.lock().tags.len() >= MAX_WAITING
    }

    /// Queues a request for its reply, waiting for room. Some thread must be in [`Self::run`].
    pub fn submit(&self, tag: u64) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.tags.len() >= MAX_WAITING);
        state.tags.push(tag);
        drop(state);
        self.changed.notify_all();
    }

    /// Lets [`Self::run`] return once the queue is empty.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    /// Flushes `disk`, and gives `answer` the outcome with the requests that it is for.
    pub fn run(
        &self,
        disk: &DiskHandle<'_>,
        mut answer: impl FnMut(&[u64], Result<(), ErrorKind>),
    ) {
        let mut tags = Vec::new();
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| state.tags.is_empty() && !state.closed);
            if state.tags.is_empty() {
                return;
            }
            std::mem::swap(&mut state.tags, &mut tags);
            drop(state);
            self.changed.notify_all();
            answer(&tags, disk.flush());
            tags.clear();
        }
    }
}
