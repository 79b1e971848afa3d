//! The protocol half of `flexcrypt-nbd`. It is a library only for the sake of tests and fuzzing:
//! it is internal to FlexCrypt, and has no stable API.
//!
//! An [`NbdServer`] gives each client's [`Stream`] a thread, which negotiates an [`NbdExport`]
//! and then turns requests into calls on its [`Disk`].

#![doc(hidden)]
#![forbid(unsafe_code)]

mod connection;
mod context;
pub mod exports;
mod server;
mod stream;

pub use connection::transmission_flags;
pub use context::ServerLimits;
pub use exports::NbdExport;
pub use flexcrypt_blockdev::{Disk, DiskExtent};
pub use server::NbdServer;
pub use stream::{ClientSocket, Stream};
