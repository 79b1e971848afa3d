//! The byte stream to one client, behind a trait so that TLS can wrap it.

use std::io::{self, IoSlice};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{SendAncillaryBuffer, SendFlags};

use crate::vigil::Vigil;

/// How long a transfer blocks before its caller may reconsider.
const TICK: Duration = Duration::from_millis(500);
/// Lets a few large replies leave without waiting for the client. The kernel may grant less.
const UNIX_SEND_BUFFER_BYTES: usize = 2 << 20;

/// A blocking, two-way stream. One thread may receive while another sends.
///
/// A transfer that can move nothing for a fraction of a second fails with `WouldBlock` or
/// `Interrupted`, and may be tried again: a send, only with the same bytes.
pub trait Stream: Send + Sync {
    /// Takes some bytes; none at the end of the stream.
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize>;
    /// Sleeps, for any length of time, until `receive` may have something to report.
    fn wait_for_input(&self) -> io::Result<()>;
    /// Sends some bytes from the start of `parts`.
    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize>;
    /// Ends one direction or both, and wakes the threads that wait on them.
    fn shut_down(&self, direction: Shutdown);
}

/// A connected Unix or TCP socket.
pub struct Socket(OwnedFd, Vigil);

impl Socket {
    /// Prepares a Unix socket for serving.
    pub fn unix(stream: UnixStream) -> io::Result<Self> {
        sockopt::set_socket_send_buffer_size(&stream, UNIX_SEND_BUFFER_BYTES)?;
        Self::new(stream.into())
    }

    /// Prepares a TCP socket for serving. Its buffers are left to grow by themselves.
    pub fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        // A host that loses power says no goodbye, and would keep its connection for ever.
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, Duration::from_secs(300))?;
        Self::new(stream.into())
    }

    fn new(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, false)?;
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(TICK))?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(TICK))?;
        Ok(Self(socket, Vigil::default()))
    }
}

impl Stream for Socket {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.1.wait(|flags| rustix::net::recv(&self.0, &mut *buffer, flags))?.0)
    }

    fn wait_for_input(&self) -> io::Result<()> {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None))?;
        Ok(())
    }

    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::NOSIGNAL;
        Ok(match parts {
            [only] => rustix::net::send(&self.0, only, flags)?,
            _ => rustix::net::sendmsg(&self.0, parts, &mut SendAncillaryBuffer::default(), flags)?,
        })
    }

    fn shut_down(&self, direction: Shutdown) {
        let direction = match direction {
            Shutdown::Read => rustix::net::Shutdown::Read,
            Shutdown::Write => rustix::net::Shutdown::Write,
            Shutdown::Both => rustix::net::Shutdown::Both,
        };
        // This fails only if the connection has ended already.
        let _ = rustix::net::shutdown(&self.0, direction);
    }
}
