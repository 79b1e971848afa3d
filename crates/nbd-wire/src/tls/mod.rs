//! TLS for both ends of an NBD connection: certificates from a folder in qemu's layout, and a
//! [`TlsSession`] on which one thread sends while another receives.
//!
//! The peer's certificate is always verified. There are no pre-shared keys, which rustls lacks.

#[cfg(not(feature = "tls"))]
mod absent;
#[cfg(feature = "tls")]
mod certificates;
#[cfg(feature = "tls")]
mod explain;
#[cfg(feature = "tls")]
mod session;

use std::io::{self, IoSlice};

#[cfg(not(feature = "tls"))]
pub use absent::{TlsSession, client_session};
#[cfg(feature = "tls")]
pub use {
    certificates::{TlsAcceptor, client_session, has_client_certificate},
    session::TlsSession,
};

/// A two-way byte stream. Under TLS its errors pass through, and lose nothing.
pub trait Wire {
    /// Takes some bytes; none at the end of the stream.
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize>;
    /// Sends some bytes from the start of `parts`.
    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize>;
}
