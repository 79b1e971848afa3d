//! What the engine asks of storage.

use std::any::Any;
use std::io;
use std::sync::Arc;

/// Untrusted storage, shared between threads.
///
/// The engine reads and writes whole, aligned 4 KiB blocks. It assumes three things. An answered
/// [`sync`](Self::sync) makes every earlier answered write durable. Writes since then may land in
/// any order and any subset, torn at any 512-byte boundary. A write harms nothing outside the
/// blocks that it touches.
pub trait BlockDevice: Send + Sync {
    /// The present size.
    fn size_bytes(&self) -> io::Result<u64>;

    /// Fills all of `buffer`, or fails.
    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes all of `data`, or fails.
    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()>;

    /// Makes every answered write, discard and change of size durable.
    fn sync(&self) -> io::Result<()>;

    /// Lets the store take back a range, whose content is then unspecified. A hint.
    fn discard(&self, _offset_bytes: u64, _length_bytes: u64) -> io::Result<()> {
        Ok(())
    }

    /// Like [`discard`](Self::discard), and destroys the older copies of the range that flash
    /// memory keeps. It fails as unsupported unless the device can promise that.
    fn secure_discard(&self, _offset_bytes: u64, _length_bytes: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Allocates a range without changing it, so that writes to it cannot run out of space.
    fn reserve(&self, _offset_bytes: u64, _length_bytes: u64) -> io::Result<()> {
        Ok(())
    }

    /// Grows or shrinks the store. One of fixed size answers [`io::ErrorKind::Unsupported`].
    fn set_size(&self, _size_bytes: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Reads several ranges. A store with long round trips should overlap them.
    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        reads.iter_mut().try_for_each(|(offset_bytes, buffer)| self.read_at(*offset_bytes, buffer))
    }

    /// Writes several ranges that do not overlap, in any order.
    fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        writes.iter().try_for_each(|(offset_bytes, data)| self.write_at(*offset_bytes, data))
    }

    /// Names the store to FlexCrypt's own servers, if they can queue transfers on it themselves.
    #[doc(hidden)]
    fn queue_handle(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        None
    }
}
