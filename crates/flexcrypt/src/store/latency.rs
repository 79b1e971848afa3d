//! Timing the calls to a volume's stores.
//!
//! The clock is read only once somebody has asked, so other volumes pay nothing for it.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::BlockDevice;

/// Running totals of the calls to a volume's stores. The difference between two readings gives the
/// mean latency in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreLatency {
    /// Reads and writes that have ended. A batch counts as one.
    pub requests: u64,
    /// The time that they took, added up.
    pub request_time: Duration,
    /// Syncs that have ended.
    pub syncs: u64,
    /// The time that they took, added up.
    pub sync_time: Duration,
}

#[derive(Default)]
pub(crate) struct Stopwatch {
    running: AtomicBool,
    totals: Mutex<StoreLatency>,
}

impl Stopwatch {
    /// The totals since this was first called.
    pub fn read(&self) -> StoreLatency {
        self.running.store(true, Relaxed);
        *self.totals.lock()
    }

    /// Adds a request that went around the timed device.
    pub fn add_request(&self, elapsed: Duration) {
        if self.running.load(Relaxed) {
            let mut totals = self.totals.lock();
            totals.requests += 1;
            totals.request_time += elapsed;
        }
    }

    /// The same device, with its calls timed.
    pub fn watch(self: &Arc<Self>, device: Arc<dyn BlockDevice>) -> Arc<dyn BlockDevice> {
        Arc::new(TimedDevice { device, stopwatch: self.clone() })
    }
}

struct TimedDevice {
    device: Arc<dyn BlockDevice>,
    stopwatch: Arc<Stopwatch>,
}

impl TimedDevice {
    fn time<T>(&self, call: impl FnOnce() -> T, add: fn(&mut StoreLatency, Duration)) -> T {
        let start = self.stopwatch.running.load(Relaxed).then(Instant::now);
        let outcome = call();
        if let Some(elapsed) = start.map(|start| start.elapsed()) {
            add(&mut self.stopwatch.totals.lock(), elapsed);
        }
        outcome
    }

    fn request<T>(&self, call: impl FnOnce() -> T) -> T {
        self.time(call, |totals, elapsed| {
            totals.requests += 1;
            totals.request_time += elapsed;
        })
    }
}

// A method left to its default would silently not reach the device.
#[deny(clippy::missing_trait_methods)]
impl BlockDevice for TimedDevice {
    fn size_bytes(&self) -> io::Result<u64> {
        self.device.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.request(|| self.device.read_at(offset_bytes, buffer))
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.request(|| self.device.write_at(offset_bytes, data))
    }

    fn sync(&self) -> io::Result<()> {
        self.time(
            || self.device.sync(),
            |totals, elapsed| {
                totals.syncs += 1;
                totals.sync_time += elapsed;
            },
        )
    }

    fn discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.device.discard(offset_bytes, length_bytes)
    }

    fn secure_discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.device.secure_discard(offset_bytes, length_bytes)
    }

    fn reserve(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.device.reserve(offset_bytes, length_bytes)
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        self.device.set_size(size_bytes)
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        // An empty batch says nothing about the store, and would lower the mean.
        if reads.is_empty() { Ok(()) } else { self.request(|| self.device.read_many(reads)) }
    }

    fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        if writes.is_empty() { Ok(()) } else { self.request(|| self.device.write_many(writes)) }
    }

    fn queue_handle(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.device.queue_handle()
    }
}
