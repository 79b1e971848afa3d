//! Inodes that have no name, and live on for as long as somebody uses them.
//!
//! The namespace lists them, so those that a crash leaves are deleted at the next mount.

use std::collections::hash_map;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::Filesystem;
use crate::Result;
use crate::format::{Ino, Inode, RecordKey, Topic, split_key, unpack};
use crate::namespace::ScanOrder;

impl Filesystem {
    /// Keeps a regular file alive until as many calls of [`release`](Self::release).
    pub fn hold(&self, ino: Ino) -> Result<()> {
        self.look(|store| {
            let mut opened = self.opened.lock();
            if !opened.contains_key(&ino) && store.inode(ino)?.links == 0 {
                return Err(Errno::NOENT.into());
            }
            *opened.entry(ino).or_default() += 1;
            Ok(())
        })
    }

    /// Undoes one [`hold`](Self::hold).
    pub fn release(&self, ino: Ino) {
        if let hash_map::Entry::Occupied(mut count) = self.opened.lock().entry(ino) {
            *count.get_mut() -= 1;
            if *count.get() > 0 {
                return;
            }
            count.remove();
        }
        if let Ok(inode) = self.inode(ino) {
            self.note_unnamed(&inode);
        }
    }

    /// The kernel has dropped an inode. Pipes, devices and working folders are in use until then,
    /// and the filesystem never hears them opened.
    pub fn forget(&self, ino: Ino) {
        if self.lingering.lock().remove(&ino) {
            self.delete_or_warn(ino);
        }
    }

    /// Deletes an inode that has lost a name, if it has no other and nobody uses it.
    pub(super) fn note_unnamed(&self, inode: &Inode) {
        if inode.links > 0 {
        } else if inode.kind() != FileType::RegularFile {
            self.lingering.lock().insert(inode.ino);
        } else if !self.opened.lock().contains_key(&inode.ino) {
            self.delete_or_warn(inode.ino);
        }
    }

    /// The name is gone either way, so the caller's request has been met.
    fn delete_or_warn(&self, ino: Ino) {
        if let Err(error) = self.delete(ino) {
            tracing::warn!("a deleted file keeps its space until the next mount: {error}");
        }
    }

    pub(super) fn delete_orphans(&self) -> Result<()> {
        while let Some(ino) = self.first_listed(Topic::Orphan)? {
            self.delete(ino)?;
        }
        Ok(())
    }

    /// The first inode on a list of work, unless no work can be done.
    pub(super) fn first_listed(&self, list: Topic) -> Result<Option<Ino>> {
        if self.volume.is_read_only() {
            return Ok(None);
        }
        let decode = |key: &[u8], _: &[u8]| Ok(Ino(unpack::<1>(split_key(key)?.2)?[0]));
        self.look(|store| {
            Ok(store
                .table
                .list(RecordKey::all(Ino::NONE, list), ScanOrder::Rising, 1, decode)?
                .pop())
        })
    }

    fn delete(&self, ino: Ino) -> Result<()> {
        let _alone = self.file_lock(ino).write();
        self.unmap(ino, 0..u64::MAX)?;
        while !self.change(|store| store.delete_some(ino))? {}
        Ok(())
    }
}
