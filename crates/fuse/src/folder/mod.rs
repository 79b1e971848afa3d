//! The filesystem, served to the kernel.

mod attributes;
mod caller;
mod handles;
mod ioctls;
mod listing;
mod open_files;
mod privileges;
mod relay;
mod requests;
mod server;

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use flexcrypt::{Error, Result, Volume};
use flexcrypt_fs::{Filesystem, Ino, Inode, NewFile};
use fuser::{FileAttr, INodeNo, Notifier, Owner, Version};
use parking_lot::Mutex;

use self::handles::WriteHandles;
use self::relay::Relay;
use self::server::FolderServer;
use crate::gate::RequestGate;
use crate::mount::{Connection, MountContents};
use crate::system::mount_point;
use crate::{Mount, MountOptions, convert};

struct MountedFolder {
    filesystem: Filesystem,
    options: MountOptions,
    gate: RequestGate,
    relay: Arc<Relay>,
    handles: WriteHandles,
    kernel: OnceLock<Notifier>,
    /// The kernel's version of the protocol.
    abi: OnceLock<Version>,
    /// Held by a request that waits for the kernel to write a file's pages.
    flushing: Mutex<()>,
    maintainer: Mutex<Option<JoinHandle<()>>>,
}

impl MountOptions {
    /// Shows the volume's filesystem in the folder `path`, and returns once that works. A volume in
    /// which nothing is written gets a new filesystem. One with other data is refused.
    pub fn mount(&self, volume: Arc<Volume>, path: &Path) -> Result<Mount> {
        let (path, read_only) = (mount_point(path)?, volume.is_read_only());
        let folder = Arc::new(MountedFolder {
            filesystem: Filesystem::open_with(volume, self.grows)?,
            options: self.clone(),
            gate: RequestGate::default(),
            relay: Arc::default(),
            handles: WriteHandles::default(),
            kernel: OnceLock::new(),
            abi: OnceLock::new(),
            flushing: Mutex::default(),
            maintainer: Mutex::default(),
        });
        let mount =
            Mount::start(FolderServer(folder.clone()), folder.clone(), path, (self, read_only))?;
        mount.read_further_ahead();
        let (kept, thread) = (folder.clone(), std::thread::Builder::new().name("fuse-tick".into()));
        let thread = thread.spawn(move || kept.filesystem.maintain());
        *folder.maintainer.lock() =
            Some(thread.map_err(|error| Error::io("start a thread", error))?);
        Ok(mount)
    }
}

impl MountedFolder {
    fn speaks(&self, version: Version) -> bool {
        self.abi.get().is_some_and(|&abi| abi >= version)
    }

    fn shown_owner(&self, inode: &Inode) -> (u32, u32) {
        (self.options.uid.unwrap_or(inode.uid), self.options.gid.unwrap_or(inode.gid))
    }

    fn show(&self, inode: &Inode) -> FileAttr {
        let (uid, gid) = self.shown_owner(inode);
        FileAttr { uid, gid, ..convert::attributes(inode) }
    }

    /// The ids to store for what `maker` makes in a folder. Where the mount lays an id over every
    /// file, that is the folder's, so that the file is its owner's back on the other machine.
    fn new_owner(&self, folder: Ino, maker: Owner) -> flexcrypt_fs::Result<(u32, u32)> {
        let MountOptions { uid, gid, .. } = self.options;
        if uid.or(gid).is_none() {
            return Ok((maker.uid, maker.gid));
        }
        let above = self.filesystem.inode(folder)?;
        Ok((uid.map_or(maker.uid, |_| above.uid), gid.map_or(maker.gid, |_| above.gid)))
    }

    fn make(
        &self,
        folder: Ino,
        name: Option<&[u8]>,
        new: NewFile<'_>,
        maker: Owner,
    ) -> flexcrypt_fs::Result<Inode> {
        let new = NewFile { owner: self.new_owner(folder, maker)?, ..new };
        self.after_naming(folder, self.filesystem.make(folder, name, new))
    }

    /// Has the kernel ask for an inode's attributes again.
    fn expire_attributes(&self, ino: Ino) {
        if let Some(Err(error)) = self.kernel.get().map(|it| it.inval_inode(INodeNo(ino.0), -1, 0))
        {
            tracing::debug!("the kernel has no attributes to forget: {error}");
        }
    }
}

impl MountContents for MountedFolder {
    fn connect(&self, connection: Connection) {
        self.relay.poll_on(connection.device);
        let _ = self.kernel.set(connection.notifier);
    }

    fn sync(&self) -> Result<()> {
        Ok(self.filesystem.sync()?)
    }

    fn close(&self) -> Result<()> {
        self.filesystem.stop_long_work();
        self.gate.shut();
        // A panic there has been printed, and has stopped the filesystem if it had to.
        let _ = self.maintainer.lock().take().map(JoinHandle::join);
        Ok(self.filesystem.close()?)
    }

    fn mappable(&self) -> HashSet<u64> {
        self.handles.mappable()
    }

    fn filesystem(&self) -> Option<&Filesystem> {
        Some(&self.filesystem)
    }
}
