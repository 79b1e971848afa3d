//! Where the server listens, and the URI that says so.
//!
//! Clients see plaintext, so TCP stays on loopback unless it has TLS or the user insists.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::{env, io};

use flexcrypt::{Error, Result};
use flexcrypt_blockdev::serve::{SocketFile, socket_path};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use rustix::net::{self, AddressFamily, SocketType};
use tempfile::TempDir;

use crate::args::NbdArgs;
use crate::usage;

pub const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A place to listen that has passed the checks which need no socket.
pub enum ListenAddress {
    PrivateSocket,
    Socket(PathBuf),
    Tcp(Vec<SocketAddr>),
    /// Already listening, from a service manager: at this path, or else on TCP.
    Passed(OwnedFd, Option<PathBuf>),
}

impl ListenAddress {
    pub fn choose(args: &NbdArgs, passed: Option<OwnedFd>) -> Result<Self> {
        let may_expose = args.insecure || args.tls.tls_certificates.is_some();
        if let Some(socket) = passed {
            return Self::passed(socket, may_expose);
        }
        match (&args.socket, &args.listen) {
            (Some(path), _) => socket_path(path).map(Self::Socket),
            (None, Some(text)) => resolve(text, may_expose).map(Self::Tcp),
            (None, None) => Ok(Self::PrivateSocket),
        }
    }

    fn passed(socket: OwnedFd, may_expose: bool) -> Result<Self> {
        if net::sockopt::socket_acceptconn(&socket) != Ok(true)
            || net::sockopt::socket_type(&socket) != Ok(SocketType::STREAM)
        {
            let problem =
                "the passed socket is not a listening stream; use ListenStream=, Accept=no";
            return Err(usage(problem.to_owned()));
        }
        if net::sockopt::socket_domain(&socket) != Ok(AddressFamily::UNIX) {
            let listener = TcpListener::from(socket);
            resolve(&listener.local_addr().map_err(unusable)?.to_string(), may_expose)?;
            return Ok(Self::Passed(listener.into(), None));
        }
        let listener = UnixListener::from(socket);
        let Some(path) = listener.local_addr().map_err(unusable)?.as_pathname().map(Path::to_owned)
        else {
            let problem =
                "the passed socket is abstract, so any user could connect; give it a path";
            return Err(usage(problem.to_owned()));
        };
        if is_open_to_all(&path) {
            tracing::warn!(
                "any user can read and change the disk at {path:?}; set SocketMode=0600"
            );
        }
        Ok(Self::Passed(listener.into(), Some(path)))
    }
}

fn is_open_to_all(socket: &Path) -> bool {
    let allows = |path, bit| fs::metadata(path).is_ok_and(|found| found.mode() & bit != 0);
    allows(socket, 0o002) && socket.ancestors().skip(1).all(|folder| allows(folder, 0o001))
}

fn resolve(text: &str, may_expose: bool) -> Result<Vec<SocketAddr>> {
    let found = text.to_socket_addrs().map_err(|error| {
        usage(format!("cannot listen on {text:?}: {error}; give HOST:PORT, as in 127.0.0.1:10809"))
    })?;
    let addresses: Vec<_> = found.collect();
    if !may_expose && addresses.iter().any(|address| !address.ip().to_canonical().is_loopback()) {
        return Err(usage(format!(
            "anyone who can reach {text:?} could read and change the disk; add \
             --tls-certificates DIR, listen on 127.0.0.1, or add --insecure"
        )));
    }
    Ok(addresses)
}

pub struct NbdListener {
    /// Only if the server made it, with the folder if it made that too. These go first.
    _file: Option<(SocketFile, Option<TempDir>)>,
    socket: ListeningSocket,
    uri: String,
}

enum ListeningSocket {
    Unix(tokio::net::UnixListener, PathBuf),
    Tcp(tokio::net::TcpListener),
}

impl NbdListener {
    pub fn bind(address: ListenAddress) -> Result<Self> {
        match address {
            ListenAddress::Socket(path) => Self::unix(path, None),
            ListenAddress::PrivateSocket => {
                let folder = private_folder()?;
                Self::unix(socket_path(&folder.path().join("socket"))?, Some(folder))
            }
            ListenAddress::Tcp(addresses) => {
                let bound = TcpListener::bind(&*addresses);
                bound.and_then(|socket| Self::new(socket.into(), None, None)).map_err(|error| {
                    let addresses: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
                    Error::io(format_args!("listen on {}", addresses.join(" or ")), error)
                })
            }
            ListenAddress::Passed(socket, path) => Self::new(socket, path, None).map_err(unusable),
        }
    }

    fn unix(path: PathBuf, folder: Option<TempDir>) -> Result<Self> {
        let (file, socket) = SocketFile::bind(&path)?;
        Self::new(socket, Some(path.clone()), Some((file, folder)))
            .map_err(|error| Error::io(format_args!("listen on {path:?}"), error))
    }

    fn new(
        socket: OwnedFd,
        path: Option<PathBuf>,
        file: Option<(SocketFile, Option<TempDir>)>,
    ) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        if let Some(path) = path {
            let escaped = percent_encode(path.as_os_str().as_bytes(), ESCAPED);
            let uri = format!("nbd+unix:///?socket={escaped}");
            let socket = tokio::net::UnixListener::from_std(socket.into())?;
            return Ok(Self { _file: file, socket: ListeningSocket::Unix(socket, path), uri });
        }
        let socket = tokio::net::TcpListener::from_std(socket.into())?;
        let mut address = socket.local_addr()?;
        if address.ip().is_unspecified() {
            let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { v4 } else { v6 });
        }
        let uri = format!("nbd://{address}").replace('%', "%25");
        Ok(Self { _file: file, socket: ListeningSocket::Tcp(socket), uri })
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    pub fn socket_path(&self) -> Option<&Path> {
        if let ListeningSocket::Unix(_, path) = &self.socket { Some(path) } else { None }
    }

    pub async fn accept(&self) -> io::Result<OwnedFd> {
        Ok(match &self.socket {
            ListeningSocket::Unix(socket, _) => socket.accept().await?.0.into_std()?.into(),
            ListeningSocket::Tcp(socket) => socket.accept().await?.0.into_std()?.into(),
        })
    }
}

fn unusable(error: io::Error) -> Error {
    Error::io("use the passed socket", error)
}

fn private_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("flexcrypt-nbd-").permissions(Permissions::from_mode(0o700));
    let runtime = env::var_os("XDG_RUNTIME_DIR").filter(|path| Path::new(path).is_absolute());
    let folder = runtime.and_then(|path| builder.tempdir_in(path).ok());
    folder
        .map_or_else(|| builder.tempdir(), Ok)
        .map_err(|error| Error::io("make a folder for the socket (--socket names another)", error))
}
