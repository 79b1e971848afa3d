//! A client's stream with TLS on top.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::sync::Arc;

use flexcrypt_nbd_tls::{Acceptor, Session, Wire};

use crate::Stream;

pub(super) struct Secure {
    session: Session,
    wire: Plain,
}

struct Plain(Arc<dyn Stream>);

impl Secure {
    pub(super) fn new(acceptor: &Acceptor, stream: Arc<dyn Stream>) -> io::Result<Self> {
        Ok(Self { session: acceptor.session()?, wire: Plain(stream) })
    }

    /// To be tried again, like a transfer, until it succeeds.
    pub(super) fn handshake(&self) -> io::Result<()> {
        self.session.handshake(&self.wire)
    }

    /// Ends TLS, unless the client has stopped listening.
    pub(super) fn close(&self) {
        self.session.close(&self.wire, &[]);
    }
}

impl Stream for Secure {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.session.receive(&self.wire, buffer)
    }

    fn wait_for_input(&self) -> io::Result<()> {
        self.wire.0.wait_for_input()
    }

    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.session.send(&self.wire, parts)
    }

    fn shut_down(&self, direction: Shutdown) {
        self.wire.0.shut_down(direction);
    }
}

impl Wire for Plain {
    fn pull(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.receive(buffer)
    }

    fn push(&self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(&[IoSlice::new(bytes)])
    }
}
