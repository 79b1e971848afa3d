//! Where a volume's process listens, and how it is found.
//!
//! The socket is abstract: it needs no folder, depends on no environment variable, and goes with
//! its process. Its name holds the user's id and the store's identity. Anyone can take any such
//! name, so a name proves nothing: both ends ask the kernel who the other is before they send a
//! byte. A server whose name is taken adds a random suffix, and clients find that in the kernel's
//! list of sockets.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use flexcrypt::StoreIdentity;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, geteuid, test_kill_process};

/// `nobody`, and also what a user namespace shows for every user that it does not map.
const OVERFLOW_USER: u32 = 65534;

fn name_of(store: StoreIdentity) -> String {
    format!("flexcrypt/control/{}/{store}", geteuid().as_raw())
}

/// The listener does not block.
pub(crate) fn listen(store: StoreIdentity) -> io::Result<UnixListener> {
    listen_as(&name_of(store))
}

pub(crate) fn listen_as(name: &str) -> io::Result<UnixListener> {
    let bind = |name: &str| UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?);
    let listener = match bind(name) {
        // By another user, or by another reader of the same volume.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            bind(&format!("{name}/{:016x}", getrandom::u64()?))
        }
        outcome => outcome,
    }?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Connections to the processes of this user that listen for `store`.
pub(crate) fn servers(store: StoreIdentity) -> impl Iterator<Item = UnixStream> {
    listeners_as(name_of(store), geteuid().as_raw())
}

/// The same for any store.
pub(crate) fn all_servers() -> impl Iterator<Item = UnixStream> {
    // Connections are listed under their listener's name too.
    let names: BTreeSet<_> =
        names_with_prefix(format!("flexcrypt/control/{}/", geteuid().as_raw())).collect();
    names.into_iter().filter_map(|name| connect(&name).ok()).filter(is_same_user)
}

pub(crate) fn listeners_as(name: String, user: u32) -> impl Iterator<Item = UnixStream> {
    let others = std::iter::once(format!("{name}/")).flat_map(names_with_prefix);
    let streams = [name].into_iter().chain(others).filter_map(|name| connect(&name).ok());
    streams.filter(move |stream| peer_user(stream) == Some(user))
}

fn names_with_prefix(prefix: String) -> impl Iterator<Item = String> {
    let table = File::open("/proc/net/unix").into_iter();
    let lines = table.flat_map(|table| BufReader::new(table).split(b'\n').map_while(Result::ok));
    lines.filter_map(move |line| {
        let name = str::from_utf8(&line).ok()?.rsplit_once(" @")?.1;
        name.starts_with(&prefix).then(|| name.to_owned())
    })
}

/// Never waits: a stranger's listener could keep its queue full for ever.
fn connect(name: &str) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}

pub(crate) fn is_same_user(stream: &UnixStream) -> bool {
    peer_user(stream) == Some(geteuid().as_raw())
}

pub(crate) fn peer_user(stream: &UnixStream) -> Option<u32> {
    peer(stream).and_then(user_of)
}

/// rustix cannot give the credentials of a peer in another PID namespace, whose process id is 0.
#[allow(unsafe_code)]
pub(crate) fn peer(stream: &UnixStream) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `peer`, and any bytes are a valid `ucred`.
    let outcome = unsafe {
        let (socket, peer) = (stream.as_raw_fd(), (&raw mut peer).cast());
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, peer, &raw mut length)
    };
    (outcome == 0).then_some(peer)
}

/// Where the id could stand for anyone, it counts only for a process that this one may signal.
fn user_of(peer: libc::ucred) -> Option<u32> {
    let is_ours = || Pid::from_raw(peer.pid).is_some_and(|pid| test_kill_process(pid).is_ok());
    (peer.uid != OVERFLOW_USER || is_ours()).then_some(peer.uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unmapped_user_is_not_taken_for_nobody() {
        let user = |pid, uid| user_of(libc::ucred { pid, uid, gid: 0 });
        assert_eq!(user(0, 1000), Some(1000));
        assert_eq!(user(std::process::id() as i32, OVERFLOW_USER), Some(OVERFLOW_USER));
        assert_eq!((user(0, OVERFLOW_USER), user(i32::MAX, OVERFLOW_USER)), (None, None));
    }
}
