//! The protocol half of `flexcrypt-nbd`. It is a library only for the sake of tests and fuzzing:
//! it is internal to FlexCrypt, and has no stable API.
//!
//! A [`Server`] gives each client's [`Stream`] a thread, which negotiates an [`Export`] and then
//! turns requests into calls on its [`Disk`].

#![doc(hidden)]
#![forbid(unsafe_code)]

mod buffers;
mod connection;
mod disk;
pub mod exports;
mod server;
mod stream;
mod vigil;

pub use connection::transmission_flags;
pub use disk::{Disk, Export, Extent};
pub use server::{Limits, Server};
pub use stream::{Socket, Stream};
