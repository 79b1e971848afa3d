//! Counts of what clients have asked for.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::IoCounts;

#[derive(Default)]
pub(crate) struct RequestCounts {
    reads: AtomicU64,
    read_bytes: AtomicU64,
    writes: AtomicU64,
    written_bytes: AtomicU64,
    flushes: AtomicU64,
    checkpoints: AtomicU64,
}

impl RequestCounts {
    pub fn count_read(&self, length: usize) {
        self.reads.fetch_add(1, Relaxed);
        self.read_bytes.fetch_add(length as u64, Relaxed);
    }

    pub fn count_write(&self, length: usize) {
        self.writes.fetch_add(1, Relaxed);
        self.written_bytes.fetch_add(length as u64, Relaxed);
    }

    pub fn count_flush(&self) {
        self.flushes.fetch_add(1, Relaxed);
    }

    pub fn count_checkpoint(&self) {
        self.checkpoints.fetch_add(1, Relaxed);
    }

    /// The counts, with those of the stores left at zero.
    pub fn counts(&self) -> IoCounts {
        IoCounts {
            reads: self.reads.load(Relaxed),
            read_bytes: self.read_bytes.load(Relaxed),
            writes: self.writes.load(Relaxed),
            written_bytes: self.written_bytes.load(Relaxed),
            flushes: self.flushes.load(Relaxed),
            checkpoints: self.checkpoints.load(Relaxed),
            ..IoCounts::default()
        }
    }
}
