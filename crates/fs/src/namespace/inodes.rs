//! Loading, saving, making and deleting inodes.

use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use super::{Namespace, ScanOrder};
use crate::Result;
use crate::format::{Ino, Inode, RecordKey, Topic};

impl Namespace {
    pub fn inode(&self, ino: Ino) -> Result<Inode> {
        Inode::decode(ino, &self.table.get(&RecordKey::of(ino, Topic::Inode))?.ok_or(Errno::NOENT)?)
    }

    pub fn save(&mut self, inode: &Inode) {
        self.table.put(RecordKey::of(inode.ino, Topic::Inode), inode.encode());
    }

    /// Loads, changes and saves an inode.
    pub fn edit(&mut self, ino: Ino, edit: impl FnOnce(&mut Inode)) -> Result<Inode> {
        let mut inode = self.inode(ino)?;
        edit(&mut inode);
        self.save(&inode);
        Ok(inode)
    }

    /// Numbers and counts an inode, which the caller saves.
    pub fn new_inode(&mut self, mode: u32, owner: (u32, u32), parent: Ino) -> Inode {
        self.totals.last_ino += 1;
        self.totals.inodes += 1;
        Inode::new(Ino(self.totals.last_ino), mode, owner, parent)
    }

    pub(super) fn make_root(&mut self) -> Result<()> {
        let owner = (geteuid().as_raw(), getegid().as_raw());
        let mode = FileType::Directory.as_raw_mode() | 0o755;
        self.save(&Inode::new(Ino::ROOT, mode, owner, Ino::ROOT));
        (self.totals.last_ino, self.totals.inodes) = (Ino::ROOT.0, 1);
        self.commit()?;
        Ok(self.volume.flush()?)
    }

    /// Deletes a few records of an inode that has no blocks, and gives whether it is all gone.
    pub fn delete_some(&mut self, ino: Ino) -> Result<bool> {
        let rest = RecordKey::of(ino, Topic::Name)..RecordKey::all(ino, Topic::Target).end;
        let keys =
            self.table.list(rest, ScanOrder::Rising, 16, |key, _| Ok(RecordKey(key.to_vec())))?;
        if !keys.is_empty() {
            return keys.into_iter().try_for_each(|key| self.table.remove(key)).map(|()| false);
        }
        let key = RecordKey::of(ino, Topic::Inode);
        let existed = self.table.get(&key)?.is_some();
        self.totals.inodes = self.totals.inodes.saturating_sub(existed.into());
        self.table.remove(key)?;
        self.table.remove(RecordKey::listing(Topic::Converting, ino))?;
        self.table.remove(RecordKey::listing(Topic::Orphan, ino)).map(|()| true)
    }
}
