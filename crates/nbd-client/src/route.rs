//! Where a URI leads. A name is looked up once, so a lock and a connection agree on the answer.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::Uri;
use crate::uri::{UriServer, is_abstract, real_path};

const MAX_ADDRESSES: usize = 16;

/// A [`Uri`] whose host has been looked up.
#[derive(Clone, Debug)]
pub struct NbdRoute {
    pub(crate) endpoint: ServerEndpoint,
    pub(crate) uri: Uri,
    names: Vec<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(crate) enum ServerEndpoint {
    /// Not empty, and in the order to try.
    Tcp(Vec<SocketAddr>),
    /// As it was given: the real path may be too long to connect to.
    Unix(PathBuf),
}

impl Uri {
    /// Looks up the host, within the time limits of the system's resolver. Connects to nothing.
    pub fn resolve(&self) -> io::Result<NbdRoute> {
        let (endpoint, servers) = match &self.server {
            UriServer::Tcp { host, port } => {
                let found: Vec<_> =
                    (&**host, *port).to_socket_addrs()?.take(MAX_ADDRESSES).collect();
                if found.is_empty() {
                    return Err(io::Error::other("the host has no address; check its name"));
                }
                let mut plain: Vec<_> = found.iter().copied().map(plain_address).collect();
                plain.sort();
                plain.dedup();
                let names = plain.iter().map(|address| format!("tcp {address}").into_bytes());
                (ServerEndpoint::Tcp(found), names.collect())
            }
            UriServer::Unix(path) => {
                let real = if is_abstract(path) { path.clone() } else { real_path(path)? };
                let mut names = vec![[b"unix ", real.as_os_str().as_bytes()].concat()];
                // Hard links and bind mounts have other paths, and the same inode.
                if let Ok(found) = fs::metadata(path) {
                    names.push(format!("inode {} {}", found.dev(), found.ino()).into_bytes());
                }
                (ServerEndpoint::Unix(path.clone()), names)
            }
        };
        let name = |server: Vec<u8>| [self.export.as_bytes(), &[0], &server].concat();
        let names = servers.into_iter().map(name).collect();
        Ok(NbdRoute { endpoint, uri: self.clone(), names })
    }
}

impl NbdRoute {
    /// Opaque names of the export, one for each way to its server, and at least one. Routes that
    /// share a name lead to the same export. The first outlasts a restart of the server.
    pub fn names(&self) -> &[Vec<u8>] {
        &self.names
    }
}

/// One spelling for the addresses that commonly reach the same listener.
fn plain_address(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip if ip.is_unspecified() || (ip.is_ipv6() && ip.is_loopback()) => {
            (Ipv4Addr::LOCALHOST, address.port()).into()
        }
        IpAddr::V4(ip) => (ip, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}
