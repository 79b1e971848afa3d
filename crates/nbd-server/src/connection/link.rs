//! A client's socket, with TLS if that was started. Nothing is sent after a send has failed.

use std::cell::{Cell, OnceCell};
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt_blockdev::dispatch::watch_readiness;
use flexcrypt_nbd_wire::tls::{TlsSession, Wire};
use rustix::net::{AddressFamily, RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown, sockopt};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::context::ServerContext;

/// Lets a few large replies leave without waiting for the client. The kernel may grant less.
const UNIX_SEND_BUFFER_BYTES: usize = 2 << 20;

pub(super) struct ClientLink {
    pub(super) server: Arc<ServerContext>,
    socket: Socket,
    /// Once this is set, no byte passes in the clear.
    tls: OnceCell<TlsSession>,
    /// The last send found no room.
    is_congested: Cell<bool>,
    is_broken: Cell<bool>,
    /// Why it broke.
    failure: Cell<Option<io::Error>>,
}

struct Socket(AsyncFd<OwnedFd>);

impl Wire for Socket {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(&self.0, buffer, RecvFlags::DONTWAIT)?.0)
    }

    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        Ok(match parts {
            [only] => rustix::net::send(&self.0, only, flags)?,
            _ => rustix::net::sendmsg(&self.0, parts, &mut SendAncillaryBuffer::default(), flags)?,
        })
    }
}

impl ClientLink {
    /// The buffers of TCP are left to grow by themselves.
    pub(super) fn new(server: Arc<ServerContext>, socket: OwnedFd) -> io::Result<Self> {
        if sockopt::socket_domain(&socket)? == AddressFamily::UNIX {
            sockopt::set_socket_send_buffer_size(&socket, UNIX_SEND_BUFFER_BYTES)?;
        } else {
            sockopt::set_tcp_nodelay(&socket, true)?;
            // A host that loses power says no goodbye, and would keep its connection for ever.
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, Duration::from_secs(300))?;
        }
        let (socket, (tls, is_congested, is_broken, failure)) = (
            Socket(watch_readiness(socket, Interest::READABLE | Interest::WRITABLE)?),
            Default::default(),
        );
        Ok(Self { server, socket, tls, is_congested, is_broken, failure })
    }

    /// Returns once the client has proved who it is.
    pub(super) async fn start_tls(&self, tls: TlsSession) -> io::Result<()> {
        while self.attempt(|| tls.handshake(&self.socket).map(|()| 1))?.is_none() {
            self.wait(Interest::READABLE | Interest::WRITABLE).await?;
        }
        self.tls.set(tls).map_err(|_| io::Error::other("TLS is on already"))
    }

    /// Takes some bytes, if any have come. The end of the stream is an error.
    pub(super) fn try_receive(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        if self.server.is_stopping() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.attempt(|| match self.tls.get() {
            Some(tls) => tls.receive(&self.socket, buffer),
            None => self.socket.receive(buffer),
        })
    }

    /// Sends some bytes, if there is room. If not, the next call must start with the same ones.
    pub(super) fn try_send(&self, parts: &[IoSlice<'_>]) -> io::Result<Option<usize>> {
        self.check_unbroken()?;
        let sent = self.attempt(|| match self.tls.get() {
            Some(tls) => tls.send(&self.socket, parts),
            None => self.socket.send(parts),
        });
        self.is_congested.set(matches!(sent, Ok(None)));
        sent.map_err(|error| {
            self.fail(error);
            ErrorKind::BrokenPipe.into()
        })
    }

    /// For after a transfer that moved nothing. Returns when it is worth another try.
    pub(super) async fn wait(&self, interest: Interest) -> io::Result<()> {
        self.socket.0.ready(interest).await.map(|mut ready| ready.clear_ready())
    }

    /// Fills `buffer`, reading nothing beyond it.
    pub(super) async fn receive_all(&self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.try_receive(buffer)? {
                Some(count) => buffer = &mut buffer[count..],
                None => self.wait(Interest::READABLE).await?,
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Sends `head` and then `data`.
    pub(super) async fn send_all(&self, head: &[u8], data: &[u8]) -> io::Result<()> {
        let mut parts = &mut [IoSlice::new(head), IoSlice::new(data)][..];
        while !parts.is_empty() {
            match self.try_send(parts)? {
                Some(count) => IoSlice::advance_slices(&mut parts, count),
                None => self.wait(Interest::WRITABLE).await?,
            }
        }
        Ok(())
    }

    /// Waits, and says whether the client is then keeping a send from going on.
    pub(super) async fn is_congested_after(&self, time: Duration) -> bool {
        tokio::time::sleep(time).await;
        self.is_congested.get()
    }

    /// Ends one direction or both, and wakes whatever waits on them.
    pub(super) fn shut_down(&self, direction: Shutdown) {
        // This fails only if the connection has ended already.
        let _ = rustix::net::shutdown(&self.socket.0, direction);
    }

    /// Ends the connection.
    pub(super) fn fail(&self, error: io::Error) {
        if !self.is_broken.replace(true) {
            self.failure.set(Some(error));
            self.shut_down(Shutdown::Both);
        }
    }

    /// Fails once replies can no longer reach the client.
    pub(super) fn check_unbroken(&self) -> io::Result<()> {
        if self.is_broken.get() { Err(ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    /// Ends TLS, unless the client has stopped listening. Fails if a send did.
    pub(super) fn close(&self) -> io::Result<()> {
        if let Some(tls) = self.tls.get() {
            tls.close(&self.socket, &[]);
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// TLS calls itself interrupted whenever it has done something that gave no bytes.
    fn attempt(
        &self,
        mut transfer: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<Option<usize>> {
        loop {
            return match transfer() {
                Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
                outcome => outcome.map(Some),
            };
        }
    }
}
