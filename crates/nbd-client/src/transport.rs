//! The byte stream under the protocol, and the only code that touches a socket.
//!
//! One thread may receive while another sends. Neither has a time limit: whoever keeps the
//! deadlines calls [`Transport::hang_up`], which ends both.

use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use rustix::net::SendFlags;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use crate::route::Endpoint;

/// Keeps an idle connection in the tables of firewalls.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(crate) struct Transport(pub Socket);

impl Transport {
    /// Spends at most `timeout` in all.
    pub fn connect(endpoint: &Endpoint, timeout: Duration) -> io::Result<Self> {
        let socket = match endpoint {
            Endpoint::Tcp(addresses) => {
                let share = timeout / addresses.len() as u32;
                let first = Err(io::ErrorKind::AddrNotAvailable.into());
                addresses.iter().fold(first, |socket, to| socket.or_else(|_| tcp(*to, share)))
            }
            Endpoint::Unix(path) => unix(&SockAddr::unix(path)?, timeout),
        };
        socket.map(Self).map_err(|error| {
            io::Error::new(error.kind(), format!("{error}; check that the NBD server is running"))
        })
    }

    /// Sends all of `parts`. A closed peer is an error, never a signal.
    pub fn send<const N: usize>(&self, parts: [&[u8]; N]) -> io::Result<()> {
        let mut slices = parts.map(IoSlice::new);
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match self.0.send_vectored_with_flags(rest, SendFlags::NOSIGNAL.bits() as i32) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(sent_bytes) => IoSlice::advance_slices(&mut rest, sent_bytes),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Sends a short message only if that needs no wait, and says whether all of it went.
    pub fn offer(&self, message: &[u8]) -> bool {
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        rustix::net::send(&self.0, message, flags) == Ok(message.len())
    }

    pub fn hang_up(&self) {
        // It fails only if the connection is gone already.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Read for &Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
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
