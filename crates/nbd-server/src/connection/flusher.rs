//! Answers a connection's flushes and FUA writes from a thread of their own, so that requests
//! behind them go on.
//!
//! A request is answered only by a flush that began after it was queued. All that queue up during
//! one flush share the next.

use parking_lot::{Condvar, Mutex};

use super::session::{Reply, Session};

const MAX_WAITING: usize = 1024;

pub(super) struct Flusher<'a> {
    session: &'a Session<'a>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    cookies: Vec<u64>,
    closed: bool,
}

impl<'a> Flusher<'a> {
    pub(super) fn new(session: &'a Session<'a>) -> Self {
        Self { session, state: Mutex::default(), changed: Condvar::new() }
    }

    pub(super) fn is_full(&self) -> bool {
        self.state.lock().cookies.len() >= MAX_WAITING
    }

    /// Queues a request for its reply, waiting for room. Some thread must be in [`Self::run`].
    pub(super) fn submit(&self, cookie: u64) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.cookies.len() >= MAX_WAITING);
        state.cookies.push(cookie);
        drop(state);
        self.changed.notify_all();
    }

    /// Lets [`Self::run`] return once the queue is empty.
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    pub(super) fn run(&self) {
        let (mut cookies, mut replies) = (Vec::new(), Vec::new());
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| state.cookies.is_empty() && !state.closed);
            if state.cookies.is_empty() {
                return;
            }
            std::mem::swap(&mut state.cookies, &mut cookies);
            drop(state);
            self.changed.notify_all();

            let error = self.session.flush();
            replies.clear();
            for cookie in cookies.drain(..) {
                replies.extend_from_slice(Reply::simple(cookie, error).head());
            }
            // The link tells the connection's own thread of a failure.
            let _ = self.session.link.send(&replies, &[], None);
        }
    }
}
