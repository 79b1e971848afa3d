//! Folders: making, finding, listing, linking, renaming and removing.
//!
//! An entry is stored by name and by position. Positions only rise, so a listing that is under way
//! misses nothing that stays.

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use super::Filesystem;
use super::fault::{Fault, Result};
use super::inode::{Inode, Time};
use super::record::{Fields, Ino, Key, Topic, pack, split_key, unpack};
use super::store::{Order, Store};

pub const MAX_NAME_BYTES: usize = 255;
const MAX_TARGET_BYTES: usize = 4095;
const MAX_LINKS: u32 = 65_000;

/// What a new file of any type starts with.
#[derive(Clone, Copy, Default)]
pub struct NewFile<'a> {
    /// The type and the permissions.
    pub mode: u32,
    pub owner: (u32, u32),
    pub device: u32,
    /// Where a symbolic link leads.
    pub target: &'a [u8],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// At least 2.
    pub position: u64,
    pub ino: Ino,
    pub kind: FileType,
    pub name: Vec<u8>,
}

/// What a rename does about an entry that has the new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renaming {
    Replace,
    Refuse,
    Exchange,
}

pub(super) fn decode_entry(key: &[u8], value: &[u8]) -> Result<Entry> {
    let ([position], mut fields) = (unpack(split_key(key)?.2)?, Fields(value));
    let (ino, kind) = (Ino(fields.u64()?), FileType::from_raw_mode(fields.u32()?));
    Ok(Entry { position, ino, kind, name: fields.0.to_vec() })
}

impl Store {
    /// The inode that has a name, and the entry's position.
    fn find(&self, folder: Ino, name: &[u8]) -> Result<Option<(Inode, u64)>> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        let Some(value) = self.table.get(&Key::named(folder, Topic::Name, name))? else {
            return Ok(None);
        };
        let [ino, position] = unpack(&value)?;
        Ok(Some((self.inode(Ino(ino))?, position)))
    }

    /// Gives `inode` a name that nothing has.
    fn enter(&mut self, folder: Ino, name: &[u8], inode: &Inode) -> Result<()> {
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            return Err(Errno::INVAL.into());
        }
        let mut folder = self.inode(folder)?;
        if !folder.is_folder() {
            return Err(Errno::NOTDIR.into());
        } else if folder.links == 0 {
            return Err(Errno::NOENT.into());
        }
        let (at, position) = (folder.ino, folder.next_position);
        self.table.put(Key::named(at, Topic::Name, name), pack(&[inode.ino.0, position]));
        let value = [&pack(&[inode.ino.0]), &inode.kind().as_raw_mode().to_be_bytes()[..], name];
        self.table.put(Key::at(at, Topic::Position, position), value.concat());
        (folder.next_position, folder.size) = (position + 1, folder.size + 1);
        folder.links = folder.links.checked_add(inode.is_folder().into()).ok_or(Errno::MLINK)?;
        folder.mark_modified();
        self.save(&folder);
        Ok(())
    }

    fn strike(&mut self, folder: Ino, name: &[u8], (inode, position): &(Inode, u64)) -> Result<()> {
        self.table.remove(Key::named(folder, Topic::Name, name))?;
        self.table.remove(Key::at(folder, Topic::Position, *position))?;
        let edit = |folder: &mut Inode| {
            folder.size = folder.size.saturating_sub(1);
            folder.links = folder.links.saturating_sub(inode.is_folder().into());
            folder.mark_modified();
        };
        self.edit(folder, edit).map(drop)
    }

    /// Counts one name less for an inode that is, or is not, to be a folder.
    fn unname(&mut self, inode: &Inode, as_folder: bool) -> Result<Inode> {
        match (inode.is_folder(), as_folder) {
            (true, false) => return Err(Errno::ISDIR.into()),
            (false, true) => return Err(Errno::NOTDIR.into()),
            (true, true) if inode.size > 0 => return Err(Errno::NOTEMPTY.into()),
            _ => {}
        }
        let inode = self.edit(inode.ino, |inode| {
            inode.links = if as_folder { 0 } else { inode.links.saturating_sub(1) };
            inode.changed = Time::now();
        })?;
        if inode.links == 0 {
            self.table.put(Key::at(Ino::NONE, Topic::Orphan, inode.ino.0), Vec::new());
        }
        Ok(inode)
    }

    /// Enters an inode that was struck elsewhere.
    fn rehome(&mut self, folder: Ino, name: &[u8], inode: &Inode) -> Result<()> {
        let (mut above, mut steps) = (folder, 0);
        while inode.is_folder() && above != Ino::ROOT {
            if above == inode.ino {
                return Err(Errno::INVAL.into());
            } else if steps > self.totals.inodes {
                return Err(Fault::nonsense("tree of folders"));
            }
            (above, steps) = (self.inode(above)?.parent, steps + 1);
        }
        self.enter(folder, name, inode)?;
        self.edit(inode.ino, |inode| (inode.parent, inode.changed) = (folder, Time::now()))
            .map(drop)
    }

    fn require_vacancy(&self, folder: Ino, name: &[u8]) -> Result<()> {
        match self.find(folder, name)? {
            Some(_) => Err(Errno::EXIST.into()),
            None => self.require_room(0),
        }
    }
}

