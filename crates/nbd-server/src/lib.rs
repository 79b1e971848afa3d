//! The protocol half of `flexcrypt-nbd`. It is a library only for the sake of tests and fuzzing:
//! it is internal to FlexCrypt, and has no stable API.
//!
//! An [`NbdServer`] deals its clients out to a few event loops. There each is a task, which
//! negotiates an [`NbdExport`] and then queues requests for its [`Disk`].

#![doc(hidden)]
#![forbid(unsafe_code)]

mod connection;
mod context;
mod event_loop;
pub mod exports;
mod overflow;
mod server;

pub use context::ServerLimits;
pub use exports::NbdExport;
pub use flexcrypt_blockdev::{Disk, DiskExtent};
pub use server::{NbdServer, serve_kernel};
