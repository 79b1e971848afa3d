//! An export of an NBD server as a [`BlockDevice`](flexcrypt_core::BlockDevice).
//!
//! ```no_run
//! use flexcrypt_core::BlockDevice;
//! use flexcrypt_nbd_client::{Client, Mode, Uri};
//!
//! let uri: Uri = "nbd://nas/disk".parse()?;
//! let client = Client::connect(&uri.resolve()?, Mode::ReadOnly)?;
//! client.read_at(0, &mut [0; 4096])?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The server is not trusted: nothing that it sends sizes a buffer beyond 64 KiB, and
//! every wait has a deadline. There is one connection and never a second, since a server that went
//! away may have dropped writes that it had answered. Once it is lost, every call fails at once.

#![forbid(unsafe_code)]

mod chunks;
mod client;
mod link;
mod negotiate;
mod route;
mod transport;
mod uri;

pub use client::{Client, Mode};
pub use route::Route;
pub use uri::{InvalidUri, Uri};
