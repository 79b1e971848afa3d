//! Opening, reading and writing regular files.

use flexcrypt_fs::{Ino, Inode, Result};
use fuser::{FileHandle, FopenFlags, OpenAccMode, OpenFlags, Request, WriteFlags};
use rustix::fs::{IFlags, OFlags};

use super::MountedFolder;
use crate::convert::{is_synchronous, open_flags};

/// From this protocol on, a direct write empties the kernel's cache both before and after.
const COHERENT_DIRECT_WRITES: fuser::Version = fuser::Version(7, 46);

impl MountedFolder {
    pub(super) fn open(&self, inode: &Inode, flags: OpenFlags) -> Result<(FileHandle, FopenFlags)> {
        if flags.acc_mode() != OpenAccMode::O_RDONLY {
            let appends = open_flags(flags).contains(OFlags::APPEND);
            inode.forbid(if appends {
                IFlags::IMMUTABLE
            } else {
                IFlags::IMMUTABLE | IFlags::APPEND
            })?;
        }
        let mut how = FopenFlags::FOPEN_NOFLUSH;
        // We never hear of a read from the kernel's cache.
        let awaits_read = self.options.relatime && inode.is_access_time_stale();
        how.set(FopenFlags::FOPEN_KEEP_CACHE, !awaits_read);
        how.set(FopenFlags::FOPEN_DIRECT_IO, self.writes_directly(flags));
        Ok((self.handles.open(inode.ino, flags.acc_mode()), how))
    }

    /// What is opened only for writing skips the kernel's cache, which saves a copy and a request.
    fn writes_directly(&self, flags: OpenFlags) -> bool {
        flags.acc_mode() == OpenAccMode::O_WRONLY && self.speaks(COHERENT_DIRECT_WRITES)
    }

    pub(super) fn note_read(&self, ino: Ino) {
        if self.options.relatime {
            self.filesystem.note_read(ino);
        }
    }

    pub(super) fn write(
        &self,
        ino: Ino,
        (offset, data): (u64, &[u8]),
        (flags, opened): (WriteFlags, OpenFlags),
        request: &Request,
    ) -> Result<usize> {
        if flags.contains(WriteFlags::FUSE_WRITE_CACHE) {
            return self.filesystem.write(ino, offset, data);
        }
        let is_direct = self.writes_directly(opened);
        if is_direct {
            self.drop_capabilities(ino)?;
        }
        if flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID) {
            self.drop_set_id(ino, request)?;
        }
        let count = self.filesystem.write(ino, offset, data)?;
        // The kernel follows up with an fsync only if the write went through its cache.
        let is_direct = is_direct || open_flags(opened).contains(OFlags::DIRECT);
        if (is_direct && is_synchronous(opened)) || self.is_flagged_sync(ino)? {
            self.filesystem.sync()?;
        }
        Ok(count)
    }

    /// Saves a change of names at once, if the mount or the folder asks for that.
    pub(super) fn after_naming<T>(&self, folder: Ino, outcome: Result<T>) -> Result<T> {
        let asks = || {
            self.options.sync
                || self.options.dirsync
                || self.is_flagged_sync(folder).unwrap_or(false)
        };
        outcome.and_then(
            |value| if asks() { self.filesystem.sync().map(|()| value) } else { Ok(value) },
        )
    }

    fn is_flagged_sync(&self, ino: Ino) -> Result<bool> {
        Ok(self.filesystem.inode(ino)?.flags.contains(IFlags::SYNC))
    }
}
