//! The connection to the kernel, whatever is served over it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flexcrypt::{Error, ErrorKind, Result};
use rustix::fs::{AtFlags, CWD, StatxFlags};

use crate::latch::Latch;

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

    /// Takes the mount off its folder, unless somebody has already.
    pub fn detach(&self) -> Result<()> {
        if !self.is_attached() {
            return Ok(());
        }
        match crate::system::unmount(&self.folder, true) {
            Err(error) if self.is_attached() => Err(error),
            _ => Ok(()),
        }
    }
}
