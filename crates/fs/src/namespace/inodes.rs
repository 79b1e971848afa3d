//! Loading, saving, making and deleting inodes.

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use super::{Namespace, ScanOrder};
use crate::Result;
use crate::format::{INHERITED_FLAGS, Ino, Inode, RecordKey, Topic};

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
    fn new_inode(&mut self, mode: u32, owner: (u32, u32), parent: Ino) -> Inode {
        self.totals.last_ino += 1;
        self.totals.inodes += 1;
        self.note_inodes();
        Inode::new(Ino(self.totals.last_ino), mode, owner, parent)
    }

    /// Does the same for a new file of any type, which takes after its folder.
    pub fn new_inode_in(&mut self, folder: &Inode, mode: u32, owner: (u32, u32)) -> Inode {
        let mut inode = self.new_inode(mode, owner, folder.ino);
        if folder.mode & Mode::SGID.bits() != 0 {
            inode.gid = folder.gid;
            inode.mode |= if inode.is_folder() { Mode::SGID.bits() } else { 0 };
        }
        if matches!(inode.kind(), FileType::Directory | FileType::RegularFile) {
            inode.ciphers.whole = folder.ciphers.whole.clone();
            inode.flags = folder.flags & INHERITED_FLAGS;
        }
        inode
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
        let are_all = keys.len() < 16;
        keys.into_iter().try_for_each(|key| self.table.remove(key))?;
        if !are_all {
            return Ok(false);
        }
        let key = RecordKey::of(ino, Topic::Inode);
        let existed = self.table.get(&key)?.is_some();
        self.totals.inodes = self.totals.inodes.saturating_sub(existed.into());
        self.table.remove(key)?;
        self.table.remove(RecordKey::listing(Topic::Converting, ino))?;
        self.table.remove(RecordKey::listing(Topic::Orphan, ino)).map(|()| true)
    }
}
