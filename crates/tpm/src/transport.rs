//! Carries frames to a TPM device or an swtpm socket, and waits a bounded time for each reply.
//!
//! A connection is also this machine's turn at the TPM: a device is locked, and swtpm serves one
//! connection at a time. Taking turns only saves retries; safety rests on the chip.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, major, minor};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::address::TpmEndpoint;
use crate::wire::{self, MAX_FRAME_BYTES};

/// Far more than a slow chip needs to derive a P-256 key.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(10);

pub(crate) trait Tcti {
    /// Sends one command. The reply may be anything of at most [`MAX_FRAME_BYTES`].
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>>;
}

pub(crate) struct Connection<'a> {
    endpoint: &'a TpmEndpoint,
    state: SocketState,
}

enum SocketState {
    Open(File),
    /// The socket broke. A new one lets the caller free what it holds in the TPM.
    Broken,
    Dead,
}

impl<'a> Connection<'a> {
    pub fn open(endpoint: &'a TpmEndpoint) -> io::Result<Self> {
        Ok(Self { endpoint, state: SocketState::Open(open(endpoint)?) })
    }

    fn converse(&self, mut file: &File, mut command: &[u8]) -> io::Result<Vec<u8>> {
        let deadline = Instant::now() + PATIENCE;
        while !command.is_empty() {
            let sent = when_ready(file, PollFlags::OUT, deadline, || match self.endpoint {
                TpmEndpoint::Device(_) => file.write(command),
                _ => Ok(net::send(file, command, SendFlags::NOSIGNAL)?),
            })?;
            command = &command[sent..];
        }
        // Older drivers drop whatever the first read leaves, so ask for the most at once.
        let mut reply = vec![0; MAX_FRAME_BYTES];
        let mut filled = 0;
        while wire::claimed_bytes(&reply[..filled])
            .is_none_or(|claimed| filled < claimed && claimed <= MAX_FRAME_BYTES)
        {
            let room = &mut reply[filled..];
            filled += when_ready(file, PollFlags::IN, deadline, move || file.read(room))?;
        }
        reply.truncate(filled);
        Ok(reply)
    }
}

impl Tcti for Connection<'_> {
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        let file = match std::mem::replace(&mut self.state, SocketState::Dead) {
            SocketState::Open(file) => file,
            SocketState::Broken => open(self.endpoint)?,
            SocketState::Dead => return Err(ErrorKind::NotConnected.into()),
        };
        let reply = self.converse(&file, command);
        self.state = match (&reply, self.endpoint) {
            (Ok(_), _) => SocketState::Open(file),
            (Err(_), TpmEndpoint::Device(_)) => SocketState::Dead,
            (Err(error), _) if error.kind() == ErrorKind::TimedOut => SocketState::Dead,
            (Err(_), _) => SocketState::Broken,
        };
        reply
    }
}

/// Moves at least one byte with `transfer`.
fn when_ready(
    file: &File,
    event: PollFlags,
    deadline: Instant,
    mut transfer: impl FnMut() -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
        let left = Timespec::try_from(left).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(file, event)], Some(&left)) {
            Ok(0) | Err(Errno::INTR) => continue,
            other => other?,
        };
        match transfer() {
            Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up")),
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            done => return done,
        }
    }
}

fn open(endpoint: &TpmEndpoint) -> io::Result<File> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let opened = match endpoint {
            TpmEndpoint::Device(path) => open_device(path),
            TpmEndpoint::Unix(path) => open_unix(path),
            TpmEndpoint::Tcp { host, port } => open_tcp(host, *port),
        };
        let busy = |kind| matches!(kind, ErrorKind::WouldBlock | ErrorKind::ResourceBusy);
        match opened {
            Err(error) if busy(error.kind()) && Instant::now() < deadline => thread::sleep(PAUSE),
            other => return other,
        }
    }
}

fn open_device(path: &str) -> io::Result<File> {
    // A command written to a mistyped path would overwrite someone's data.
    let metadata = fs::metadata(path)?;
    let number = metadata.rdev();
    let class =
        fs::read_link(format!("/sys/dev/char/{}:{}/subsystem", major(number), minor(number)));
    let is_tpm = class.is_ok_and(|class| class.ends_with("tpm") || class.ends_with("tpmrm"));
    if !(metadata.file_type().is_char_device() && is_tpm) {
        return Err(io::Error::other("/sys does not list it as a TPM device"));
    }
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(ErrorKind::ResourceBusy.into()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn open_unix(path: &str) -> io::Result<File> {
    // A blocking connect would wait for ever on a full backlog.
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket.into())
}

fn open_tcp(host: &str, port: u16) -> io::Result<File> {
    let mut failure = io::Error::other("the host has no address");
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    for address in &addresses {
        match TcpStream::connect_timeout(address, PATIENCE / addresses.len() as u32) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                stream.set_nonblocking(true)?;
                return Ok(OwnedFd::from(stream).into());
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
