//! Jobs in flight on one io_uring. A job is some transfers between one buffer and one file.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use io_uring::{IoUring, opcode, squeue, types};

use crate::buffer::arena_addresses;
use crate::{Buffer, Direction};

/// The most transfers in the kernel at once. Others wait their turn.
const DEPTH: usize = 256;
/// What an unprivileged process can lock, with room to spare under the usual limit of 8 MiB.
const MODEST_BYTES: usize = 2 << 20;

struct RingJob<T> {
    tag: T,
    buffer: Buffer,
    /// Keeps the descriptor from being closed and given to another file.
    _file: Arc<File>,
    unfinished: usize,
    outcome: io::Result<()>,
}

/// Runs jobs in any order, and gives each back with its tag.
pub struct Ring<T> {
    ring: IoUring,
    registered: Range<usize>,
    jobs: Vec<Option<RingJob<T>>>,
    vacant: Vec<usize>,
    waiting: VecDeque<squeue::Entry>,
    in_kernel: usize,
    finished: VecDeque<usize>,
}

impl<T> Ring<T> {
    /// Fails where the kernel lacks io_uring or forbids it.
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder()
            .dontfork()
            .setup_submit_all()
            .setup_coop_taskrun()
            .setup_taskrun_flag()
            .build(DEPTH as u32)?;
        let (jobs, vacant, waiting, finished) = Default::default();
        Ok(Self { ring, registered: 0..0, jobs, vacant, waiting, in_kernel: 0, finished })
    }

    /// A ring for an event loop. It signals the eventfd `wakeup` whenever a transfer ends, and
    /// registers as much of the buffers' arena as the process may lock.
    pub fn for_event_loop(wakeup: BorrowedFd<'_>) -> io::Result<Self> {
        let mut this = Self::new()?;
        let (submitter, arena) = (this.ring.submitter(), arena_addresses());
        submitter.register_eventfd(wakeup.as_raw_fd())?;
        let register = |&length: &usize| {
            let part = libc::iovec { iov_base: arena.start as *mut _, iov_len: length };
            // SAFETY: the arena stays mapped for good.
            unsafe { submitter.register_buffers(&[part]) }.is_ok()
        };
        let length = [arena.len(), arena.len().min(MODEST_BYTES)].into_iter().find(register);
        this.registered = arena.start..arena.start + length.unwrap_or(0);
        Ok(this)
    }

    /// Queues a job for the next [`submit`](Self::submit). Each transfer is an offset in the file
    /// and a range of the buffer.
    pub fn push(
        &mut self,
        tag: T,
        (file, direction): (&Arc<File>, Direction),
        mut buffer: Buffer,
        transfers: impl IntoIterator<Item = (u64, Range<usize>)>,
    ) {
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.jobs.push(None);
            self.jobs.len() - 1
        });
        let (fd, whole) = (types::Fd(file.as_raw_fd()), buffer.as_mut_ptr_range());
        let is_registered =
            self.registered.start <= whole.start.addr() && whole.end.addr() <= self.registered.end;
        let entries = transfers.into_iter().map(|(offset, range)| {
            assert!(range.start <= range.end && range.end <= buffer.len());
            let at = whole.start.wrapping_add(range.start);
            let length = u32::try_from(range.len()).expect("a transfer is under 4 GiB");
            let entry = match (direction, is_registered) {
                (Direction::Read, true) => {
                    opcode::ReadFixed::new(fd, at, length, 0).offset(offset).build()
                }
                (Direction::Write, true) => {
                    opcode::WriteFixed::new(fd, at, length, 0).offset(offset).build()
                }
                (Direction::Read, false) => {
                    opcode::Read::new(fd, at, length).offset(offset).build()
                }
                (Direction::Write, false) => {
                    opcode::Write::new(fd, at, length).offset(offset).build()
                }
            };
            entry.user_data((number as u64) << 32 | u64::from(length))
        });
        // Collected first, so that a panic leaves no entry without its buffer.
        let entries: Vec<_> = entries.collect();
        let unfinished = entries.len();
        self.jobs[number] =
            Some(RingJob { tag, buffer, _file: file.clone(), unfinished, outcome: Ok(()) });
        self.waiting.extend(entries);
        if unfinished == 0 {
            self.finished.push_back(number);
        }
    }

    /// Hands queued transfers to the kernel and notes those that have ended, without waiting.
    pub fn submit(&mut self) -> io::Result<()> {
        self.exchange(0)
    }

    /// Waits until every job has ended.
    pub fn wait_for_all(&mut self) -> io::Result<()> {
        while self.in_kernel + self.waiting.len() > 0 {
            // Half a ring at a time, so that the disk has work while the next half is submitted.
            self.exchange(if self.waiting.is_empty() { self.in_kernel } else { DEPTH / 2 })?;
        }
        Ok(())
    }

    /// A job that has ended. A transfer that moved too few bytes counts as failed.
    pub fn pop(&mut self) -> Option<(T, Buffer, io::Result<()>)> {
        let number = self.finished.pop_front()?;
        self.vacant.push(number);
        self.jobs[number].take().map(|job| (job.tag, job.buffer, job.outcome))
    }

    fn exchange(&mut self, wanted: usize) -> io::Result<()> {
        loop {
            let mut queue = self.ring.submission();
            for entry in self.waiting.drain(..self.waiting.len().min(DEPTH - self.in_kernel)) {
                // SAFETY: the job keeps its buffer and its file until all its transfers have ended.
                unsafe { queue.push(&entry) }.expect("the queue holds `DEPTH` entries");
                self.in_kernel += 1;
            }
            let must_enter = wanted > 0 || !queue.is_empty() || queue.taskrun();
            drop(queue);
            if must_enter {
                match self.ring.submit_and_wait(wanted.min(self.in_kernel)) {
                    // Giving up would leave writes to land after their caller had gone on.
                    Err(error) if is_passing(&error) => {
                        std::thread::yield_now();
                        self.reap();
                        continue;
                    }
                    outcome => outcome?,
                };
            }
            self.reap();
            if wanted > 0 || self.waiting.is_empty() || self.in_kernel == DEPTH {
                return Ok(());
            }
        }
    }

    fn reap(&mut self) {
        for done in self.ring.completion() {
            let (number, length) = ((done.user_data() >> 32) as usize, done.user_data() as u32);
            let job = self.jobs[number].as_mut().expect("a job outlasts its transfers");
            match u32::try_from(done.result()) {
                Ok(moved) if moved == length => {}
                Ok(_) => job.outcome = Err(io::ErrorKind::UnexpectedEof.into()),
                Err(_) => job.outcome = Err(io::Error::from_raw_os_error(-done.result())),
            }
            self.in_kernel -= 1;
            job.unfinished -= 1;
            if job.unfinished == 0 {
                self.finished.push_back(number);
            }
        }
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM))
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        self.waiting.clear();
        if self.wait_for_all().is_err() {
            // The kernel may still use the buffers, and a tag may stand for blocks being written.
            std::mem::forget(std::mem::take(&mut self.jobs));
        }
    }
}
