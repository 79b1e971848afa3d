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
//! every wait has a deadline. Once a [`Client`] has lost its connection, every call fails at once. An
//! [`Export`] can go on with another.
//!
//! This crate is internal to FlexCrypt, and has no stable API. Programs use the crate `flexcrypt`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod chunks;
mod client;
mod link;
mod negotiate;
mod reconnecting;
mod route;
mod transport;
mod unflushed;
mod uri;

pub use client::{Client, Mode};
pub use reconnecting::Export;
pub use route::NbdRoute;
pub use uri::{InvalidUri, Uri};
