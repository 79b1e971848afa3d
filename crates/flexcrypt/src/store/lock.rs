//! The locks that processes on this machine meet at. `None` means that someone else has one.

use std::fs::TryLockError;
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};
use std::{io, thread};

/// udev locks a device while it probes it, and a killed holder takes a moment to go.
const RETRY_FOR: Duration = Duration::from_secs(1);

/// Repeats an attempt at a lock for a moment.
pub(crate) fn retry<T>(attempt: impl Fn() -> io::Result<Option<T>>) -> io::Result<Option<T>> {
    let deadline = Instant::now() + RETRY_FOR;
    loop {
        match attempt()? {
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            outcome => return Ok(outcome),
        }
    }
}

/// The outcome of a `flock` that does not wait.
pub(crate) fn acquired(outcome: Result<(), TryLockError>) -> io::Result<Option<()>> {
    match outcome {
        Err(TryLockError::WouldBlock) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// Takes a name as an abstract socket address. All users see it, it needs no folder that all can
/// write, and the kernel frees it when its holder dies.
pub(crate) fn bind_name(name: &str) -> io::Result<Option<UnixDatagram>> {
    match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?) {
        // Only the address matters, so nobody gets to queue messages on it.
        Ok(socket) => socket.shutdown(Shutdown::Read).map(|()| Some(socket)),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(None),
        Err(error) => Err(error),
    }
}
