//! A disk in memory that can be slow, fail or be held still, and a server around it.

use std::cell::Cell;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_nbd::{Disk, DiskExtent, NbdExport, NbdServer, ServerLimits};
use parking_lot::{Condvar, Mutex, RwLock};

use crate::PATIENCE;
use crate::client::Client;

thread_local! {
    /// How far the delays of this thread's calls have put the disk's clock ahead.
    static DELAYS: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// A number that a test can wait on.
#[derive(Default)]
pub struct Count(Mutex<isize>, Condvar);

impl Count {
    fn add(&self, step: isize) {
        *self.0.lock() += step;
        self.1.notify_all();
    }

    pub fn get(&self) -> isize {
        *self.0.lock()
    }

    #[track_caller]
    pub fn wait_for(&self, is_wanted: impl Fn(isize) -> bool) {
        let mut count = self.0.lock();
        self.1.wait_while_for(&mut count, |count| !is_wanted(*count), PATIENCE);
        assert!(is_wanted(*count), "the count stayed at {count}");
    }
}

#[derive(Default)]
pub struct MemoryDisk {
    pub bytes: Mutex<Vec<u8>>,
    pub read_only: AtomicBool,
    pub delay: Mutex<Duration>,
    pub failure: Mutex<Option<ErrorKind>>,
    /// A test holds one of these to keep reads and writes, or flushes, from finishing.
    pub io_gate: RwLock<()>,
    pub flush_gate: RwLock<()>,
    /// How many calls have begun.
    pub transfers: Count,
    pub flushes: Count,
}

impl MemoryDisk {
    fn outcome(&self) -> Result<()> {
        self.failure.lock().map_or(Ok(()), |kind| Err(Error::new(kind, "as the test asked")))
    }

    fn with_range<T>(
        &self,
        offset: u64,
        length: usize,
        action: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T> {
        self.transfers.add(1);
        drop(self.io_gate.read());
        DELAYS.set(DELAYS.get() + *self.delay.lock());
        // Lets other requests overtake this one.
        std::thread::yield_now();
        self.outcome()?;
        Ok(action(&mut self.bytes.lock()[offset as usize..][..length]))
    }
}

impl Disk for MemoryDisk {
    fn size_bytes(&self) -> u64 {
        self.bytes.lock().len() as u64
    }

    fn is_read_only(&self) -> bool {
        self.read_only.load(SeqCst)
    }

    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        self.with_range(offset, data.len(), |range| data.copy_from_slice(range))
    }

    fn write(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        self.with_range(offset, data.len(), |range| range.swap_with_slice(data))
    }

    fn zero(&self, offset: u64, length: u64) -> Result<()> {
        self.with_range(offset, length as usize, |range| range.fill(0))
    }

    fn flush(&self) -> Result<()> {
        self.flushes.add(1);
        drop(self.flush_gate.read());
        self.outcome()
    }

    fn extents(&self, offset: u64, length: u64, limit: usize) -> Result<Vec<DiskExtent>> {
        self.with_range(offset, length as usize, |range| {
            let runs = range.chunk_by(|a, b| (*a == 0) == (*b == 0)).take(limit);
            runs.map(|run| DiskExtent { length_bytes: run.len() as u64, written: run[0] != 0 })
                .collect()
        })
    }

    fn prefetch(&self, offset: u64, length: u64) -> Result<()> {
        self.with_range(offset, length as usize, |_| ())
    }

    fn now(&self) -> Instant {
        Instant::now() + DELAYS.get()
    }
}

pub struct Rig {
    pub disk: Arc<MemoryDisk>,
    pub server: Arc<NbdServer>,
}

impl Rig {
    pub fn new(size_bytes: usize) -> Self {
        Self::with_limits(size_bytes, ServerLimits::default())
    }

    pub fn with_limits(size_bytes: usize, limits: ServerLimits) -> Self {
        let disk = Arc::new(MemoryDisk { bytes: vec![0; size_bytes].into(), ..Default::default() });
        let server = NbdServer::new(vec![NbdExport::new("", disk.clone())], limits, None);
        Self { disk, server: server.unwrap() }
    }

    pub fn connect(&self) -> io::Result<Client> {
        let (ours, theirs) = UnixStream::pair()?;
        self.server.admit(theirs)?;
        Ok(Client::new(ours))
    }

    pub fn greet(&self) -> Client {
        self.connect().unwrap().greet()
    }

    pub fn open(&self, structured: bool) -> Client {
        self.greet().open(structured)
    }

    #[track_caller]
    pub fn wait_for_connections(&self, count: usize) {
        assert!(self.server.wait_for_connections(count, PATIENCE));
    }
}
