//! Listing a folder.
//!
//! The kernel goes on from the *cookie* of the last entry that it took: 0 is the start, 1 follows
//! `.`, 2 follows `..`, and any other follows the entry at the position before it. Entries come
//! newest first, so a listing needs no state, and ends whatever is added meanwhile.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use flexcrypt_fs::{Ino, Result};
use fuser::{FileAttr, FileType, Generation, INodeNo, ReplyDirectory, ReplyDirectoryPlus};

use super::MountedFolder;
use super::server::CACHE_TIME;
use crate::convert::{self, ABSENT};

/// The least that an entry takes of a reply, without and with its attributes.
const ENTRY_BYTES: usize = 32;
const FULL_ENTRY_BYTES: usize = 160;

/// The position above the entries that follow a cookie.
fn end_after(cookie: u64) -> u64 {
    if cookie <= 2 { u64::MAX } else { cookie - 1 }
}

impl MountedFolder {
    /// Those of `.` and `..` that follow a cookie, each with its inode and its own cookie.
    fn dots(
        &self,
        folder: Ino,
        cookie: u64,
    ) -> Result<impl Iterator<Item = (&OsStr, INodeNo, u64)>> {
        let parent = if cookie < 2 { self.filesystem.inode(folder)?.parent } else { folder };
        if cookie == 0 {
            self.note_read(folder);
        }
        let dots = [(".", folder, 1), ("..", parent, 2)].into_iter();
        Ok(dots.filter(move |it| it.2 > cookie).map(|it| (OsStr::new(it.0), INodeNo(it.1.0), it.2)))
    }

    pub(super) fn list(&self, folder: Ino, cookie: u64, reply: &mut ReplyDirectory) -> Result<()> {
        if self
            .dots(folder, cookie)?
            .any(|(name, ino, next)| reply.add(ino, next, FileType::Directory, name))
        {
            return Ok(());
        }
        let limit = reply.remaining_capacity() / ENTRY_BYTES + 1;
        for entry in self.filesystem.entries(folder, end_after(cookie), limit)? {
            let (kind, name) = (convert::kind(entry.kind), OsStr::from_bytes(&entry.name));
            if reply.add(INodeNo(entry.ino.0), entry.position + 1, kind, name) {
                break;
            }
        }
        Ok(())
    }

    /// The kernel holds each inode of the reply, except for the dots.
    pub(super) fn list_with_attributes(
        &self,
        folder: Ino,
        cookie: u64,
        reply: &mut ReplyDirectoryPlus,
    ) -> Result<()> {
        let mut is_full = self.dots(folder, cookie)?.any(|(name, ino, next)| {
            let shown = FileAttr { ino, kind: FileType::Directory, ..ABSENT };
            reply.add(ino, next, name, &CACHE_TIME, &shown, Generation(0))
        });
        let limit = reply.remaining_capacity() / FULL_ENTRY_BYTES + 1;
        for (entry, inode) in
            self.filesystem.entries_with_inodes(folder, end_after(cookie), limit)?
        {
            let (shown, name) = (self.show(&inode), OsStr::from_bytes(&entry.name));
            let (next, generation) = (entry.position + 1, convert::generation(&inode));
            is_full = is_full || reply.add(shown.ino, next, name, &CACHE_TIME, &shown, generation);
            if is_full {
                self.filesystem.forget(inode.ino, 1);
            }
        }
        Ok(())
    }
}
