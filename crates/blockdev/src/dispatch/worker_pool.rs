//! The workers that overlap one connection's requests on a slow disk.
//!
//! They belong to the connection, so a client that takes no replies blocks nobody else's. They
//! start on demand, within the server's limit, and leave when idle. While a job is queued, at
//! least one worker exists.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Scope};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::buffers::{PooledBuffer, capacity_bytes};

const MAX_WORKERS: usize = 16;
const MAX_JOBS: usize = 64;
/// A connection's share of the pool, unless a single request needs more.
const MAX_JOB_BYTES: usize = 8 << 20;
const IDLE_TIME: Duration = Duration::from_secs(5);

/// A checked request, in its front end's terms, with all of its data or room for it.
pub type DiskJob<'a, R> = (R, Option<PooledBuffer<'a>>);

/// How many more workers the pools of one server may start.
pub struct WorkerLimit(AtomicUsize);

impl WorkerLimit {
    /// At most this many at one time.
    pub fn new(workers: usize) -> Self {
        Self(workers.into())
    }
}

/// The workers of one connection, for requests of type `R`.
pub struct WorkerPool<'a, R> {
    limit: &'a WorkerLimit,
    serve: &'a (dyn Fn(&R, &mut [u8]) + Sync),
    state: Mutex<JobQueue<'a, R>>,
    job_queued: Condvar,
    job_done: Condvar,
}

struct JobQueue<'a, R> {
    queue: VecDeque<DiskJob<'a, R>>,
    /// Jobs that are queued or being served, and the pool's memory that they hold.
    jobs: usize,
    job_bytes: usize,
    workers: usize,
    closed: bool,
}

impl<R> JobQueue<'_, R> {
    fn has_room(&self, data_bytes: usize) -> bool {
        let job_bytes = self.job_bytes + capacity_bytes(data_bytes);
        self.jobs == 0 || (self.jobs < MAX_JOBS && job_bytes <= MAX_JOB_BYTES)
    }
}

fn cost<R>((_, buffer): &DiskJob<'_, R>) -> usize {
    capacity_bytes(buffer.as_deref().map_or(0, <[u8]>::len))
}

impl<'a, R: Send> WorkerPool<'a, R> {
    /// Workers give each request and its data to `serve`, which also answers it.
    pub fn new(limit: &'a WorkerLimit, serve: &'a (dyn Fn(&R, &mut [u8]) + Sync)) -> Self {
        let state = JobQueue { queue: [].into(), jobs: 0, job_bytes: 0, workers: 0, closed: false };
        let (job_queued, job_done) = Default::default();
        Self { limit, serve, state: state.into(), job_queued, job_done }
    }

    /// Whether a job with this much data may be submitted.
    pub fn has_room(&self, data_bytes: usize) -> bool {
        self.state.lock().has_room(data_bytes)
    }

    /// Returns once it may.
    pub fn wait_for_room(&self, data_bytes: usize) {
        self.job_done.wait_while(&mut self.state.lock(), |state| !state.has_room(data_bytes));
    }

    /// Queues a job for which there is room, or gives it back if no worker is to be had.
    pub fn submit<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        job: DiskJob<'a, R>,
    ) -> Result<(), DiskJob<'a, R>> {
        let mut state = self.state.lock();
        if state.workers <= state.jobs && state.workers < MAX_WORKERS && self.start_worker(scope) {
            state.workers += 1;
        }
        if state.workers == 0 {
            return Err(job);
        }
        state.jobs += 1;
        state.job_bytes += cost(&job);
        state.queue.push_back(job);
        drop(state);
        self.job_queued.notify_one();
        Ok(())
    }

    /// Serves a job on this thread.
    pub fn serve(&self, (request, mut buffer): DiskJob<'a, R>) {
        (self.serve)(&request, buffer.as_deref_mut().unwrap_or_default());
    }

    /// Waits for the jobs to be done, and dismisses the workers.
    pub fn close(&self) {
        let mut state = self.state.lock();
        self.job_done.wait_while(&mut state, |state| state.jobs > 0);
        state.closed = true;
        self.job_queued.notify_all();
    }

    fn start_worker<'s>(&'s self, scope: &'s Scope<'s, '_>) -> bool {
        let free = &self.limit.0;
        if free.try_update(Relaxed, Relaxed, |free| free.checked_sub(1)).is_err() {
            return false;
        }
        let work = move || {
            self.work();
            free.fetch_add(1, Relaxed);
        };
        let started = thread::Builder::new().name("disk-worker".into()).spawn_scoped(scope, work);
        started.map_err(|_| free.fetch_add(1, Relaxed)).is_ok()
    }

    fn work(&self) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.queue.pop_front() {
                let cost = cost(&job);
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
}
