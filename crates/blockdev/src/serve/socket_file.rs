//! The Unix socket that a server listens on.
//!
//! Clients see plaintext, so it has mode 0600 from its first moment. The only file ever replaced is
//! a socket that nobody serves.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use flexcrypt::{Error, ErrorKind, Result};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// What fits a socket address together with the closing NUL that clients add.
const MAX_SOCKET_PATH_BYTES: usize = 107;
const BACKLOG: i32 = 1024;

/// The absolute path, which works from any folder, unless only the given one is short enough.
pub fn socket_path(path: &Path) -> Result<PathBuf> {
    let mut choices = std::path::absolute(path).into_iter().chain([path.to_owned()]);
    choices.find(|path| path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES).ok_or_else(|| {
        let problem = format!(
            "the socket path {path:?} is longer than {MAX_SOCKET_PATH_BYTES} bytes; choose a shorter path"
        );
        Error::new(ErrorKind::InvalidInput, problem)
    })
}

fn unix_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

/// Clears away the socket that a killed server left behind.
fn remove_stale_socket(path: &Path) -> Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    if !found.file_type().is_socket() {
        let message = format!("{path:?} exists and is not a socket; choose another path");
        return Err(Error::new(ErrorKind::WouldOverwrite, message));
    }
    let failed = |error| Error::io(format_args!("replace the socket {path:?}"), error);
    let probe = unix_socket().map_err(failed)?;
    match SocketAddrUnix::new(path).and_then(|address| net::connect(&probe, &address)) {
        Err(Errno::CONNREFUSED) => fs::remove_file(path).map_err(failed),
        Ok(()) | Err(Errno::AGAIN) => {
            let message =
                format!("{path:?} is in use by a server; stop it, or choose another path");
            Err(Error::new(ErrorKind::InUse, message))
        }
        Err(error) => Err(failed(error.into())),
    }
}

/// Removes the socket's file when dropped, unless another has taken its place.
pub struct SocketFile {
    path: PathBuf,
    id: (u64, u64),
}

impl SocketFile {
    /// Listens at `path`, without blocking. The file should be dropped before the socket: while that
    /// is open, no successor takes the file for stale.
    pub fn bind(path: &Path) -> Result<(Self, OwnedFd)> {
        remove_stale_socket(path)?;
        let listen = || {
            let socket = unix_socket()?;
            // Linux gives the socket's file the mode that the socket has when it is bound.
            rustix::fs::fchmod(&socket, rustix::fs::Mode::from_raw_mode(0o600))?;
            net::bind(&socket, &SocketAddrUnix::new(path)?)?;
            let file = Self { id: file_id(path)?, path: path.to_owned() };
            net::listen(&socket, BACKLOG)?;
            Ok((file, socket))
        };
        listen().map_err(|error| Error::io(format_args!("listen on {path:?}"), error))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if file_id(&self.path).is_ok_and(|id| id == self.id) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn file_id(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|found| (found.dev(), found.ino()))
}
