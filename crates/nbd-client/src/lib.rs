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
//! The server is not trusted: what it sends takes memory only in proportion to what was asked, and
//! every wait has a deadline. A client never reconnects, since a server that went away may have
//! dropped writes that it had answered. Once the connection is lost, every call fails at once.
//!
//! This crate is internal to FlexCrypt, and has no stable API. Programs use the crate `flexcrypt`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod chunks;
mod client;
mod link;
mod negotiate;
mod route;
mod transport;
mod uri;

pub use client::{Client, Mode};
pub use route::NbdRoute;
pub use uri::{InvalidUri, Uri};
