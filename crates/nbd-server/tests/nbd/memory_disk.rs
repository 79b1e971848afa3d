//! A disk in memory that can be slow, fail or be held still, and a server around it.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_nbd::{Disk, Export, Extent, Limits, Server, Socket};
use parking_lot::{Mutex, RwLock};

use crate::client::Client;
use crate::wait_until;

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
    pub transfers: AtomicUsize,
    pub flushes: AtomicUsize,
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
        self.transfers.fetch_add(1, SeqCst);
        drop(self.io_gate.read());
        let delay = *self.delay.lock();
        std::thread::sleep(delay);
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
        self.flushes.fetch_add(1, SeqCst);
        drop(self.flush_gate.read());
        self.outcome()
    }

    fn extents(&self, offset: u64, length: u64, limit: usize) -> Result<Vec<Extent>> {
        self.with_range(offset, length as usize, |range| {
            let runs = range.chunk_by(|a, b| (*a == 0) == (*b == 0)).take(limit);
            runs.map(|run| Extent { length_bytes: run.len() as u64, written: run[0] != 0 })
                .collect()
        })
    }

    fn prefetch(&self, offset: u64, length: u64) -> Result<()> {
        self.with_range(offset, length as usize, |_| ())
    }
}

pub struct Rig {
    pub disk: Arc<MemoryDisk>,
    pub server: Arc<Server>,
}

impl Rig {
    pub fn new(size_bytes: usize) -> Self {
        Self::with_limits(size_bytes, Limits::default())
    }

    pub fn with_limits(size_bytes: usize, limits: Limits) -> Self {
        let disk = Arc::new(MemoryDisk { bytes: vec![0; size_bytes].into(), ..Default::default() });
        let server = Server::new(vec![Export::new("", disk.clone())], limits);
        Self { disk, server }
    }

    pub fn connect(&self) -> std::io::Result<Client> {
        let (ours, theirs) = UnixStream::pair()?;
        self.server.admit(Arc::new(Socket::unix(theirs)?))?;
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
        wait_until("connections have ended", || self.server.connection_count() == count);
    }
}
