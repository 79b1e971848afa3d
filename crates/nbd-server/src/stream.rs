//! The byte stream to one client, behind a trait so that tests can script it.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::time::Duration;

use flexcrypt_blockdev::dispatch::BusyPoll;
use flexcrypt_nbd_wire::tls::Wire;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, RecvFlags, SendAncillaryBuffer, SendFlags};

/// How long a transfer blocks before its caller may reconsider.
const TICK: Duration = Duration::from_millis(500);
/// Lets a few large replies leave without waiting for the client. The kernel may grant less.
const UNIX_SEND_BUFFER_BYTES: usize = 2 << 20;

/// A blocking, two-way stream. One thread may receive while another sends.
///
/// A transfer that can move nothing for a fraction of a second fails with `WouldBlock` or
/// `Interrupted`, and may be tried again: a send, only with the same bytes.
pub trait Stream: Wire + Send + Sync {
    /// Sleeps, for any length of time, until `receive` may have something to report.
    fn wait_for_input(&self) -> io::Result<()>;
    /// Ends one direction or both, and wakes the threads that wait on them.
    fn shut_down(&self, direction: Shutdown);
}

/// A connected Unix or TCP socket.
pub struct ClientSocket(OwnedFd, BusyPoll);

impl ClientSocket {
    /// Prepares it for serving. The buffers of TCP are left to grow by themselves.
    pub fn new(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let socket = socket.into();
        if sockopt::socket_domain(&socket)? == AddressFamily::UNIX {
            sockopt::set_socket_send_buffer_size(&socket, UNIX_SEND_BUFFER_BYTES)?;
        } else {
            sockopt::set_tcp_nodelay(&socket, true)?;
            // A host that loses power says no goodbye, and would keep its connection for ever.
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, Duration::from_secs(300))?;
        }
        rustix::io::ioctl_fionbio(&socket, false)?;
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(TICK))?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(TICK))?;
        Ok(Self(socket, BusyPoll::default()))
    }
}

impl Wire for ClientSocket {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let flags = |may_sleep| if may_sleep { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        Ok(self.1.wait(|may_sleep| rustix::net::recv(&self.0, &mut *buffer, flags(may_sleep)))?.0)
    }

    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::NOSIGNAL;
        Ok(match parts {
            [only] => rustix::net::send(&self.0, only, flags)?,
            _ => rustix::net::sendmsg(&self.0, parts, &mut SendAncillaryBuffer::default(), flags)?,
        })
    }
}

impl Stream for ClientSocket {
    fn wait_for_input(&self) -> io::Result<()> {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None))?;
        Ok(())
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
