//! Stores: a [`BlockDevice`] in blocks, with its traffic counted and its failures told apart, and
//! the regions, headers and roots that lie in it.

pub(crate) mod closed_note;
pub(crate) mod copies;
mod page_cache;
mod region;
mod torn;
mod view;
pub(crate) mod wipe;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) use self::copies::{Headers, RootBytes, RootCopy, gutted, read_headers};
pub(crate) use self::page_cache::Page;
pub(crate) use self::region::{Region, Transfer};
pub(crate) use self::view::View;
pub(crate) use self::wipe::{destroy_keys, wipe_log};
use crate::format::HEADER_BLOCKS;
use crate::locks::Mutex;
use crate::units::{BLOCK_BYTES, StoreBlock, bytes_of};
use crate::{BlockDevice, Error, IoCounts, Result};

/// How often a block must fail, while others read well, before a read gives up for now.
const READ_ATTEMPTS: usize = 8;

pub(crate) struct Store {
    device: Arc<dyn BlockDevice>,
    /// Held across each sync. Linux reports a write-back error to one caller only, so a sync that
    /// ran beside or after the failing one would claim a durability that is not there.
    sync_failed: Mutex<bool>,
    /// The volume goes on without this store. It never comes back up.
    down: AtomicBool,
    counts: StoreCounts,
    /// Nothing has been written since [`put_off_opening`](Self::put_off_opening).
    is_untouched: AtomicBool,
}

#[derive(Default)]
struct StoreCounts {
    read_bytes: AtomicU64,
    written_bytes: AtomicU64,
    syncs: AtomicU64,
    integrity_read_bytes: AtomicU64,
    integrity_written_bytes: AtomicU64,
    /// Of reads, and of writes and syncs.
    errors: [AtomicU64; 2],
}

impl Store {
    pub fn new(device: Arc<dyn BlockDevice>) -> Self {
        Self {
            device,
            sync_failed: Mutex::new(false),
            down: false.into(),
            counts: StoreCounts::default(),
            is_untouched: false.into(),
        }
    }

    /// Leaves it to the first write to remove the closed note.
    pub fn put_off_opening(&self) {
        self.is_untouched.store(true, SeqCst);
    }

    pub fn is_untouched(&self) -> bool {
        self.is_untouched.load(SeqCst)
    }

    /// Writers that come together each remove it, so that no commit overtakes the removal.
    fn touch(&self) -> Result<()> {
        if self.is_untouched() {
            closed_note::write_with(None, |block, bytes| self.write_now(block, bytes))?;
            self.is_untouched.store(false, SeqCst);
        }
        Ok(())
    }

    /// The same device, for a region that starts afresh and so relies on nothing written before.
    pub fn revived(&self) -> Self {
        Self::new(Arc::clone(&self.device))
    }

    pub fn is_down(&self) -> bool {
        self.down.load(SeqCst)
    }

    pub fn mark_down(&self) {
        self.down.store(true, SeqCst);
    }

    pub fn size_bytes(&self) -> Result<u64> {
        self.device.size_bytes().map_err(|cause| Error::io("find the size of the store", cause))
    }

    /// The block after the last whole one.
    pub fn end(&self) -> Result<StoreBlock> {
        Ok(StoreBlock(self.size_bytes()? / bytes_of(1)))
    }

