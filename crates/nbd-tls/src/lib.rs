//! TLS for both ends of an NBD connection: certificates from a folder in qemu's layout, and a
//! [`Session`] on which one thread sends while another receives.
//!
//! The peer's certificate is always verified. There are no pre-shared keys, which rustls lacks.
//!
//! This crate is internal to FlexCrypt, and has no stable API. Programs use the crate `flexcrypt`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod certificates;
mod explain;
mod session;

pub use certificates::{Acceptor, Connector, has_client_certificate};
pub use session::{Session, Wire};
