//! The NBD protocol (fixed newstyle) as constants, parsers and encoders, and its [`tls`].
//!
//! Nothing here touches a socket, so servers and clients can share it. Parsers take any
//! bytes without panicking, and allocate no more than a small multiple of their input.
//!
//! This crate is internal to FlexCrypt, and has no stable API. Programs use the crate `flexcrypt`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod fields;
pub mod handshake;
pub mod tls;
pub mod transmission;

pub use fields::Malformed;
