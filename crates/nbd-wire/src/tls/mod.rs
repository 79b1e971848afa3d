//! TLS for both ends of an NBD connection: certificates from a folder in qemu's layout, and a
//! [`TlsSession`] on which one thread sends while another receives.
//!
//! The peer's certificate is always verified. There are no pre-shared keys, which rustls lacks.

mod certificates;
mod explain;
mod session;

pub use certificates::{TlsAcceptor, client_session, has_client_certificate};
pub use session::{TlsSession, Wire};
