//! The locks that processes on this machine meet at. `None` means that someone else has one.

use std::fs::TryLockError;
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::io::Errno;

use super::{Intent, StoreIdentity};

const MAX_READERS: usize = 16;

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

static MAY_LACK_FLOCK: AtomicBool = AtomicBool::new(false);

/// Lets this process use files on which `flock` does not work. It then locks stores by name, which
/// only processes of this machine that do the same will meet.
pub fn allow_missing_flock() {
    MAY_LACK_FLOCK.store(true, Relaxed);
}

pub(super) fn may_lack_flock() -> bool {
    MAY_LACK_FLOCK.load(Relaxed)
}

/// The outcome of a `flock` that does not wait.
pub(crate) fn acquired(outcome: Result<(), TryLockError>) -> io::Result<Option<()>> {
    let is_missing = |error| {
        matches!(
            Errno::from_io_error(error),
            Some(Errno::NOLCK | Errno::NOSYS | Errno::OPNOTSUPP | Errno::INVAL)
        )
    };
    match &outcome {
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) if is_missing(error) => match may_lack_flock() {
            true => Ok(Some(())),
            false => Err(io::Error::other(format!(
                "its filesystem has no flock ({error}); if no other machine uses it, give --no-flock, \
                 and if one may, --multi-host too"
            ))),
        },
        _ => Ok(Some(outcome?)),
    }
}

/// Says which process has a `flock` on a file, where the kernel tells.
pub(super) fn holder(file: &fs::Metadata) -> Option<String> {
    let inode = format!(
        "{:02x}:{:02x}:{}",
        rustix::fs::major(file.dev()),
        rustix::fs::minor(file.dev()),
        file.ino()
    );
    let locks = fs::read_to_string("/proc/locks").ok()?;
    let id =
        locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, id, locked, ..] if locked == inode => Some(id),
            _ => None,
        })?;
    let name = fs::read(format!("/proc/{id}/comm")).ok()?;
    Some(format!("process {id} ({})", name.trim_ascii().escape_ascii()))
}

/// Each identity has a set of names. A reader takes one of each set, and a writer all of them.
pub(super) fn by_names(
    stores: &[StoreIdentity],
    intent: Intent,
) -> io::Result<Option<Vec<UnixDatagram>>> {
    let mut held = Vec::new();
    for store in stores {
        let bind = |number| bind_name(&format!("flexcrypt/lock/{store}/{number}"));
        let mut sockets = (0..MAX_READERS).map(bind);
        let taken = match intent {
            Intent::Peek => continue,
            Intent::Read => sockets.find_map(Result::transpose).transpose()?.map(|one| vec![one]),
            Intent::Write => sockets.collect::<io::Result<_>>()?,
        };
        let Some(taken) = taken else { return Ok(None) };
        held.extend(taken);
    }
    Ok(Some(held))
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
