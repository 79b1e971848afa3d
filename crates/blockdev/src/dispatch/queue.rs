//! The requests of one thread, from any number of its clients, and the choice of a way for each.
//!
//! | The store | Reads and writes go |
//! |---|---|
//! | takes direct I/O | to this thread's ring, unless the volume defers them or the cipher is slow |
//! | answers at the speed of memory | straight to the disk, on this thread |
//! | is anything else | to a worker |
//!
//! The thread must keep calling [`RequestQueue::advance`] for as long as the queue is not empty,
//! whatever its clients do, since other writers wait for its writes.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flexcrypt::{Deferral, Error, ErrorKind, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use slab::Slab;

use super::direct::{DirectPath, Progress};
use super::offload::Offload;
use super::workers::Workers;
use super::{DiskHandle, DiskRequest, Outcome, Wakeup};
use crate::Buffer;

/// Holding transfers or replies back for longer than this leaves the disk or the client idle, to
/// save little.
pub const BATCH_TIME: Duration = Duration::from_micros(25);

/// A request this large takes longer to seal than to hand off, so the next can arrive meanwhile.
const OVERLAPPED_BYTES: usize = 256 << 10;

/// The data that a queue [has room](RequestQueue::has_room) for. Each request counts for a block more.
const ROOM_BYTES: usize = 12 << 20;

struct Job<T> {
    tag: T,
    handle: Arc<DiskHandle>,
    data_bytes: Option<usize>,
    changes_disk: bool,
    is_read: bool,
    is_durable: bool,
}

/// What a worker sends back.
enum Finished {
    Job(usize, Result<Buffer>, Duration),
    Flush(Result<Buffer>),
}

/// Each request carries a tag, by which its front end knows it again.
pub struct RequestQueue<T> {
    /// Made at the first request that could use it. `None` within means that there is none to be had.
    direct: Option<Option<DirectPath>>,
    workers: Workers<Finished>,
    wakeup: Wakeup,
    jobs: Slab<Job<T>>,
    held_bytes: usize,
    /// For reads and for changes: a store often absorbs writes quickly while reads are slow.
    offload: [Offload; 2],
    /// While the volume is busy, one write waits for it on a worker, and the others here.
    scout: Option<usize>,
    parked: VecDeque<(usize, DiskRequest)>,
    /// A job is answered only by a flush that began after it was ready. All that become ready during
    /// one flush share the next.
    flushing: Vec<usize>,
    awaiting_flush: Vec<usize>,
    ended: VecDeque<(T, Outcome)>,
    /// The last failure logged, so that a full or dead store does not flood the log.
    last_failure: Option<(ErrorKind, Instant)>,
}

impl<T> RequestQueue<T> {
    /// An empty queue.
    pub fn new() -> io::Result<Self> {
        let wakeup = Wakeup::new()?;
        Ok(Self {
            direct: None,
            workers: Workers::new(wakeup.clone()),
            wakeup,
            jobs: Slab::new(),
            held_bytes: 0,
            offload: Default::default(),
            scout: None,
            parked: VecDeque::new(),
            flushing: Vec::new(),
            awaiting_flush: Vec::new(),
            ended: VecDeque::new(),
            last_failure: None,
        })
    }

    /// Is signalled whenever there is a reason to call [`advance`](Self::advance).
    pub fn wakeup(&self) -> &Wakeup {
        &self.wakeup
    }

