//! The filesystem, served to the kernel.

mod attributes;
mod requests;
mod server;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use crossbeam_channel::Sender;
use flexcrypt::{Error, Result, Volume};
use flexcrypt_fs::{Filesystem, Ino};
use fuser::{FileHandle, OpenAccMode, OpenFlags};
use parking_lot::Mutex;

use self::server::FolderServer;
use crate::gate::RequestGate;
use crate::mount::MountContents;
use crate::system::mount_point;
use crate::{Mount, MountOptions};

struct MountedFolder {
    filesystem: Filesystem,
    options: MountOptions,
    gate: RequestGate,
    /// Files that a rename has replaced. They are held until the kernel forgets them, since a
    /// program may have found one by its name and be about to open it.
    replaced: Mutex<HashSet<Ino>>,
    /// The open files that can both read and write, as a shared mapping needs, by their handles.
    mappable: Mutex<HashMap<u64, Ino>>,
    next_handle: AtomicU64,
    /// Its thread ends when the sender is dropped, and gives what `maintain` gave.
    maintainer: Mutex<Option<(Sender<Infallible>, JoinHandle<bool>)>>,
}

impl MountOptions {
    /// Shows the volume's filesystem in the folder `path`, and returns once that works. A volume in
    /// which nothing is written gets a new filesystem. One with other data is refused.
    pub fn mount(&self, volume: Arc<Volume>, path: &Path) -> Result<Mount> {
        let (path, config) = (mount_point(path)?, self.config(volume.is_read_only()));
        let folder = Arc::new(MountedFolder {
            filesystem: Filesystem::open(volume)?,
            options: self.clone(),
            gate: RequestGate::default(),
            replaced: Mutex::default(),
            mappable: Mutex::default(),
            next_handle: AtomicU64::new(0),
            maintainer: Mutex::default(),
        });
        // On a full host, mount anyway.
        let had_crashed = folder.filesystem.mark_in_use().unwrap_or(true);
        let mount = Mount::start(FolderServer(folder.clone()), folder.clone(), path, &config)?;
        let (kept, (stop, running)) = (folder.clone(), crossbeam_channel::bounded(0));
        let stops_within =
            move |time| running.recv_timeout(time).is_err_and(|it| it.is_disconnected());
        let thread = std::thread::Builder::new().name("fuse-tick".into());
        let thread = thread.spawn(move || kept.filesystem.maintain(had_crashed, stops_within));
        let thread = thread.map_err(|error| Error::io("start a thread", error))?;
        *folder.maintainer.lock() = Some((stop, thread));
        Ok(mount)
    }
}

impl MountedFolder {
    fn open(&self, ino: Ino, flags: OpenFlags) -> flexcrypt_fs::Result<FileHandle> {
        self.filesystem.hold(ino)?;
        let handle = self.next_handle.fetch_add(1, Ordering::Relaxed);
        if flags.acc_mode() == OpenAccMode::O_RDWR {
            self.mappable.lock().insert(handle, ino);
        }
        Ok(FileHandle(handle))
    }

    fn release(&self, ino: Ino, handle: FileHandle) {
        self.mappable.lock().remove(&handle.0);
        self.filesystem.release(ino);
    }
}

impl MountContents for MountedFolder {
    fn sync(&self) -> Result<()> {
        Ok(self.filesystem.sync()?)
    }

    fn close(&self) -> Result<()> {
        let maintainer = self.maintainer.lock().take().map(|(_stop, thread)| thread);
        self.filesystem.stop_converting();
        self.gate.shut();
        // A panic there has been printed, and has stopped the filesystem if it had to.
        if let Some(Ok(true)) = maintainer.map(JoinHandle::join) {
            // If the mark stays, the next mount only searches free space in vain.
            let _ = self.filesystem.unmark_in_use();
        }
        Ok(self.filesystem.close()?)
    }

    fn mappable(&self) -> HashSet<u64> {
        self.mappable.lock().values().map(|ino| ino.0).collect()
    }

    fn filesystem(&self) -> Option<&Filesystem> {
        Some(&self.filesystem)
    }
}
