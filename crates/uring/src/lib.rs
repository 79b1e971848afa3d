//! I/O that bypasses the page cache, with many transfers in flight from one thread.
//!
//! A [`Ring`] owns each [`Buffer`] for as long as the kernel may touch it, so nothing outside this
//! crate needs `unsafe`.

mod buffer;
mod direct_file;
mod ring;

pub use buffer::Buffer;
pub use direct_file::DirectFile;
pub use ring::{Direction, Ring};

/// Offsets, lengths and addresses of direct I/O are multiples of this.
pub const ALIGNMENT_BYTES: usize = 4096;
