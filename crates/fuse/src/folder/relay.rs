//! Which of the threads listens for the kernel's next request.
//!
//! A program that makes one call after another spends most of its time waiting for a sleeping thread
//! to wake. So one thread listens, and after an answer it looks for the next request for a moment
//! before it sleeps. The others stay away from the device, where the kernel would wake them in vain.
//! One of them takes over when the listener starts on slow work, or turns out to be stuck.

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long the listener looks for the next request.
const POLL_TIME: Duration = Duration::from_micros(150);
/// After how long a quick request counts as stuck.
const PATIENCE: Duration = Duration::from_millis(2);
/// After looking in vain, it sleeps at once up to this many times. On a busy machine the program
/// may be waiting for the very core that the listener spins on.
const MAX_REST: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// It works on what is probably in memory.
    Quick,
    /// It may wait for the store, or is worth another core.
    Slow,
}

#[derive(Default)]
struct RelayState {
    /// Of the threads that have had a request. The others listen too, until they get one.
    listeners: usize,
    requests: u64,
    needs_listener: bool,
    is_watched: bool,
    has_ended: bool,
    /// How often to sleep without looking first, and what that will be after the next miss.
    rest: u32,
    next_rest: u32,
}

#[derive(Default)]
pub struct Relay {
    state: Mutex<RelayState>,
    changed: Condvar,
    /// Absent where there is no core to spare.
    device: OnceLock<Weak<OwnedFd>>,
}

/// Lets the other threads go when its thread ends, as a listener does at the unmount.
struct Membership(Arc<Relay>);

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.state.lock().has_ended = true;
        self.0.changed.notify_all();
    }
}

thread_local! {
    static MEMBERSHIP: OnceCell<Membership> = const { OnceCell::new() };
}

/// Drop this after the answer. That returns when it is this thread's turn to listen again.
pub struct Turn<'a>(&'a Relay);

impl Relay {
    pub fn poll_on(&self, device: Weak<OwnedFd>) {
        if std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
            let _ = self.device.set(device);
        }
    }

    pub fn begin(self: &Arc<Self>, pace: Pace) -> Turn<'_> {
        let is_new =
            MEMBERSHIP.with(|it| it.get().is_none() && it.set(Membership(self.clone())).is_ok());
        let mut state = self.state.lock();
        state.listeners -= usize::from(!is_new);
        state.requests += 1;
        if state.listeners == 0 && (pace == Pace::Slow || !state.is_watched) {
            state.needs_listener |= pace == Pace::Slow;
            self.changed.notify_one();
        }
        Turn(self)
    }

    /// Waits until a listener is needed. While requests come, one of the waiting threads checks
    /// that they keep coming.
    fn stand_by(&self, state: &mut MutexGuard<'_, RelayState>) {
        let mut seen = state.requests;
        while !(state.has_ended || state.listeners == 0 && state.needs_listener) {
            if state.is_watched || (state.requests == seen && state.listeners > 0) {
                self.changed.wait(state);
                continue;
            }
            (seen, state.is_watched) = (state.requests, true);
            let has_waited = self.changed.wait_for(state, PATIENCE).timed_out();
            state.is_watched = false;
            state.needs_listener |= has_waited && state.requests == seen && state.listeners == 0;
        }
    }

    /// Gives whether a request came in time.
    fn poll_briefly(device: &OwnedFd) -> bool {
        let (start, mut asked) = (Instant::now(), [PollFd::new(device, PollFlags::IN)]);
        while poll(&mut asked, Some(&Timespec::default())) == Ok(0) {
            if start.elapsed() > POLL_TIME {
                return false;
            }
        }
        true
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if state.listeners > 0 {
            self.0.stand_by(&mut state);
        }
        (state.listeners, state.needs_listener) = (state.listeners + 1, false);
        if state.rest > 0 {
            state.rest -= 1;
        } else if let Some(device) = self.0.device.get().and_then(Weak::upgrade) {
            let has_come = MutexGuard::unlocked(&mut state, || Relay::poll_briefly(&device));
            (state.rest, state.next_rest) = match has_come {
                true => (0, state.next_rest / 2),
                false => (state.next_rest, (2 * state.next_rest + 1).min(MAX_REST)),
            };
        }
    }
}
