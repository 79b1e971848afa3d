//! What a front end needs of the storage that it serves, and a volume in that role.

use std::sync::Arc;
use std::time::Instant;

use flexcrypt::{Result, Volume};

use crate::users::DiskUsers;
use crate::{Buffer, DiskUse};

/// How many zeros are written at a time.
const ZEROS_BYTES: u64 = 1 << 20;

/// A run of bytes that were all written, or all not.
#[derive(Clone, Copy, Debug)]
pub struct DiskExtent {
    /// The length of the run.
    pub length_bytes: u64,
    /// False if the run takes no space and reads as zeros.
    pub written: bool,
}

/// Blocking storage that many threads use at once. Ranges have any alignment, are never empty
/// and lie within the disk.
pub trait Disk: Send + Sync {
    /// The size that clients see.
    fn size_bytes(&self) -> u64;
    /// Whether changes are refused. The answer never changes.
    fn is_read_only(&self) -> bool;
    /// Fills `data`.
    fn read(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()>;
    /// Stores `data`, and may leave garbage in it.
    fn write(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()>;
    /// Makes a range read as zeros, faster than writing them would.
    fn zero(&self, offset_bytes: u64, length_bytes: u64) -> Result<()>;
    /// Makes durable every change that has returned, on any thread.
    fn flush(&self) -> Result<()>;
    /// Describes the start of a range, or all of it, in one to `limit` consecutive extents.
    fn extents(
        &self,
        offset_bytes: u64,
        length_bytes: u64,
        limit: usize,
    ) -> Result<Vec<DiskExtent>>;
    /// Hints that a range will be read soon.
    fn prefetch(&self, offset_bytes: u64, length_bytes: u64) -> Result<()>;

    /// Makes a range read as zeros that keep their space.
    fn write_zeros(&self, offset: u64, length: u64) -> Result<()> {
        let (mut zeros, mut at, end) = (Vec::new(), offset, offset + length);
        while at < end {
            // Pieces meet between flakes, since part of a damaged flake cannot be written.
            let count = if length > ZEROS_BYTES { ZEROS_BYTES - at % ZEROS_BYTES } else { length };
            // The disk leaves garbage in it.
            zeros.clear();
            zeros.resize(count.min(end - at) as usize, 0);
            self.write(at, &mut zeros)?;
            at += count;
        }
        Ok(())
    }

    /// The volume behind the disk and the cipher that its writes ask for, if its store takes direct
    /// I/O. Requests are then queued on that, and not made through the methods above.
    fn direct(&self) -> Option<(&Volume, Option<&str>)> {
        None
    }

    /// Counts a new client. It waits while the content is being replaced.
    fn admit(&self) -> DiskUse {
        DiskUse::default()
    }

    /// Whether a change would have to wait just now, however fast the storage is.
    fn are_writes_held(&self) -> bool {
        false
    }

    /// The clock by which calls are timed, so that a test's disk can be slow without waiting.
    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// An open volume as a [`Disk`].
#[derive(Clone)]
pub struct VolumeDisk {
    volume: Arc<Volume>,
    cipher: Option<&'static str>,
    /// As at the start. A volume that fails later must not pass for a read-only disk, whose flushes
    /// succeed: a flush on a new connection vouches for the writes of the earlier ones.
    is_read_only: bool,
    is_direct: bool,
    users: DiskUsers,
}

impl VolumeDisk {
    /// Unless it is to `use_page_cache`, the volume moves to direct I/O where that works.
    pub fn new(volume: Arc<Volume>, use_page_cache: bool) -> Self {
        let is_direct = !use_page_cache && volume.bypass_page_cache();
        if is_direct {
            Buffer::prepare();
        }
        let (is_read_only, users) = (volume.is_read_only(), DiskUsers::default());
        Self { cipher: None, is_read_only, is_direct, users, volume }
    }

    /// The same disk, with writes that ask for `cipher` and not the volume's active one.
    pub fn under(&self, cipher: &'static str) -> Self {
        Self { cipher: Some(cipher), ..self.clone() }
    }

    /// The volume behind the disk.
    pub fn volume(&self) -> &Arc<Volume> {
        &self.volume
    }

    pub(crate) fn users(&self) -> DiskUsers {
        self.users.clone()
    }
}

impl Disk for VolumeDisk {
    fn size_bytes(&self) -> u64 {
        self.volume.size_bytes()
    }

    fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    fn read(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()> {
        self.volume.read_at(offset_bytes, data)
    }

    fn write(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()> {
        match self.cipher {
            Some(cipher) => self.volume.write_scratch_at_as(offset_bytes, data, cipher),
            None => self.volume.write_scratch_at(offset_bytes, data),
        }
    }

    fn zero(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.volume.zero(offset_bytes, length_bytes)
    }

    fn flush(&self) -> Result<()> {
        self.volume.flush()
    }

    fn extents(
        &self,
        offset_bytes: u64,
        length_bytes: u64,
        limit: usize,
    ) -> Result<Vec<DiskExtent>> {
        let extents = self.volume.extents(offset_bytes, length_bytes, limit)?.into_iter();
        Ok(extents
            .map(|run| DiskExtent { length_bytes: run.length_bytes, written: run.written })
            .collect())
    }

    fn prefetch(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.volume.prefetch(offset_bytes, length_bytes)
    }

    fn direct(&self) -> Option<(&Volume, Option<&str>)> {
        self.is_direct.then_some((&self.volume, self.cipher))
    }

    fn admit(&self) -> DiskUse {
        self.users.admit()
    }

    fn are_writes_held(&self) -> bool {
        self.volume.are_writes_held()
    }
}
