//! Folders: making, finding, listing, linking, renaming and removing.
//!
//! Whatever gives an inode also *holds* it: it outlives its names until [`Filesystem::forget`].

use rustix::fs::{FileType, IFlags};
use rustix::io::Errno;

use super::{Filesystem, acls};
use crate::Result;
use crate::format::{DirEntry, Ino, Inode, PROTECTIONS, RecordKey, Timestamp, Topic};
use crate::namespace::ScanOrder;

const MAX_TARGET_BYTES: usize = 4095;
const MAX_LINKS: u32 = 65_000;

/// What a new file of any type starts with.
#[derive(Clone, Copy, Default)]
pub struct NewFile<'a> {
    /// The type and the permissions.
    pub mode: u32,
    /// The permissions that it lacks, unless its folder has a default ACL.
    pub umask: u32,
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
        self.look(|store| Ok(store.find(folder, name)?.map(|(inode, _)| self.held(inode))))
    }

    /// Up to `limit` entries of a folder, downwards from the position before `end`.
    pub fn entries(&self, folder: Ino, end: u64, limit: usize) -> Result<Vec<DirEntry>> {
        let keys = RecordKey::span(folder, Topic::Position, 0..end);
        self.look(|store| store.table.list(keys, ScanOrder::Falling, limit, DirEntry::decode))
    }

    /// The same with their inodes.
    pub fn entries_with_inodes(
        &self,
        folder: Ino,
        end: u64,
        limit: usize,
    ) -> Result<Vec<(DirEntry, Inode)>> {
        let keys = RecordKey::span(folder, Topic::Position, 0..end);
        self.look(|store| {
            let entries = store.table.list(keys, ScanOrder::Falling, limit, DirEntry::decode)?;
            let inodes: Result<Vec<_>> = entries.iter().map(|it| store.inode(it.ino)).collect();
            Ok(entries.into_iter().zip(inodes?.into_iter().map(|it| self.held(it))).collect())
        })
    }

    /// The caller has the namespace's lock, so that the inode cannot go first.
    fn held(&self, inode: Inode) -> Inode {
        self.holds.lock().add(inode.ino);
        inode
    }

    /// Makes a file of any type. Without a name it is as `O_TMPFILE` makes it.
    pub fn make(&self, folder: Ino, name: Option<&[u8]>, new: NewFile<'_>) -> Result<Inode> {
        if new.target.len() > MAX_TARGET_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        } else if FileType::from_raw_mode(new.mode) == FileType::Unknown {
            return Err(Errno::INVAL.into());
        }
        let inode = self.change(|store| {
            match name {
                Some(name) => store.require_vacancy(folder, name)?,
                None => store.require_room(0)?,
            }
            let above = store.inode(folder)?;
            above.forbid(IFlags::IMMUTABLE)?;
            let mut inode = store.new_inode_in(&above, new.mode & 0xffff, new.owner);
            inode.device = new.device;
            acls::inherit(store, &mut inode, new.umask)?;
            if inode.kind() == FileType::Symlink {
                inode.size = new.target.len() as u64;
                store.table.put(RecordKey::of(inode.ino, Topic::Target), new.target.to_vec());
            }
            match name {
                Some(name) => store.add_entry((folder, name), &inode, None)?,
                None => {
                    inode.links = 0;
                    store.table.put(RecordKey::listing(Topic::Orphan, inode.ino), Vec::new());
                }
            }
            store.save(&inode);
            Ok(self.held(inode))
        })?;
        self.note_unnamed(&inode);
        Ok(inode)
    }

    /// `readlink`.
    pub fn target(&self, link: Ino) -> Result<Vec<u8>> {
        Ok(self
            .look(|store| store.table.get(&RecordKey::of(link, Topic::Target)))?
            .ok_or(Errno::INVAL)?)
    }

    /// Gives a file one more name. One that has none must be held.
    pub fn link(&self, ino: Ino, folder: Ino, name: &[u8]) -> Result<Inode> {
        self.change(|store| {
            store.require_vacancy(folder, name)?;
            let inode = store.inode(ino)?;
            inode.forbid(PROTECTIONS)?;
            match inode.links {
                _ if inode.is_folder() => return Err(Errno::PERM.into()),
                0 if !self.holds.lock().has(ino) => return Err(Errno::NOENT.into()),
                0 => store.table.remove(RecordKey::listing(Topic::Orphan, ino))?,
                MAX_LINKS.. => return Err(Errno::MLINK.into()),
                _ => {}
            }
            store.add_entry((folder, name), &inode, None)?;
            let inode = store.edit(ino, |inode| {
                (inode.links, inode.changed) = (inode.links + 1, Timestamp::now())
            })?;
            self.holds.lock().name(ino);
            Ok(self.held(inode))
        })
    }

    /// `rmdir` if `as_folder`, else `unlink`.
    pub fn remove(&self, folder: Ino, name: &[u8], as_folder: bool) -> Result<()> {
        let left = self.change(|store| {
            let found = store.find(folder, name)?.ok_or(Errno::NOENT)?;
            store.remove_entry((folder, name), &found)?;
            store.drop_link(&found.0, as_folder)
        })?;
        self.note_unnamed(&left);
        Ok(())
    }

    /// Moves a file from one folder and name to another. `whiteout` is the user and the group of a
    /// device 0:0 that is to take the old name, by which an overlay hides a file of a lower layer.
    ///
    /// A name that stays keeps its position, so that a listing under way shows it once.
    pub fn rename(
        &self,
        from: (Ino, &[u8]),
        to: (Ino, &[u8]),
        renaming: Renaming,
        whiteout: Option<(u32, u32)>,
    ) -> Result<()> {
        let replaced = self.change(|store| {
            let source = store.find(from.0, from.1)?.ok_or(Errno::NOENT)?;
            let target = store.find(to.0, to.1)?;
            match (&target, renaming) {
                (None, Renaming::Exchange) => return Err(Errno::NOENT.into()),
                (Some(_), Renaming::Refuse) => return Err(Errno::EXIST.into()),
                (Some(target), _) if target.0.ino == source.0.ino => return Ok(None),
                (Some(target), _) => store.remove_entry(to, target)?,
                (None, _) if to.1.len() > from.1.len() => store.require_room(0)?,
                (None, _) => {}
            }
            store.remove_entry(from, &source)?;
            let vacated = (from.0 == to.0 && whiteout.is_none()).then_some(source.1);
            store.move_entry(to, &source.0, target.as_ref().map(|it| it.1).or(vacated))?;
            if let Some(owner) = whiteout {
                store.require_room(0)?;
                let mode = FileType::CharacterDevice.as_raw_mode();
                let device = store.new_inode_in(&store.inode(from.0)?, mode, owner);
                store.add_entry(from, &device, Some(source.1))?;
                store.save(&device);
            }
            match target {
                Some((target, _)) if renaming == Renaming::Exchange => {
                    store.move_entry(from, &target, Some(source.1)).map(|()| None)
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
