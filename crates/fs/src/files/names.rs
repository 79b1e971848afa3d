//! Folders: making, finding, listing, linking, renaming and removing.

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use super::Filesystem;
use crate::Result;
use crate::format::{DirEntry, Ino, Inode, RecordKey, Timestamp, Topic};
use crate::namespace::ScanOrder;

const MAX_TARGET_BYTES: usize = 4095;
const MAX_LINKS: u32 = 65_000;

/// What a new file of any type starts with.
#[derive(Clone, Copy, Default)]
pub struct NewFile<'a> {
    /// The type and the permissions.
    pub mode: u32,
    /// The user and the group.
    pub owner: (u32, u32),
    /// The number of a device.
    pub device: u32,
    /// Where a symbolic link leads.
    pub target: &'a [u8],
}

/// What a rename does about an entry that has the new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renaming {
    /// Removes it.
    Replace,
    /// Fails.
    Refuse,
    /// Gives it the old name.
    Exchange,
}

impl Filesystem {
    /// What has a name in a folder.
    pub fn lookup(&self, folder: Ino, name: &[u8]) -> Result<Option<Inode>> {
        self.look(|store| Ok(store.find(folder, name)?.map(|(inode, _)| inode)))
    }

    /// Up to `limit` entries of a folder, from a position on.
    pub fn entries(&self, folder: Ino, from: u64, limit: usize) -> Result<Vec<DirEntry>> {
        let keys = RecordKey::span(folder, Topic::Position, from..u64::MAX);
        self.look(|store| store.table.list(keys, ScanOrder::Rising, limit, DirEntry::decode))
    }

    /// Makes a file of any type.
    pub fn make(&self, folder: Ino, name: &[u8], new: NewFile<'_>) -> Result<Inode> {
        if new.target.len() > MAX_TARGET_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        self.change(|store| {
            store.require_vacancy(folder, name)?;
            let above = store.inode(folder)?;
            let mut inode = store.new_inode(new.mode, new.owner, folder);
            inode.device = new.device;
            if above.mode & Mode::SGID.bits() != 0 {
                inode.gid = above.gid;
                inode.mode |= if inode.is_folder() { Mode::SGID.bits() } else { 0 };
            }
            match inode.kind() {
                FileType::Directory | FileType::RegularFile => {
                    inode.ciphers.whole = above.ciphers.whole;
                }
                FileType::Symlink => {
                    inode.size = new.target.len() as u64;
                    store.table.put(RecordKey::of(inode.ino, Topic::Target), new.target.to_vec());
                }
                FileType::Unknown => return Err(Errno::INVAL.into()),
                _ => {}
            }
            store.add_entry(folder, name, &inode)?;
            store.save(&inode);
            Ok(inode)
        })
    }

    /// `readlink`.
    pub fn target(&self, link: Ino) -> Result<Vec<u8>> {
        Ok(self
            .look(|store| store.table.get(&RecordKey::of(link, Topic::Target)))?
            .ok_or(Errno::INVAL)?)
    }

    /// Gives a file one more name.
    pub fn link(&self, ino: Ino, folder: Ino, name: &[u8]) -> Result<Inode> {
        self.change(|store| {
            store.require_vacancy(folder, name)?;
            let inode = store.inode(ino)?;
            match inode.links {
                _ if inode.is_folder() => return Err(Errno::PERM.into()),
                0 => return Err(Errno::NOENT.into()),
                MAX_LINKS.. => return Err(Errno::MLINK.into()),
                _ => store.add_entry(folder, name, &inode)?,
            }
            store.edit(ino, |inode| {
                (inode.links, inode.changed) = (inode.links + 1, Timestamp::now())
            })
        })
    }

    /// `rmdir` if `as_folder`, else `unlink`.
    pub fn remove(&self, folder: Ino, name: &[u8], as_folder: bool) -> Result<()> {
        let left = self.change(|store| {
            let found = store.find(folder, name)?.ok_or(Errno::NOENT)?;
            store.remove_entry(folder, name, &found)?;
            store.drop_link(&found.0, as_folder)
        })?;
        self.note_unnamed(&left);
        Ok(())
    }

    /// Moves a file from one folder and name to another.
    pub fn rename(&self, from: (Ino, &[u8]), to: (Ino, &[u8]), renaming: Renaming) -> Result<()> {
        let replaced = self.change(|store| {
            let source = store.find(from.0, from.1)?.ok_or(Errno::NOENT)?;
            let target = store.find(to.0, to.1)?;
            match (&target, renaming) {
                (None, Renaming::Exchange) => return Err(Errno::NOENT.into()),
                (Some(_), Renaming::Refuse) => return Err(Errno::EXIST.into()),
                (Some(target), _) if target.0.ino == source.0.ino => return Ok(None),
                (Some(target), _) => store.remove_entry(to.0, to.1, target)?,
                (None, _) if to.1.len() > from.1.len() => store.require_room(0)?,
                (None, _) => {}
            }
            store.remove_entry(from.0, from.1, &source)?;
            store.move_entry(to.0, to.1, &source.0)?;
            match target {
                Some((target, _)) if renaming == Renaming::Exchange => {
                    store.move_entry(from.0, from.1, &target).map(|()| None)
                }
                // `target` is as it was before the source left it, so it cannot be above that.
                Some((target, _)) => store.drop_link(&target, source.0.is_folder()).map(Some),
                None => Ok(None),
            }
        })?;
        replaced.inspect(|inode| self.note_unnamed(inode));
        Ok(())
    }
}
