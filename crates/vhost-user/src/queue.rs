//! The thread of one running virtqueue.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use flexcrypt_blockdev::dispatch::{BATCH_TIME, BusyPoll, RequestQueue, Wakeup};
use virtio_queue::{Queue, QueueOwnedT, QueueT};
use vm_memory::GuestMemoryMmap;

use crate::device::BlockDevice;
use crate::request::{Failure, GuestRequest};

/// All that a queue runs on. None of it changes while it runs.
pub(crate) struct QueueSetup {
    pub queue: Queue,
    pub memory: GuestMemoryMmap,
    pub device: BlockDevice,
    /// The guest's signal, and ours.
    pub kick: Arc<OwnedFd>,
    pub call: Option<Arc<OwnedFd>>,
    /// The guest knows nothing of flushes.
    pub is_write_through: bool,
    /// Before the first request is taken.
    pub delay: Duration,
    pub must_fail: Arc<AtomicBool>,
}

pub(crate) struct RunningQueue {
    must_stop: Arc<AtomicBool>,
    wakeup: Wakeup,
    thread: JoinHandle<Queue>,
}

impl RunningQueue {
    pub fn start(setup: QueueSetup) -> io::Result<Self> {
        let (requests, must_stop) = (RequestQueue::new()?, Arc::<AtomicBool>::default());
        let (wakeup, stops) = (requests.wakeup().clone(), must_stop.clone());
        let run = move || Worker { setup, requests, must_stop: stops }.run();
        Ok(Self {
            must_stop,
            wakeup,
            thread: thread::Builder::new().name("vhost-queue".into()).spawn(run)?,
        })
    }

    /// Returns once every request that was taken is answered.
    pub fn stop(self) -> Queue {
        self.must_stop.store(true, Relaxed);
        self.wakeup.signal();
        self.thread.join().expect("a panic ends the process")
    }
}

struct Worker {
    setup: QueueSetup,
    requests: RequestQueue<GuestRequest>,
    must_stop: Arc<AtomicBool>,
}

impl Worker {
    fn run(mut self) -> Queue {
        let mut busy_poll = BusyPoll::default();
        thread::sleep(self.setup.delay);
        // A signal may have gone astray while the queue was being set up.
        self.call();
        while !(self.must_stop.load(Relaxed) && self.requests.is_empty()) {
            if let Err(error) = self.turn(&mut busy_poll)
                && !self.must_stop.swap(true, Relaxed)
            {
                tracing::warn!("stopped a queue that the guest has broken: {error}");
            }
        }
        self.setup.queue
    }

    fn turn(&mut self, busy_poll: &mut BusyPoll) -> io::Result<()> {
        let (began, answered) = (Instant::now(), self.setup.queue.next_used());
        let mut is_busy = false;
        while self.takes_requests() && (!is_busy || began.elapsed() < BATCH_TIME) && self.take()? {
            is_busy = true;
        }
        self.requests.advance();
        while let Some((request, outcome)) = self.requests.pop() {
            self.answer(request, outcome.as_deref().map_err(|_| Failure::Error))?;
        }
        let QueueSetup { queue, memory, .. } = &mut self.setup;
        if queue.next_used() != answered {
            is_busy = true;
            if queue.needs_notification(memory).map_err(io::Error::other)? {
                self.call();
            }
        }
        if is_busy {
            busy_poll.end_wait();
        } else if !busy_poll.keeps_polling(self.requests.awaits_disk()) {
            self.sleep()?;
        }
        Ok(())
    }

    fn takes_requests(&self) -> bool {
        self.requests.has_room() && !self.must_stop.load(Relaxed)
    }

    /// Begins the next request, and says whether there was one.
    fn take(&mut self) -> io::Result<bool> {
        let QueueSetup { queue, memory, device, is_write_through, must_fail, .. } = &mut self.setup;
        let Some(chain) = queue.iter(&*memory).map_err(io::Error::other)?.next() else {
            return Ok(false);
        };
        let mut request = GuestRequest::new(memory, chain);
        match request.parse(memory, &device.handle, device.serial) {
            _ if must_fail.load(Relaxed) => self.answer(request, Err(Failure::Error))?,
            Ok(work) => self.requests.push(request, &device.handle, work, *is_write_through),
            Err(failure) => self.answer(request, Err(failure))?,
        }
        Ok(true)
    }

    fn answer(&mut self, request: GuestRequest, outcome: Result<&[u8], Failure>) -> io::Result<()> {
        let QueueSetup { queue, memory, .. } = &mut self.setup;
        let head = request.head;
        queue.add_used(memory, head, request.answer(memory, outcome)).map_err(io::Error::other)
    }

    /// The guest signals new requests only while this thread sleeps.
    fn sleep(&mut self) -> io::Result<()> {
        if !self.takes_requests() {
            // If it is empty, there is room again or the thread is done.
            return if self.requests.is_empty() {
                Ok(())
            } else {
                self.requests.sleep(None).map(drop)
            };
        }
        let QueueSetup { queue, memory, kick, .. } = &mut self.setup;
        let has_more = queue.enable_notification(memory).map_err(io::Error::other)?;
        if !has_more
            && self.requests.sleep(Some(kick.as_fd()))?
            && rustix::io::read(kick, &mut [0; 8]) == Ok(0)
        {
            return Err(io::Error::other("its signal has ended"));
        }
        queue.disable_notification(memory).map_err(io::Error::other)
    }

    fn call(&self) {
        if let Some(call) = &self.setup.call {
            let _ = rustix::io::write(call, &1u64.to_ne_bytes());
        }
    }
}