    /// Whether every request has been popped.
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.ended.is_empty()
    }

    /// Whether a direct store has requests of this queue. Other stores keep the CPU busy themselves.
    pub fn awaits_disk(&self) -> bool {
        matches!(self.direct, Some(Some(_))) && !self.jobs.is_empty()
    }

    /// Whether a front end with no budget of its own should take another request.
    pub fn has_room(&self) -> bool {
        self.held_bytes < ROOM_BYTES
    }

    /// Begins a request. One that `is_durable` ends only after a flush.
    pub fn push(
        &mut self,
        tag: T,
        handle: &Arc<DiskHandle>,
        request: DiskRequest,
        is_durable: bool,
    ) {
        let (data_bytes, changes_disk) = (request.data_bytes(), request.changes_disk());
        let (handle, is_read) = (handle.clone(), matches!(request, DiskRequest::Read { .. }));
        let is_durable = is_durable && changes_disk;
        let job = Job { tag, handle, data_bytes, changes_disk, is_read, is_durable };
        self.held_bytes += job.cost_bytes();
        let number = self.jobs.insert(job);
        match request {
            DiskRequest::Flush => self.awaiting_flush.push(number),
            request => self.start(number, request),
        }
    }

    /// Submits what was pushed, and takes every request as far as it goes without waiting.
    pub fn advance(&mut self) {
        for finished in self.workers.take_finished() {
            match finished {
                Finished::Job(number, outcome, elapsed) => {
                    // On a direct store that was mostly the disk's time, and says nothing new.
                    if self.jobs[number].handle.disk().direct().is_none() || self.is_slow(number) {
                        self.record(number, elapsed);
                    }
                    self.scout.take_if(|scout| *scout == number);
                    self.end(number, outcome);
                }
                Finished::Flush(outcome) => {
                    let failure = outcome.err().map(|error| self.report(&error));
                    for number in std::mem::take(&mut self.flushing) {
                        self.answer(number, failure.map_or_else(|| Ok(Buffer::default()), Err));
                    }
                }
            }
        }
        while self.scout.is_none()
            && let Some((number, request)) = self.parked.pop_front()
        {
            self.start(number, request);
            if self.jobs.get(number).is_some_and(|job| job.cost_bytes() >= OVERLAPPED_BYTES) {
                self.direct.iter_mut().flatten().for_each(DirectPath::submit);
            }
        }
        self.advance_direct();
        if let (Some(&first), []) = (self.awaiting_flush.first(), &self.flushing[..]) {
            self.flushing = std::mem::take(&mut self.awaiting_flush);
            self.flushing.iter().for_each(|&number| self.jobs[number].handle.set_unflushed(false));
            let handle = self.jobs[first].handle.clone();
            self.workers.start(true, move || Finished::Flush(handle.perform(DiskRequest::Flush)));
        }
    }

    /// A request that has ended.
    pub fn pop(&mut self) -> Option<(T, Outcome)> {
        self.ended.pop_front()
    }

    /// Sleeps until the queue has news or `other` is readable, and says whether that is.
    pub fn sleep(&self, other: Option<BorrowedFd<'_>>) -> io::Result<bool> {
        let own = PollFd::new(&self.wakeup, PollFlags::IN);
        let other = other.map(|other| PollFd::from_borrowed_fd(other, PollFlags::IN));
        let mut both = [own.clone(), other.clone().unwrap_or(own)];
        match poll(&mut both, None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if !both[0].revents().is_empty() {
            self.wakeup.clear();
        }
        Ok(other.is_some() && !both[1].revents().is_empty())
    }

    fn start(&mut self, number: usize, request: DiskRequest) {
        let Job { ref handle, data_bytes, changes_disk, .. } = self.jobs[number];
        let Some(data_bytes) = data_bytes.filter(|_| !self.is_slow(number) && !handle.is_cut_off())
        else {
            return self.hand_off(number, request);
        };
        let disk = handle.disk();
        let started = disk.now();
        let progress = match disk.direct() {
            Some(_) if changes_disk && self.scout.is_some() => {
                return self.parked.push_back((number, request));
            }
            Some(volume) => match self.direct.get_or_insert_with(|| open_ring(&self.wakeup)) {
                Some(direct) => direct.start((number, started), volume, request),
                None => Progress::Deferred(request, Deferral::Unsuited),
            },
            None if data_bytes >= OVERLAPPED_BYTES || changes_disk && disk.are_writes_held() => {
                return self.hand_off(number, request);
            }
            None => Progress::Ended(handle.perform(request)),
        };
        if matches!(progress, Progress::Ended(_)) || changes_disk {
            self.record(number, disk.now() - started);
        }
        self.follow(number, progress);
    }

    /// Ends the transfers that are done, but not so many that their replies or the disk have to wait.
    fn advance_direct(&mut self) {
        self.direct.iter_mut().flatten().for_each(DirectPath::submit);
        let mut first = None;
        while let Some(Some(direct)) = &mut self.direct
            && let Some((flight, data, is_transferred)) = direct.pop()
        {
            let (number, is_read, now) =
                (flight.job, flight.read_bytes().is_some(), Instant::now());
            if let Some((volume, _)) = self.jobs[number].handle.disk().direct() {
                volume.note_store_time(now - flight.started);
            }
            let progress = flight.finish(data, is_transferred);
            let after = Instant::now();
            if is_read {
                self.record(number, after - now);
            }
            self.follow(number, progress);
            if after - *first.get_or_insert(now) > BATCH_TIME {
                return self.wakeup.signal();
            }
        }
    }

    fn follow(&mut self, number: usize, progress: Progress) {
        match progress {
            Progress::InFlight => {}
            Progress::Ended(outcome) => self.end(number, outcome),
            Progress::Deferred(request, deferral) => {
                if deferral == Deferral::Busy {
                    self.scout = Some(number);
                }
                self.hand_off(number, request);
            }
        }
    }

    fn hand_off(&self, number: usize, request: DiskRequest) {
        let handle = self.jobs[number].handle.clone();
        let (is_read, is_buffered) = (self.jobs[number].is_read, handle.disk().direct().is_none());
        self.workers.start(!(is_read && is_buffered) || self.is_slow(number), move || {
            let started = handle.disk().now();
            let outcome = handle.perform(request);
            Finished::Job(number, outcome, handle.disk().now() - started)
        });
    }

    fn is_slow(&self, number: usize) -> bool {
        self.offload[usize::from(self.jobs[number].changes_disk)].is_slow()
    }

    fn record(&mut self, number: usize, elapsed: Duration) {
        let Job { ref handle, data_bytes, changes_disk, .. } = self.jobs[number];
        let offload = &mut self.offload[usize::from(changes_disk)];
        match (data_bytes, handle.disk().direct()) {
            (Some(data_bytes), Some(_)) => offload.record_cipher(data_bytes, elapsed),
            (Some(data_bytes), None) => offload.record(data_bytes, elapsed),
            (None, _) => {}
        }
    }

    fn end(&mut self, number: usize, outcome: Result<Buffer>) {
        let Job { ref handle, changes_disk, is_read, is_durable, .. } = self.jobs[number];
        if changes_disk {
            handle.set_unflushed(true);
        }
        let outcome = match outcome {
            Ok(_) if is_durable => return self.awaiting_flush.push(number),
            // The volume has logged a damaged read itself, with the offset.
            Err(error) if handle.is_cut_off() || is_read && error.kind() == ErrorKind::Damaged => {
                Err(error.kind())
            }
            outcome => outcome.map_err(|error| self.report(&error)),
        };
        self.answer(number, outcome);
    }

    fn answer(&mut self, number: usize, outcome: Outcome) {
        let job = self.jobs.remove(number);
        self.held_bytes -= job.cost_bytes();
        self.ended.push_back((job.tag, outcome));
    }

    fn report(&mut self, error: &Error) -> ErrorKind {
        let kind = error.kind();
        if !self.last_failure.is_some_and(|(last, at)| last == kind && at.elapsed().as_secs() < 1) {
            self.last_failure = Some((kind, Instant::now()));
            tracing::error!("a request failed: {error}");
        }
        kind
    }
}

impl<T> Job<T> {
    fn cost_bytes(&self) -> usize {
        self.data_bytes.unwrap_or(0) + 4096
    }
}

fn open_ring(wakeup: &Wakeup) -> Option<DirectPath> {
    let warn = |error: &io::Error| tracing::warn!("serving more slowly, without io_uring: {error}");
    DirectPath::new(wakeup).inspect_err(warn).ok()
}
