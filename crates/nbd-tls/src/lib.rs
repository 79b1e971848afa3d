//! TLS for both ends of an NBD connection: certificates from a folder in qemu's layout, and a
//! [`Session`] on which one thread sends while another receives.
//!
//! The peer's certificate is always verified. There are no pre-shared keys, which rustls lacks.

#![forbid(unsafe_code)]

mod certificates;
mod explain;
mod session;

pub use certificates::{Acceptor, Connector, has_client_certificate};
pub use session::{Session, Wire};
