//! One client's use of a disk: how much of it the client sees, and what it has yet to flush.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use flexcrypt::{Error, ErrorKind, Result};

use super::DiskRequest;
use crate::{Buffer, Disk, DiskUse};

/// Any of the client's queues may use it.
pub struct DiskHandle {
    disk: Arc<dyn Disk>,
    _use: DiskUse,
    visible_bytes: AtomicU64,
    has_lost_data: AtomicBool,
    is_unflushed: AtomicBool,
    is_cut_off: AtomicBool,
}

impl DiskHandle {
    /// For a new client, which sees the disk's present size.
    pub fn new(disk: Arc<dyn Disk>) -> Arc<Self> {
        let (has_lost_data, is_unflushed, is_cut_off) = Default::default();
        let (_use, visible_bytes) = (disk.admit(), disk.size_bytes().into());
        Arc::new(Self { disk, _use, visible_bytes, has_lost_data, is_unflushed, is_cut_off })
    }

    /// What the client uses.
    pub fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    /// No request may pass this.
    pub fn visible_bytes(&self) -> u64 {
        self.visible_bytes.load(Relaxed)
    }

    /// For a client that cannot be told of a new size. After a shrink it still believes in the data
    /// that is gone, and growing again must not show it zeros there.
    pub fn confine(&self, size_bytes: u64) {
        if self.visible_bytes.fetch_min(size_bytes, Relaxed) > size_bytes {
            self.has_lost_data.store(true, Relaxed);
        }
    }

    /// For a client that is not told, but may ask. It sees growth, unless it was ever cut short.
    pub fn follow_growth(&self, size_bytes: u64) {
        self.confine(size_bytes);
        if !self.has_lost_data.load(Relaxed) {
            self.follow(size_bytes);
        }
    }

    /// For a client that is told.
    pub fn follow(&self, size_bytes: u64) {
        self.visible_bytes.store(size_bytes, Relaxed);
    }

    /// Whether a range lies within what the client sees.
    pub fn covers(&self, offset_bytes: u64, length_bytes: u64) -> bool {
        offset_bytes.checked_add(length_bytes).is_some_and(|end| end <= self.visible_bytes())
    }

    /// Many clients leave without a flush, and their users still expect the data to be safe.
    pub fn is_unflushed(&self) -> bool {
        self.is_unflushed.load(Relaxed)
    }

    pub(super) fn set_unflushed(&self, is_unflushed: bool) {
        self.is_unflushed.store(is_unflushed, Relaxed);
    }

    /// Drops the client's changes that have not begun. It may be back already, and an old write must
    /// not undo a new one.
    pub fn cut_off(&self) {
        self.is_cut_off.store(true, Relaxed);
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Relaxed)
    }

    /// Carries out a request on this thread.
    pub(super) fn perform(&self, request: DiskRequest) -> Result<Buffer> {
        if self.is_cut_off() && request.changes_disk() {
            return Err(Error::new(ErrorKind::Io, "its client had left"));
        }
        request.perform(self.disk())
    }
}
