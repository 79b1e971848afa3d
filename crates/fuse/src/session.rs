//! The connection to the kernel, whatever is served over it.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex, RwLock};
use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

/// Something that happens once, and that threads can wait for.
#[derive(Default)]
pub(crate) struct Latch {
    is_set: Mutex<bool>,
    changed: Condvar,
}

impl Latch {
    pub fn set(&self) {
        *self.is_set.lock() = true;
        self.changed.notify_all();
    }

    /// Whether it has happened, at the latest after `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut is_set = self.is_set.lock();
        self.changed.wait_while_for(&mut is_set, |is_set| !*is_set, timeout);
        *is_set
    }

    pub fn is_set(&self) -> bool {
        *self.is_set.lock()
    }
}

/// Every request passes here, so that none is answered with success after the last save.
#[derive(Default)]
pub(crate) struct Gate {
    is_shut: RwLock<bool>,
}

impl Gate {
    /// Runs a request. A panic fails only that request, and leaves its thread to serve the next.
    pub fn pass<T>(
        &self,
        request: impl FnOnce() -> crate::fs::Result<T>,
    ) -> std::result::Result<T, fuser::Errno> {
        let is_shut = self.is_shut.read();
        if *is_shut {
            return Err(fuser::Errno::ENOTCONN);
        }
        let outcome = catch_unwind(AssertUnwindSafe(request)).map_err(|_| fuser::Errno::EIO)?;
        outcome.map_err(|fault| {
            if let crate::fs::Fault::Volume(error) = &fault {
                tracing::warn!("{error}");
            }
            fuser::Errno::from_i32(fault.errno().raw_os_error())
        })
    }

    /// Waits for the requests under way, and refuses all later ones.
    pub fn shut(&self) {
        *self.is_shut.write() = true;
    }
}

/// Gives the full path of a folder that can be mounted on.
pub(crate) fn mount_point(folder: &Path) -> Result<PathBuf> {
    let refuse = |why: &str| {
        Err(Error::new(ErrorKind::InvalidInput, format!("cannot mount on {folder:?}: {why}")))
    };
    match folder.metadata().and_then(|it| Ok((it.is_dir(), folder.canonicalize()?))) {
        Ok((true, path)) => Ok(path),
        Ok((false, _)) => refuse("it is not a folder"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            refuse("there is no such folder; make it first")
        }
        Err(error) if error.kind() == io::ErrorKind::NotConnected => {
            refuse("an earlier mount there has died; clear it with `fusermount3 -u`")
        }
        Err(error) => Err(Error::io(format_args!("mount on {folder:?}"), error)),
    }
}

/// The device that a path is on. The kernel knows that without asking a server.
fn device_of(path: &Path) -> io::Result<(u32, u32)> {
    let found = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok((found.stx_dev_major, found.stx_dev_minor))
}

fn mount_failure(folder: &Path, error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::NotFound {
        let message = format!(
            "cannot mount on {folder:?}: {error}; install the package fuse3, and check that \
             /dev/fuse exists"
        );
        return Error::new(ErrorKind::Io, message);
    }
    // fusermount3's own words end in a newline.
    let error = io::Error::new(error.kind(), error.to_string().trim_end());
    Error::io(format_args!("mount on {folder:?}"), error)
}

pub(crate) struct Session {
    pub folder: PathBuf,
    device: (u32, u32),
    notifier: fuser::Notifier,
    /// Set once the kernel has let go, and every request is answered.
    pub ended: Arc<Latch>,
}

impl Session {
    /// Mounts `server` on a folder that [`mount_point`] gave, and serves it on new threads.
    pub fn start(
        server: impl fuser::Filesystem,
        folder: PathBuf,
        config: &fuser::Config,
    ) -> Result<Self> {
        let failure = |error| mount_failure(&folder, error);
        let session = fuser::Session::new(server, &folder, config).map_err(failure)?;
        let (device, ended) = (device_of(&folder).map_err(failure)?, Arc::<Latch>::default());
        let (end, notifier) = (ended.clone(), session.notifier());
        let serve = move || {
            if let Err(error) = session.run() {
                tracing::error!("the connection to the kernel failed: {error}");
            }
            end.set();
        };
        std::thread::Builder::new().name("fuse".into()).spawn(serve).map_err(failure)?;
        Ok(Self { folder, device, notifier, ended })
    }

    /// After a lazy unmount the session lives on, and the folder may show somebody else's mount.
    fn is_attached(&self) -> bool {
        !self.ended.is_set() && device_of(&self.folder).is_ok_and(|device| device == self.device)
    }

    /// Has the kernel send what programs have written to a file through shared mappings. That takes
    /// emptying the file's cache: on FUSE, `syncfs` returns before the writes have arrived.
    pub fn write_back(&self, ino: u64) {
        if !self.ended.is_set()
            && let Err(error) = self.notifier.inval_inode(fuser::INodeNo(ino), 0, 0)
        {
            tracing::debug!("the kernel has no cache to write back: {error}");
        }
    }

    pub fn unmount(&self, lazily: bool) -> Result<()> {
        if !self.is_attached() {
            return Ok(());
        }
        let detach = if lazily { UnmountFlags::DETACH } else { UnmountFlags::empty() };
        let outcome = match rustix::mount::unmount(&self.folder, detach | UnmountFlags::NOFOLLOW) {
            Err(Errno::PERM) => self.unmount_as_user(lazily),
            outcome => outcome.map_err(io::Error::from),
        };
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                let message = format!(
                    "{:?} is in use; close its files and leave it (`fuser -vm` lists who has not)",
                    self.folder
                );
                Err(Error::new(ErrorKind::InUse, message))
            }
            Err(error) if self.is_attached() => {
                Err(Error::io(format_args!("unmount {:?}", self.folder), error))
            }
            _ => Ok(()),
        }
    }

    fn unmount_as_user(&self, lazily: bool) -> io::Result<()> {
        let mut command = Command::new("fusermount3");
        command.env("LC_ALL", "C").args([if lazily { "-uz" } else { "-u" }, "--"]);
        let output = command.arg(&self.folder).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        match said.trim_end() {
            _ if output.status.success() => Ok(()),
            said if said.ends_with("busy") => Err(Errno::BUSY.into()),
            said => Err(io::Error::other(said)),
        }
    }
}
