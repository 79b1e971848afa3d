//! What the server needs of the storage that it serves.

use std::sync::Arc;

use flexcrypt::Result;

/// A disk under the name by which clients ask for it.
pub struct Export {
    /// Empty for the default export.
    pub name: String,
    /// The storage behind the name.
    pub disk: Arc<dyn Disk>,
    /// If set, the export is not listed, and a client that asks for it is told this.
    pub refusal: Option<String>,
}

impl Export {
    /// An export that any client may open.
    pub fn new(name: &str, disk: Arc<dyn Disk>) -> Self {
        Self { name: name.to_owned(), disk, refusal: None }
    }
}

/// A run of bytes that were all written, or all not.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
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
    fn extents(&self, offset_bytes: u64, length_bytes: u64, limit: usize) -> Result<Vec<Extent>>;
    /// Hints that a range will be read soon.
    fn prefetch(&self, offset_bytes: u64, length_bytes: u64) -> Result<()>;
}
