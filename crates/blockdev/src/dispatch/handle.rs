//! One client's use of a disk: how much it sees, how long its requests take, and what it has yet to
//! flush.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::AcqRel, Ordering::Relaxed};
use std::time::{Duration, Instant};

use flexcrypt::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::VisibleSizes;
use super::offload::Offload;
use crate::Disk;

/// All that dispatching needs to know of a request.
#[derive(Clone, Copy)]
pub struct RequestClass {
    /// It leaves something to flush.
    pub changes_disk: bool,
    /// It can take long, however fast the disk is.
    pub is_open_ended: bool,
}

/// Any of the client's threads may use it.
pub struct DiskHandle<'a> {
    disk: &'a dyn Disk,
    visible_size: Arc<AtomicU64>,
    /// For reads and for changes: a store often absorbs writes quickly while reads are slow.
    offload: [Mutex<Offload>; 2],
    unflushed: AtomicBool,
    /// The last failure logged, so that a full or dead store does not flood the log.
    last_failure: Mutex<Option<(ErrorKind, Instant)>>,
}

impl<'a> DiskHandle<'a> {
    /// For a new client.
    pub fn new(disk: &'a dyn Disk, sizes: &VisibleSizes) -> Self {
        let (offload, unflushed, last_failure) = Default::default();
        Self { disk, visible_size: sizes.add(disk), offload, unflushed, last_failure }
    }

    /// No request may pass this. It never grows.
    pub fn visible_size_bytes(&self) -> u64 {
        self.visible_size.load(Relaxed)
    }

    /// Whether such requests have lately been slow enough to be worth overlapping.
    pub fn is_slow(&self, class: RequestClass) -> bool {
        class.is_open_ended || self.offload[usize::from(class.changes_disk)].lock().is_slow()
    }

    /// Carries out a request with this much data, and says how long that took.
    pub fn perform<T>(
        &self,
        class: RequestClass,
        data_bytes: usize,
        request: impl FnOnce(&dyn Disk) -> T,
    ) -> (T, Duration) {
        let started = self.disk.now();
        let outcome = request(self.disk);
        let elapsed = self.disk.now() - started;
        if !class.is_open_ended {
            self.offload[usize::from(class.changes_disk)].lock().record(data_bytes, elapsed);
        }
        if class.changes_disk {
            self.unflushed.swap(true, AcqRel);
        }
        (outcome, elapsed)
    }

    pub(super) fn flush(&self) -> Result<(), ErrorKind> {
        if self.disk.is_read_only() {
            return Ok(());
        }
        self.unflushed.swap(false, AcqRel);
        self.disk.flush().map_err(|error| self.report(&error))
    }

    /// Many clients leave without a flush, and their users still expect the data to be safe.
    pub fn flush_on_leaving(&self) {
        if self.unflushed.load(Relaxed) {
            let _ = self.flush();
        }
    }

    /// Logs a failure of the disk. Its text may name local paths, so the client gets only its kind.
    pub fn report(&self, error: &Error) -> ErrorKind {
        let kind = error.kind();
        let mut last = self.last_failure.lock();
        let repeated = last.is_some_and(|(last, at)| last == kind && at.elapsed().as_secs() < 1);
        if !repeated {
            *last = Some((kind, Instant::now()));
            tracing::error!("a request failed: {error}");
        }
        kind
    }
}
