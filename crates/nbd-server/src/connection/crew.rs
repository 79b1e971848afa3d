//! The workers that overlap one connection's requests on a slow disk.
//!
//! They belong to the connection, so a client that takes no replies blocks nobody else's. They
//! start on demand, within the server's limit, and leave when idle. While a job is queued, at
//! least one worker exists.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Scope};
use std::time::Duration;

use flexcrypt_nbd_wire::transmission::Request;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::flusher::Flusher;
use super::session::{Session, data_bytes};
use crate::buffers::{Buffer, capacity_bytes};

const MAX_WORKERS: usize = 16;
const MAX_JOBS: usize = 64;
/// A connection's share of the pool, unless a single request needs more.
const MAX_JOB_BYTES: usize = 8 << 20;
const IDLE_TIME: Duration = Duration::from_secs(5);

/// A checked request, with all of its data or room for it.
pub(super) struct Job<'a> {
    pub(super) request: Request,
    pub(super) buffer: Option<Buffer<'a>>,
}

pub(super) struct Crew<'a> {
    session: &'a Session<'a>,
    flusher: &'a Flusher<'a>,
    state: Mutex<State<'a>>,
    job_queued: Condvar,
    job_done: Condvar,
}

#[derive(Default)]
struct State<'a> {
    queue: VecDeque<Job<'a>>,
    /// Jobs that are queued or being served, and the pool's memory that they hold.
    jobs: usize,
    job_bytes: usize,
    workers: usize,
    closed: bool,
}

impl State<'_> {
    fn has_room(&self, request: &Request) -> bool {
        self.jobs == 0 || (self.jobs < MAX_JOBS && self.job_bytes + cost(request) <= MAX_JOB_BYTES)
    }
}

fn cost(request: &Request) -> usize {
    capacity_bytes(data_bytes(request))
}

impl<'a> Crew<'a> {
    pub(super) fn new(session: &'a Session<'a>, flusher: &'a Flusher<'a>) -> Self {
        let (job_queued, job_done) = (Condvar::new(), Condvar::new());
        Self { session, flusher, state: Mutex::default(), job_queued, job_done }
    }

    pub(super) fn has_room(&self, request: &Request) -> bool {
        self.state.lock().has_room(request)
    }

    pub(super) fn wait_for_room(&self, request: &Request) {
        self.job_done.wait_while(&mut self.state.lock(), |state| !state.has_room(request));
    }

    /// Queues a job for which there is room, or gives it back if no worker is to be had.
    pub(super) fn submit<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        job: Job<'a>,
    ) -> Result<(), Job<'a>> {
        let mut state = self.state.lock();
        if state.workers <= state.jobs && state.workers < MAX_WORKERS && self.hire(scope) {
            state.workers += 1;
        }
        if state.workers == 0 {
            return Err(job);
        }
        state.jobs += 1;
        state.job_bytes += cost(&job.request);
        state.queue.push_back(job);
        drop(state);
        self.job_queued.notify_one();
        Ok(())
    }

    /// Waits for the jobs to be done, and dismisses the workers.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        self.job_done.wait_while(&mut state, |state| state.jobs > 0);
        state.closed = true;
        self.job_queued.notify_all();
    }

    fn hire<'s>(&'s self, scope: &'s Scope<'s, '_>) -> bool {
        let server = self.session.link.server;
        let work = move || {
            self.work();
            server.workers.fetch_sub(1, Relaxed);
        };
        let hired = server.workers.fetch_add(1, Relaxed) < server.limits.workers
            && thread::Builder::new().name("nbd-worker".into()).spawn_scoped(scope, work).is_ok();
        if !hired {
            server.workers.fetch_sub(1, Relaxed);
        }
        hired
    }

    fn work(&self) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.queue.pop_front() {
                let cost = cost(&job.request);
                MutexGuard::unlocked(&mut state, || self.serve(job));
                state.jobs -= 1;
                state.job_bytes -= cost;
                self.job_done.notify_one();
            } else if state.closed
                || (self.job_queued.wait_for(&mut state, IDLE_TIME).timed_out()
                    && state.queue.is_empty())
            {
                state.workers -= 1;
                return;
            }
        }
    }

    fn serve(&self, Job { request, mut buffer }: Job<'a>) {
        let link = self.session.link;
        // A client that was cut off may be back already, and an old write must not undo a new one.
        if link.check_unbroken().is_err() {
            return;
        }
        let data = buffer.as_deref_mut().unwrap_or_default();
        match self.session.serve(&request, data).reply {
            // The link tells the connection's own thread of a failure.
            Some(reply) => drop(link.send(reply.head(), &data[..reply.data_bytes()], None)),
            None => self.flusher.submit(request.cookie),
        }
    }
}
