//! Inodes that have no name, and live on for as long as somebody uses them.
//!
//! The namespace lists them, so those that a crash leaves are deleted at the next mount.

use std::collections::hash_map::Entry;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::Filesystem;
use super::fault::Result;
use super::inode::Inode;
use super::record::{Ino, Key, Topic, split_key, unpack};
use super::store::Order;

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

    pub fn release(&self, ino: Ino) {
        if let Entry::Occupied(mut count) = self.opened.lock().entry(ino) {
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
        if let Err(fault) = self.delete(ino) {
            let error = flexcrypt::Error::from(fault);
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
            Ok(store.table.list(Key::all(Ino::NONE, list), Order::Rising, 1, decode)?.pop())
        })
    }

    fn delete(&self, ino: Ino) -> Result<()> {
        let _alone = self.file_lock(ino).write();
        self.unmap(ino, 0..u64::MAX)?;
        let rest = Key::of(ino, Topic::Name)..Key::all(ino, Topic::Target).end;
        loop {
            let is_gone = self.change(|store| {
                let keys = store
                    .table
                    .list(rest.clone(), Order::Rising, 16, |key, _| Ok(Key(key.to_vec())))?;
                if !keys.is_empty() {
                    return keys
                        .into_iter()
                        .try_for_each(|key| store.table.remove(key))
                        .map(|()| false);
                }
                let key = Key::of(ino, Topic::Inode);
                let existed = store.table.get(&key)?.is_some();
                store.totals.inodes = store.totals.inodes.saturating_sub(existed.into());
                store.table.remove(key)?;
                store.table.remove(Key::at(Ino::NONE, Topic::Converting, ino.0))?;
                store.table.remove(Key::at(Ino::NONE, Topic::Orphan, ino.0)).map(|()| true)
            })?;
            if is_gone {
                return Ok(());
            }
        }
    }
}
