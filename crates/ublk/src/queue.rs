//! The thread of one of a device's queues.
//!
//! Each tag is either with the kernel, waiting for a request, or here with one. Data is copied
//! between the kernel's pages and our own buffers, so nothing is sealed or opened in theirs.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{io, thread};

use flexcrypt::ErrorKind;
use flexcrypt_blockdev::Buffer;
use flexcrypt_blockdev::dispatch::{
    BATCH_TIME, BusyPoll, DiskHandle, DiskRequest, Outcome, RequestQueue,
};
use io_uring::{IoUring, opcode, types};
use memmap2::{MmapOptions, MmapRaw};
use zerocopy::transmute;

use crate::abi::{self, Descriptor, QueueCommand, SECTOR_BYTES, operation};

pub(crate) const DEPTH: u16 = 128;

struct UblkQueue {
    ring: IoUring,
    descriptors: MmapRaw,
    channel: Arc<File>,
    number: u16,
    handle: Arc<DiskHandle>,
    requests: RequestQueue<u16>,
    /// Tags whose requests wait for room.
    arrived: VecDeque<u16>,
    /// The tags that the kernel has not taken away for good.
    live_tags: u16,
}

/// Returns once the thread has offered all of its tags.
pub(crate) fn start(
    channel: Arc<File>,
    number: u16,
    handle: Arc<DiskHandle>,
    guard: Arc<dyn Send + Sync>,
) -> io::Result<()> {
    let (report, started) = mpsc::channel();
    thread::Builder::new().name("ublk-queue".into()).spawn(move || {
        match UblkQueue::new(channel, number, handle) {
            Ok(mut queue) => {
                let _ = report.send(Ok(()));
                // Ending the process is the one sure way to fail the requests that it has taken.
                queue.run().expect("the kernel refuses a ring only to a program that misuses it");
            }
            Err(error) => drop(report.send(Err(error))),
        }
        drop(guard);
    })?;
    started.recv().map_err(io::Error::other)?
}

impl UblkQueue {
    fn new(channel: Arc<File>, number: u16, handle: Arc<DiskHandle>) -> io::Result<Self> {
        let pages = |depth: usize| {
            (depth * size_of::<Descriptor>()).next_multiple_of(rustix::param::page_size())
        };
        let descriptors = MmapOptions::new()
            .offset((usize::from(number) * pages(abi::MAX_DEPTH)) as u64)
            .len(pages(DEPTH.into()))
            .map_raw_read_only(&*channel)?;
        let (ring, requests) =
            (IoUring::builder().dontfork().build(DEPTH.into())?, RequestQueue::new()?);
        let (arrived, live_tags) = (VecDeque::new(), DEPTH);
        let mut queue =
            Self { ring, descriptors, channel, number, handle, requests, arrived, live_tags };
        (0..DEPTH).for_each(|tag| queue.give_back(abi::FETCH, tag, 0));
        queue.ring.submit().map(|_| queue)
    }

    fn run(&mut self) -> io::Result<()> {
        let mut busy_poll = BusyPoll::default();
        while self.live_tags > 0 {
            for done in self.ring.completion() {
                match done.result() {
                    0 => self.arrived.push_back(done.user_data() as u16),
                    _ => self.live_tags -= 1,
                }
            }
            let (began, mut is_busy) = (Instant::now(), false);
            while self.requests.has_room()
                && (!is_busy || began.elapsed() < BATCH_TIME)
                && let Some(tag) = self.arrived.pop_front()
            {
                is_busy = true;
                if let Err(errno) = self.begin(tag) {
                    self.give_back(abi::COMMIT_AND_FETCH, tag, -errno);
                }
            }
            self.requests.advance();
            while let Some((tag, outcome)) = self.requests.pop() {
                is_busy = true;
                let result = self.end(tag, outcome).unwrap_or_else(|errno| -errno);
                self.give_back(abi::COMMIT_AND_FETCH, tag, result);
            }
            if !self.ring.submission().is_empty() {
                self.ring
                    .submit()
                    .map(drop)
                    .or_else(|it| if is_passing(&it) { Ok(()) } else { Err(it) })?;
                is_busy = true;
            }
            if is_busy {
                busy_poll.end_wait();
            } else if self.live_tags > 0 && !busy_poll.keeps_polling(self.requests.awaits_disk()) {
                // SAFETY: the ring keeps its descriptor open.
                let ring = unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) };
                self.requests.sleep(Some(ring))?;
            }
        }
        Ok(())
    }

    fn descriptor(&self, tag: u16) -> Descriptor {
        let all = self.descriptors.as_ptr().cast::<Descriptor>();
        // SAFETY: the mapping has a descriptor for each tag, and any bits are a valid one.
        unsafe { all.add(usize::from(tag % DEPTH)).read_volatile() }
    }

    /// Fails with an error number.
    fn begin(&mut self, tag: u16) -> Result<(), i32> {
        let Descriptor { operation: flags, sectors, first_sector, .. } = self.descriptor(tag);
        let offset_bytes = first_sector.saturating_mul(SECTOR_BYTES);
        let length_bytes = u64::from(sectors) * SECTOR_BYTES;
        let request = match flags & operation::MASK {
            operation::FLUSH => DiskRequest::Flush,
            _ if sectors == 0 || !self.handle.covers(offset_bytes, length_bytes) => {
                return Err(libc::EIO);
            }
            operation::READ => DiskRequest::Read { offset_bytes, length: length_bytes as usize },
            operation::WRITE => {
                let mut data = Buffer::new(length_bytes as usize).map_err(|_| libc::ENOMEM)?;
                let copied =
                    self.channel.read_exact_at(&mut data, abi::data_offset(self.number, tag));
                copied.map_err(|_| libc::EIO)?;
                DiskRequest::Write { offset_bytes, data }
            }
            code @ (operation::DISCARD | operation::WRITE_ZEROES) => {
                let keeps_space =
                    code == operation::WRITE_ZEROES && flags & operation::NO_UNMAP != 0;
                DiskRequest::Zero { offset_bytes, length_bytes, keeps_space }
            }
            _ => return Err(libc::EOPNOTSUPP),
        };
        self.requests.push(tag, &self.handle, request, flags & operation::FUA != 0);
        Ok(())
    }

    /// Gives the number of bytes moved, or an error number.
    fn end(&self, tag: u16, outcome: Outcome) -> Result<i32, i32> {
        let data = outcome
            .map_err(|kind| if kind == ErrorKind::NoSpace { libc::ENOSPC } else { libc::EIO })?;
        self.channel
            .write_all_at(&data, abi::data_offset(self.number, tag))
            .map_err(|_| libc::EIO)?;
        let Descriptor { operation: flags, sectors, .. } = self.descriptor(tag);
        let has_data = matches!(flags & operation::MASK, operation::READ | operation::WRITE);
        Ok(if has_data { sectors as i32 * SECTOR_BYTES as i32 } else { 0 })
    }

    fn give_back(&mut self, code: u32, tag: u16, result: i32) {
        let command = transmute!(QueueCommand { queue: self.number, tag, result, unused: 0 });
        let entry = opcode::UringCmd16::new(types::Fd(self.channel.as_raw_fd()), code).cmd(command);
        // SAFETY: the command points to no memory.
        unsafe { self.ring.submission().push(&entry.build().user_data(tag.into())) }
            .expect("the ring has room for every tag");
    }
}

pub(crate) fn is_passing(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM))
}
