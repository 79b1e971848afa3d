//! A vhost-user-blk client that needs no virtual machine: libblkio.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::path::Path;
use std::time::Duration;

use blkio::{Blkio, Blkioq, MemoryRegion, ReqFlags};

/// How long a request may take before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// What to do at an offset, for a length.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Action {
    Read,
    Write,
    Flush,
    Discard,
    /// Zeros that keep their space.
    Zero,
}

/// A connection. Each request in flight uses a numbered buffer in the memory that it shares.
pub struct VhostClient {
    queues: Vec<Blkioq>,
    memory: MemoryRegion,
    buffer_bytes: usize,
    is_in_flight: Vec<bool>,
    device: Blkio,
}

impl VhostClient {
    /// With so many `queues`, and so many `buffers` of this length.
    pub fn connect(
        socket: &Path,
        (queues, is_read_only): (i32, bool),
        (buffers, buffer_bytes): (usize, usize),
    ) -> blkio::Result<Self> {
        let mut device = Blkio::new("virtio-blk-vhost-user")?;
        device.set_str("path", &socket.to_string_lossy())?;
        device.set_bool("read-only", is_read_only)?;
        device.connect()?;
        device.set_i32("num-queues", queues)?;
        let queues = device.start()?.queues;
        let memory = device.alloc_mem_region(buffers * buffer_bytes)?;
        device.map_mem_region(&memory)?;
        Ok(Self { queues, memory, buffer_bytes, is_in_flight: vec![false; buffers], device })
    }

    /// Asks the server.
    pub fn size_bytes(&self) -> u64 {
        self.device.get_u64("capacity").expect("the server answers")
    }

    /// The bytes of a buffer that no request is using.
    pub fn buffer(&mut self, number: usize) -> &mut [u8] {
        assert!(!self.is_in_flight[number]);
        let start = (self.memory.addr + number * self.buffer_bytes) as *mut u8;
        // SAFETY: the buffer lies in the shared memory, and the server is done with it.
        unsafe { std::slice::from_raw_parts_mut(start, self.buffer_bytes) }
    }

    /// Queues a request, which goes out with the next [`wait`](Self::wait).
    pub fn start(
        &mut self,
        (queue, number): (usize, usize),
        action: Action,
        offset: u64,
        length: usize,
    ) {
        let (buffer, flags) = (self.buffer(number).as_mut_ptr(), ReqFlags::empty());
        assert!(length <= self.buffer_bytes || !matches!(action, Action::Read | Action::Write));
        self.is_in_flight[number] = true;
        let queue = &mut self.queues[queue];
        match action {
            Action::Read => queue.read(offset, buffer, length, number, flags),
            Action::Write => queue.write(offset, buffer, length, number, flags),
            Action::Flush => queue.flush(number, flags),
            Action::Discard => queue.discard(offset, length as u64, number, flags),
            Action::Zero => queue.write_zeroes(offset, length as u64, number, ReqFlags::NO_UNMAP),
        }
    }

    /// Waits for at least one request, and gives the buffer of each that ended and its success.
    pub fn wait(&mut self, queue: usize) -> Vec<(usize, bool)> {
        let mut ended = [const { MaybeUninit::uninit() }; 64];
        let count = self.queues[queue].do_io(&mut ended, 1, Some(&mut { PATIENCE }), None);
        let ended = ended[..count.expect("the server answers")].iter().map(|it| {
            // SAFETY: that many were filled in.
            let it: &blkio::Completion = unsafe { it.assume_init_ref() };
            self.is_in_flight[it.user_data] = false;
            (it.user_data, it.ret == 0)
        });
        ended.collect()
    }

    /// Makes one request with buffer 0 on queue 0, and says whether it succeeded.
    pub fn call(&mut self, action: Action, offset: u64, length: usize) -> bool {
        self.start((0, 0), action, offset, length);
        self.wait(0)[0].1
    }

    /// Writes `data`, and says whether that succeeded.
    pub fn write(&mut self, offset: u64, data: &[u8]) -> bool {
        self.buffer(0)[..data.len()].copy_from_slice(data);
        self.call(Action::Write, offset, data.len())
    }

    /// Reads, if that succeeds.
    pub fn read(&mut self, offset: u64, length: usize) -> Option<Vec<u8>> {
        self.call(Action::Read, offset, length).then(|| self.buffer(0)[..length].to_vec())
    }
}