impl Filesystem {
    pub fn lookup(&self, folder: Ino, name: &[u8]) -> Result<Option<Inode>> {
        self.look(|store| Ok(store.find(folder, name)?.map(|(inode, _)| inode)))
    }

    /// Up to `limit` entries of a folder, from a position on.
    pub fn entries(&self, folder: Ino, from: u64, limit: usize) -> Result<Vec<Entry>> {
        let keys = Key::span(folder, Topic::Position, from..u64::MAX);
        self.look(|store| store.table.list(keys, Order::Rising, limit, decode_entry))
    }

    pub fn make(&self, folder: Ino, name: &[u8], new: NewFile<'_>) -> Result<Inode> {
        if new.target.len() > MAX_TARGET_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        self.change(|store| {
            store.require_vacancy(folder, name)?;
            store.totals.last_ino += 1;
            store.totals.inodes += 1;
            let above = store.inode(folder)?;
            let mut inode = Inode::new(Ino(store.totals.last_ino), new.mode, new.owner, folder);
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
                    store.table.put(Key::of(inode.ino, Topic::Target), new.target.to_vec());
                }
                FileType::Unknown => return Err(Errno::INVAL.into()),
                _ => {}
            }
            store.enter(folder, name, &inode)?;
            store.save(&inode);
            Ok(inode)
        })
    }

    pub fn target(&self, link: Ino) -> Result<Vec<u8>> {
        self.look(|store| {
            Ok(store.table.get(&Key::of(link, Topic::Target))?.ok_or(Errno::INVAL)?)
        })
    }

    pub fn link(&self, ino: Ino, folder: Ino, name: &[u8]) -> Result<Inode> {
        self.change(|store| {
            store.require_vacancy(folder, name)?;
            let inode = store.inode(ino)?;
            match inode.links {
                _ if inode.is_folder() => return Err(Errno::PERM.into()),
                0 => return Err(Errno::NOENT.into()),
                MAX_LINKS.. => return Err(Errno::MLINK.into()),
                _ => store.enter(folder, name, &inode)?,
            }
            store.edit(ino, |inode| (inode.links, inode.changed) = (inode.links + 1, Time::now()))
        })
    }

    /// `rmdir` if `as_folder`, else `unlink`.
    pub fn remove(&self, folder: Ino, name: &[u8], as_folder: bool) -> Result<()> {
        let left = self.change(|store| {
            let found = store.find(folder, name)?.ok_or(Errno::NOENT)?;
            store.strike(folder, name, &found)?;
            store.unname(&found.0, as_folder)
        })?;
        self.note_unnamed(&left);
        Ok(())
    }

    pub fn rename(&self, from: (Ino, &[u8]), to: (Ino, &[u8]), renaming: Renaming) -> Result<()> {
        let replaced = self.change(|store| {
            let source = store.find(from.0, from.1)?.ok_or(Errno::NOENT)?;
            let target = store.find(to.0, to.1)?;
            match (&target, renaming) {
                (None, Renaming::Exchange) => return Err(Errno::NOENT.into()),
                (Some(_), Renaming::Refuse) => return Err(Errno::EXIST.into()),
                (Some(target), _) if target.0.ino == source.0.ino => return Ok(None),
                (Some(target), _) => store.strike(to.0, to.1, target)?,
                (None, _) if to.1.len() > from.1.len() => store.require_room(0)?,
                (None, _) => {}
            }
            store.strike(from.0, from.1, &source)?;
            store.rehome(to.0, to.1, &source.0)?;
            match target {
                Some((target, _)) if renaming == Renaming::Exchange => {
                    store.rehome(from.0, from.1, &target).map(|()| None)
                }
                // `target` is as it was before the source left it, so it cannot be above that.
                Some((target, _)) => store.unname(&target, source.0.is_folder()).map(Some),
                None => Ok(None),
            }
        })?;
        replaced.inspect(|inode| self.note_unnamed(inode));
        Ok(())
    }
}