    /// Grows the store, unless it reaches to `end`.
    pub fn grow_to(&self, end: StoreBlock) -> Result<()> {
        let (have_bytes, need_bytes) = (self.size_bytes()?, end.offset_bytes());
        if have_bytes >= need_bytes {
            return Ok(());
        }
        self.device.set_size(need_bytes).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::Unsupported => Error::new(
                crate::ErrorKind::NoSpace,
                format!(
                    "the store has {have_bytes} bytes and this needs {need_bytes}; \
                     enlarge the store or ask for less"
                ),
            ),
            _ => Error::io(format_args!("grow the store to {need_bytes} bytes"), cause),
        })
    }

    /// A store that keeps its size costs only space, so that is no error.
    pub fn shrink_to(&self, end: StoreBlock) {
        if let Err(error) = self.device.set_size(end.offset_bytes()) {
            tracing::debug!("the store kept its size: {error}");
        }
    }

    pub fn read(&self, block: StoreBlock, buffer: &mut [u8]) -> Result<()> {
        self.counts.read_bytes.fetch_add(buffer.len() as u64, Relaxed);
        self.device.read_at(block.offset_bytes(), buffer).map_err(|cause| {
            self.read_failed(Error::io(
                format_args!("read the store at byte {}", block.offset_bytes()),
                cause,
            ))
        })
    }

    pub fn read_many(&self, reads: Vec<(StoreBlock, &mut [u8])>) -> Result<()> {
        self.counts
            .read_bytes
            .fetch_add(reads.iter().map(|read| read.1.len() as u64).sum(), Relaxed);
        self.device
            .read_many(&mut in_bytes(reads))
            .map_err(|cause| self.read_failed(Error::io("read the store", cause)))
    }

    /// Reads blocks, trying each several times. An error is never proof of damage.
    pub fn read_patiently(&self, block: StoreBlock, buffer: &mut [u8]) -> Result<()> {
        let unreadable = self.read_around_errors(block, buffer)?;
        unreadable.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Reads blocks, and gives those that would not read, for which `buffer` holds zeros. An error
    /// means that the store as a whole is failing.
    pub fn read_around_errors(
        &self,
        block: StoreBlock,
        buffer: &mut [u8],
    ) -> Result<Vec<(StoreBlock, Error)>> {
        let mut unreadable = Vec::new();
        if self.read(block, buffer).is_ok() {
            return Ok(unreadable);
        }
        let end = self.end()?;
        for (block, buffer) in (block.0..).map(StoreBlock).zip(buffer.chunks_mut(BLOCK_BYTES)) {
            // What a truncated store lacks really is gone. Zeros fail authentication.
            if block >= end {
                buffer.fill(0);
            } else if let Some(error) = self.retry_block(block, buffer)? {
                buffer.fill(0);
                unreadable.push((block, error));
            }
        }
        Ok(unreadable)
    }

    /// Gives the error of a block that keeps failing while a header reads.
    fn retry_block(&self, block: StoreBlock, buffer: &mut [u8]) -> Result<Option<Error>> {
        let (mut probe, mut last) = ([0; BLOCK_BYTES], None);
        for _ in 0..READ_ATTEMPTS {
            let Err(error) = self.read(block, buffer) else { return Ok(None) };
            let mut others = HEADER_BLOCKS.into_iter().filter(|&other| other != block);
            if !others.any(|other| self.read(other, &mut probe).is_ok()) {
                return Err(error);
            }
            last = Some(error);
        }
        Ok(last.map(Error::into_unreadable))
    }

    pub fn write(&self, block: StoreBlock, data: &[u8]) -> Result<()> {
        self.touch().and_then(|()| self.write_now(block, data))
    }

    fn write_now(&self, block: StoreBlock, data: &[u8]) -> Result<()> {
        self.counts.written_bytes.fetch_add(data.len() as u64, Relaxed);
        self.device.write_at(block.offset_bytes(), data).map_err(|cause| {
            self.write_failed(Error::io(
                format_args!("write the store at byte {}", block.offset_bytes()),
                cause,
            ))
        })
    }

    pub fn write_many(&self, writes: Vec<(StoreBlock, &[u8])>) -> Result<()> {
        self.touch()?;
        self.counts
            .written_bytes
            .fetch_add(writes.iter().map(|it| it.1.len() as u64).sum(), Relaxed);
        self.device
            .write_many(&in_bytes(writes))
            .map_err(|cause| self.write_failed(Error::io("write the store", cause)))
    }

    /// For a block that nothing depends on, so that a failure does not count.
    pub fn write_hint(&self, block: StoreBlock, data: &[u8]) {
        let _ = self.device.write_at(block.offset_bytes(), data);
    }

    fn read_failed(&self, error: Error) -> Error {
        self.counts.errors[0].fetch_add(1, Relaxed);
        error
    }

    fn write_failed(&self, error: Error) -> Error {
        self.counts.errors[1].fetch_add((error.kind() == crate::ErrorKind::Io).into(), Relaxed);
        error
    }

    /// How many reads, and how many writes and syncs, have failed since this was last called.
    pub fn take_errors(&self) -> [u64; 2] {
        self.counts.errors.each_ref().map(|count| count.swap(0, Relaxed))
    }

    /// Once this has failed it always fails.
    pub fn sync(&self) -> Result<()> {
        let mut failed = self.sync_failed.lock();
        let outcome = if *failed {
            Err(std::io::Error::other("an earlier sync failed"))
        } else {
            self.counts.syncs.fetch_add(1, Relaxed);
            self.device.sync()
        };
        *failed = outcome.is_err();
        outcome.map_err(|cause| self.write_failed(Error::io("sync the store", cause)))
    }

    /// A failure costs only space, so it is not an error.
    pub fn discard(&self, Range { start, end }: Range<StoreBlock>) {
        if let Err(error) = self.device.discard(start.offset_bytes(), bytes_of(end - start)) {
            tracing::debug!("the store kept a discarded range: {error}");
        }
    }

    /// Gives whether the device has destroyed every copy of the blocks. They must hold nothing that
    /// is needed, or that is still secret if it cannot.
    pub fn discard_securely(&self, Range { start, end }: Range<StoreBlock>) -> bool {
        self.device.secure_discard(start.offset_bytes(), bytes_of(end - start)).is_ok()
    }

    pub fn reserve(&self, Range { start, end }: Range<StoreBlock>) -> Result<()> {
        self.device
            .reserve(start.offset_bytes(), bytes_of(end - start))
            .map_err(|cause| self.write_failed(Error::io("allocate space in the store", cause)))
    }

    /// See [`BlockDevice::queue_handle`].
    pub fn queue_handle(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.device.queue_handle()
    }

    /// Notes traffic that went through that handle.
    pub fn count_queued(&self, read_bytes: usize, written_bytes: usize) {
        self.counts.read_bytes.fetch_add(read_bytes as u64, Relaxed);
        self.counts.written_bytes.fetch_add(written_bytes as u64, Relaxed);
    }

    /// Notes that so much of the traffic was pages or commits.
    pub fn count_integrity(&self, read_bytes: usize, written_bytes: usize) {
        self.counts.integrity_read_bytes.fetch_add(read_bytes as u64, Relaxed);
        self.counts.integrity_written_bytes.fetch_add(written_bytes as u64, Relaxed);
    }

    pub fn add_counts(&self, counts: &mut IoCounts) {
        counts.store_read_bytes += self.counts.read_bytes.load(Relaxed);
        counts.store_written_bytes += self.counts.written_bytes.load(Relaxed);
        counts.store_syncs += self.counts.syncs.load(Relaxed);
        counts.integrity_read_bytes += self.counts.integrity_read_bytes.load(Relaxed);
        counts.integrity_written_bytes += self.counts.integrity_written_bytes.load(Relaxed);
    }
}

/// The collection reuses the vector's memory.
fn in_bytes<T>(parts: Vec<(StoreBlock, T)>) -> Vec<(u64, T)> {
    parts.into_iter().map(|(block, part)| (block.offset_bytes(), part)).collect()
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    /// Reports a failure to one sync only, as Linux does.
    struct FailsOnce(AtomicBool);

    impl BlockDevice for FailsOnce {
        fn size_bytes(&self) -> io::Result<u64> {
            Ok(0)
        }

        fn read_at(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
            Err(io::ErrorKind::UnexpectedEof.into())
        }

        fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
            Err(io::ErrorKind::StorageFull.into())
        }

        fn sync(&self) -> io::Result<()> {
            if self.0.swap(false, SeqCst) { Err(io::ErrorKind::Other.into()) } else { Ok(()) }
        }
    }

    #[test]
    fn a_sync_after_a_failed_one_fails_too() {
        let store = Store::new(Arc::new(FailsOnce(true.into())));
        assert!(store.sync().is_err() && store.sync().is_err());
        assert!(store.revived().sync().is_ok());
    }
}
