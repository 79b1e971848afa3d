//! Inodes that have no name, and live on until the caller forgets them.
//!
//! The namespace lists them, so those that a crash leaves are deleted at the next mount.

use std::time::Duration;

use rustix::io::Errno;

use super::Filesystem;
use super::extents::BATCH;
use crate::Result;
use crate::format::{Ino, Inode, RecordKey, Topic, split_key, unpack};
use crate::namespace::{ScanOrder, Unsaved};

impl Filesystem {
    /// Holds an inode that is known only by its number, as a file handle has it.
    pub fn hold(&self, ino: Ino) -> Result<Inode> {
        self.look(|store| {
            let (inode, mut holds) = (store.inode(ino)?, self.holds.lock());
            if inode.links == 0 && !holds.has(ino) {
                return Err(Errno::NOENT.into());
            }
            holds.add(ino);
            Ok(inode)
        })
    }

    /// Drops `count` holds. An inode with no name goes with the last of them.
    pub fn forget(&self, ino: Ino, count: u64) {
        if self.holds.lock().forget(ino, count) {
            self.doom(ino);
        }
    }

    /// Says that a file was closed, and so may be forgotten soon.
    pub fn note_closed(&self, ino: Ino) {
        self.holds.lock().note_closed(ino);
    }

    /// Deletes an inode that has lost a name, if it has no other and is not held.
    pub(super) fn note_unnamed(&self, inode: &Inode) {
        if inode.links == 0 && self.holds.lock().unname(inode.ino) {
            self.doom(inode.ino);
        }
    }

    /// What one step does not finish, as after a failure, is left to the background.
    fn doom(&self, ino: Ino) {
        if !matches!(self.delete_some(ino), Ok(Some(true))) {
            self.holds.lock().doom(ino);
            self.alarm.ring();
        }
    }

    /// Starts to delete every inode that has no name. None may be held.
    pub(super) fn doom_orphans(&self) -> Result<()> {
        let mut from = Ino::NONE;
        while let Some(ino) = self.next_listed(Topic::Orphan, from)? {
            self.doom(ino);
            from = Ino(ino.0.saturating_add(1));
        }
        Ok(())
    }

    /// The first inode from `from` on in a list of work, unless no work can be done.
    pub(super) fn next_listed(&self, list: Topic, from: Ino) -> Result<Option<Ino>> {
        if self.volume.is_read_only() {
            return Ok(None);
        }
        let decode = |key: &[u8], _: &[u8]| Ok(Ino(unpack::<1>(split_key(key)?.2)?[0]));
        let keys = RecordKey::span(Ino::NONE, list, from.0..u64::MAX);
        self.look(|store| Ok(store.table.list(keys, ScanOrder::Rising, 1, decode)?.pop()))
    }

    /// Takes one step with the deletions that were left to the background, and gives whether it could.
    pub(super) fn delete_doomed(&self) -> Result<bool> {
        let Some(ino) = self.holds.lock().doomed().next() else { return Ok(false) };
        let Some(is_gone) = self.delete_some(ino)? else { return Ok(false) };
        if is_gone {
            self.holds.lock().bury(ino);
            // Now all of its blocks can be freed, and so neighbours can go together.
            self.store()?.commit()?;
        }
        Ok(true)
    }

    /// Gives whether the inode is all gone, or `None` if its lock cannot be had. A conversion may
    /// have that, and be the caller.
    fn delete_some(&self, ino: Ino) -> Result<Option<bool>> {
        let lock = self.file_locks.of(ino);
        let Some(_alone) = lock.try_write_for(Duration::from_secs(1)) else { return Ok(None) };
        self.held_blocks.forget(ino);
        let mut store = self.store()?;
        let is_gone = store.change(Unsaved::More, |store| {
            Ok(store.unmap_some(ino, &(0..u64::MAX), BATCH)? == u64::MAX
                && store.delete_some(ino)?)
        });
        is_gone.map(Some)
    }
}
