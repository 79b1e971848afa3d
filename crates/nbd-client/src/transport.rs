//! The byte stream under the protocol, and the only code that touches a socket.
//!
//! One thread may receive while another sends. Neither has a time limit: whoever keeps the
//! deadlines calls [`NbdTransport::hang_up`], which ends both.

use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::sync::OnceLock;
use std::time::Duration;

use flexcrypt_nbd_wire::tls::{TlsSession, Wire};
use rustix::net::SendFlags;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use crate::route::ServerEndpoint;

/// Keeps an idle connection in the tables of firewalls.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(crate) struct NbdTransport {
    socket: Socket,
    /// Once this is set, no byte passes in the clear.
    tls: OnceLock<TlsSession>,
}

/// The socket, with extra flags for sending.
struct PlainSocket<'a>(&'a Socket, SendFlags);

impl NbdTransport {
    pub fn new(socket: Socket) -> Self {
        Self { socket, tls: OnceLock::new() }
    }

    /// Spends at most `timeout` in all.
    pub fn connect(endpoint: &ServerEndpoint, timeout: Duration) -> io::Result<Self> {
        let socket = match endpoint {
            ServerEndpoint::Tcp(addresses) => {
                let share = timeout / addresses.len() as u32;
                let first = Err(io::ErrorKind::AddrNotAvailable.into());
                addresses.iter().fold(first, |socket, to| socket.or_else(|_| tcp(*to, share)))
            }
            ServerEndpoint::Unix(path) => unix(&SockAddr::unix(path)?, timeout),
        };
        socket.map(Self::new).map_err(|error| {
            io::Error::new(error.kind(), format!("{error}; check that the NBD server is running"))
        })
    }

    /// Returns once the server has proved who it is.
    pub fn start_tls(&self, session: TlsSession) -> io::Result<()> {
        let session = self.tls.get_or_init(|| session);
        loop {
            match session.handshake(&self.wire()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    fn wire(&self) -> PlainSocket<'_> {
        PlainSocket(&self.socket, SendFlags::empty())
    }

    /// Sends all of `parts`. A closed peer is an error, never a signal.
    pub fn send<const N: usize>(&self, parts: [&[u8]; N]) -> io::Result<()> {
        let mut slices = parts.map(IoSlice::new);
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let outcome = match self.tls.get() {
                Some(tls) => tls.send(&self.wire(), rest),
                None => self.wire().send(rest),
            };
            match outcome {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(sent_bytes) => IoSlice::advance_slices(&mut rest, sent_bytes),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Sends a short, last message only if that needs no wait, and says whether all of it went.
    pub fn offer(&self, message: &[u8]) -> bool {
        let wire = PlainSocket(&self.socket, SendFlags::DONTWAIT);
        match self.tls.get() {
            Some(tls) => tls.close(&wire, message),
            None => wire.send(&[IoSlice::new(message)]).is_ok_and(|sent| sent == message.len()),
        }
    }

    pub fn hang_up(&self) {
        // It fails only if the connection is gone already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Read for &NbdTransport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.tls.get() {
            Some(tls) => tls.receive(&self.wire(), buffer),
            None => self.wire().receive(buffer),
        }
    }
}

impl Wire for PlainSocket<'_> {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }

    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send_vectored_with_flags(parts, (self.1 | SendFlags::NOSIGNAL).bits() as i32)
    }
}

pub(crate) fn receive<const N: usize>(mut from: impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn tcp(address: SocketAddr, timeout: Duration) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.connect_timeout(&address.into(), timeout)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(socket)
}

fn unix(address: &SockAddr, timeout: Duration) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // This is what limits the wait for a listener whose queue is full.
    socket.set_write_timeout(Some(timeout))?;
    socket.connect(address)?;
    socket.set_write_timeout(None)?;
    Ok(socket)
}
