//! A volume while it is mounted: the connection to the kernel, whatever is served over it.

use std::collections::HashSet;
use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::Receiver;
use flexcrypt::Result;
use flexcrypt_fs::Filesystem;
use parking_lot::Mutex;

use crate::MountOptions;
use crate::system::{self, device_of, mount_failure};

/// What a server can do with the kernel, besides answering it.
pub(crate) struct Connection {
    pub notifier: fuser::Notifier,
    pub device: Weak<OwnedFd>,
}

/// What a mount shows: a filesystem, or an image.
pub(crate) trait MountContents: Send + Sync {
    /// Called before the first request.
    fn connect(&self, _: Connection) {}

    /// Makes every answered request durable.
    fn sync(&self) -> Result<()>;

    /// Shuts its [`RequestGate`](crate::gate::RequestGate), and saves everything. Called once.
    fn close(&self) -> Result<()>;

    /// The inodes that a program may have mapped for writing.
    fn mappable(&self) -> HashSet<u64>;

    fn filesystem(&self) -> Option<&Filesystem> {
        None
    }
}

/// A mounted volume. Dropping it closes it, but only [`close`](Self::close) can report a failure.
pub struct Mount {
    folder: PathBuf,
    device: (u32, u32),
    notifier: fuser::Notifier,
    /// Disconnected once the kernel has let go, and every request is answered.
    serving: Receiver<Infallible>,
    contents: Arc<dyn MountContents>,
    is_closed: Mutex<bool>,
}

impl Mount {
    /// Mounts `server` on a folder that [`mount_point`](system::mount_point) gave, and serves it on
    /// new threads.
    pub(crate) fn start(
        server: impl fuser::Filesystem,
        contents: Arc<dyn MountContents>,
        folder: PathBuf,
        (options, read_only): (&MountOptions, bool),
    ) -> Result<Self> {
        let failure = |error| mount_failure(&folder, error);
        let session =
            fuser::Session::new(server, &folder, &options.config(read_only)).map_err(failure)?;
        let (device, notifier) = (device_of(&folder).map_err(failure)?, session.notifier());
        let shared = Arc::new(session.as_fd().try_clone_to_owned().map_err(failure)?);
        contents
            .connect(Connection { notifier: session.notifier(), device: Arc::downgrade(&shared) });
        let (end, serving) = crossbeam_channel::bounded(0);
        let serve = move || {
            if let Err(error) = session.run() {
                tracing::error!("the connection to the kernel failed: {error}");
            }
            drop((shared, end));
        };
        std::thread::Builder::new().name("fuse".into()).spawn(serve).map_err(failure)?;
        let mount =
            Self { folder, device, notifier, serving, contents, is_closed: Mutex::new(false) };
        if options.nosymfollow {
            // `fuser` has no way to ask for this.
            options.remount(&mount.folder, read_only)?;
        }
        Ok(mount)
    }

    /// The kernel's 128 KiB keep one core busy at most. Only root can ask for more.
    pub(crate) fn read_further_ahead(&self) {
        let (major, minor) = self.device;
        let _ = std::fs::write(format!("/sys/class/bdi/{major}:{minor}/read_ahead_kb"), "2048");
    }

    /// The full path of the folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes everything durable that has been written so far, through shared mappings too. Call it
    /// before copying the volume.
    pub fn sync(&self) -> Result<()> {
        self.write_back();
        self.contents.sync()
    }

    /// The filesystem that it shows, unless it shows an image.
    pub fn filesystem(&self) -> Option<&Filesystem> {
        self.contents.filesystem()
    }

    /// Takes the mount off its folder at once, unless somebody has already. Programs that use it go
    /// on until they are done.
    pub fn unmount_lazily(&self) -> Result<()> {
        if !self.is_attached() {
            return Ok(());
        }
        match system::unmount(&self.folder, true) {
            Err(error) if self.is_attached() => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits until it is unmounted, by anyone, and no program uses it.
    pub fn wait(&self) {
        let Err(_) = self.serving.recv();
    }

    /// As [`wait`](Self::wait), but gives `false` once `timeout` has passed.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.serving.recv_timeout(timeout).is_err_and(|error| error.is_disconnected())
    }

    /// Unmounts if need be, and saves everything. Programs that still use the folder get errors
    /// from here on. The volume stays open.
    pub fn close(&self) -> Result<()> {
        let mut is_closed = self.is_closed.lock();
        if std::mem::replace(&mut *is_closed, true) {
            return Ok(());
        }
        self.write_back();
        let unmounted = self.unmount_lazily();
        // Unless it is in use, its threads end at once, and let go of the volume.
        self.wait_timeout(Duration::from_millis(500));
        self.contents.close().and(unmounted)
    }

    /// After a lazy unmount the session lives on, and the folder may show somebody else's mount.
    fn is_attached(&self) -> bool {
        !self.wait_timeout(Duration::ZERO) && device_of(&self.folder).ok() == Some(self.device)
    }

    /// Has the kernel send what programs have written through shared mappings. That takes emptying
    /// each file's cache: on FUSE, `syncfs` returns before the writes have arrived.
    fn write_back(&self) {
        for ino in self.contents.mappable() {
            if !self.wait_timeout(Duration::ZERO)
                && let Err(error) = self.notifier.inval_inode(fuser::INodeNo(ino), 0, 0)
            {
                tracing::debug!("the kernel has no cache to write back: {error}");
            }
        }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}");
        }
    }
}
