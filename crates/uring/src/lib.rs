//! I/O that bypasses the page cache, with many transfers in flight from one thread.
//!
//! A [`Ring`] owns each [`Buffer`] for as long as the kernel may touch it, so nothing outside this
//! crate needs `unsafe`.

mod buffer;
mod direct_file;
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")),
    path = "no_ring.rs"
)]
mod ring;

pub use buffer::Buffer;
pub use direct_file::DirectFile;
pub use ring::Ring;

/// Offsets, lengths and addresses of direct I/O are multiples of this.
pub const ALIGNMENT_BYTES: usize = 4096;

/// Which way a job's bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}
