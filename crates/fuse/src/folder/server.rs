//! What the answers to the kernel's requests have in common.

use std::sync::Arc;
use std::time::Duration;

use flexcrypt_fs::{DirEntry, Filesystem, Ino, Inode, Result};
use fuser::{Errno, Generation, ReplyEmpty, ReplyEntry, ReplyXattr};
use rustix::fs::FileType;

use super::MountedFolder;
use crate::convert::attributes;
use crate::gate::answer;

pub const CACHE_TIME: Duration = Duration::from_secs(24 * 3600);
/// No inode number is used twice.
pub const GENERATION: Generation = Generation(0);

pub(super) struct FolderServer(pub Arc<MountedFolder>);

impl FolderServer {
    pub fn run<T>(&self, request: impl FnOnce(&Filesystem) -> Result<T>) -> Result<T, Errno> {
        self.0.gate.pass(|| request(&self.0.filesystem))
    }

    pub fn done(&self, reply: ReplyEmpty, request: impl FnOnce(&Filesystem) -> Result<()>) {
        answer!(reply, self.run(request), () => reply.ok());
    }

    pub fn entry(&self, reply: ReplyEntry, request: impl FnOnce(&Filesystem) -> Result<Inode>) {
        let found = self.run(request).map(|inode| attributes(&inode));
        answer!(reply, found, it => reply.entry(&CACHE_TIME, &it, GENERATION));
    }

    /// A `size` of 0 asks for the length.
    pub fn sized(&self, reply: ReplyXattr, size: u32, request: impl FnOnce() -> Result<Vec<u8>>) {
        answer!(reply, self.run(|_| request()), bytes => match bytes.len() as u32 {
            length if size == 0 => reply.size(length),
            length if length > size => reply.error(Errno::ERANGE),
            _ => reply.data(&bytes),
        });
    }
}

/// Up to `limit` entries from a position on, with `.` and `..` first.
pub fn listing(
    filesystem: &Filesystem,
    folder: Ino,
    from: u64,
    limit: usize,
) -> Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for position in from..2 {
        let ino = if position == 0 { folder } else { filesystem.inode(folder)?.parent };
        let name = vec![b'.'; position as usize + 1];
        entries.push(DirEntry { position, ino, kind: FileType::Directory, name });
    }
    entries.extend(filesystem.entries(folder, from, limit.max(1))?);
    Ok(entries)
}
