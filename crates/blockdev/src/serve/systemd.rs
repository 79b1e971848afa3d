//! A service manager's two protocols: a socket that it opened for us, and notices of our state.
//!
//! `sd-notify` cannot reach an abstract socket, and `listenfd` trusts `LISTEN_FDS` without
//! `LISTEN_PID`, so neither is used.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{env, io, process};

use flexcrypt::{Error, ErrorKind, Result};

/// These are addressed to the server, and not to a command that it runs.
pub const VARIABLES: [&str; 4] = ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "NOTIFY_SOCKET"];
const PASSED_DESCRIPTOR: RawFd = 3;

/// Must be called once, before the process opens a descriptor that it keeps.
#[allow(unsafe_code, reason = "the descriptor is known only by its number")]
pub fn take_passed_socket() -> Result<Option<OwnedFd>> {
    let number = |name| env::var(name).ok().and_then(|text| text.parse::<u32>().ok());
    if number("LISTEN_PID") != Some(process::id()) {
        return Ok(None);
    }
    match number("LISTEN_FDS") {
        None | Some(0) => return Ok(None),
        Some(1) => {}
        Some(count) => {
            let problem = format!("{count} sockets were passed; pass only one");
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
    }
    // SAFETY: the call takes any number, and fails unless that descriptor is open.
    if unsafe { libc::fcntl(PASSED_DESCRIPTOR, libc::F_SETFD, libc::FD_CLOEXEC) } != 0 {
        return Err(Error::io("use the socket in LISTEN_FDS", io::Error::last_os_error()));
    }
    // SAFETY: it is open, and it was inherited, so nothing else in this process owns it.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(PASSED_DESCRIPTOR) }))
}

pub fn notify(state: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else { return };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    let send = |address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address);
    if let Err(error) = address.and_then(send) {
        tracing::warn!("cannot notify the service manager at {name:?}: {error}");
    }
}
