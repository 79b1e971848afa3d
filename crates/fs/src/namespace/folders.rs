//! The entries of folders.
//!
//! An entry is stored by name and by position. A new entry gets the highest position, and listings
//! run downwards, so each one ends, and misses nothing that stays.

use rustix::fs::IFlags;
use rustix::io::Errno;

use super::Namespace;
use crate::format::{
    Ino, Inode, MAX_NAME_BYTES, PROTECTIONS, RecordKey, Timestamp, Topic, pack, unpack,
};
use crate::{FsError, Result};

impl Namespace {
    /// The inode that has a name, and the entry's position.
    pub fn find(&self, folder: Ino, name: &[u8]) -> Result<Option<(Inode, u64)>> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        let Some(value) = self.table.get(&RecordKey::named(folder, Topic::Name, name))? else {
            return Ok(None);
        };
        let [ino, position] = unpack(&value)?;
        Ok(Some((self.inode(Ino(ino))?, position)))
    }

    /// Gives `inode` a name that nothing has, at a position that was just vacated or else a new one.
    pub fn add_entry(
        &mut self,
        (folder, name): (Ino, &[u8]),
        inode: &Inode,
        position: Option<u64>,
    ) -> Result<()> {
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            return Err(Errno::INVAL.into());
        }
        let mut folder = self.inode(folder)?;
        if !folder.is_folder() {
            return Err(Errno::NOTDIR.into());
        } else if folder.links == 0 {
            return Err(Errno::NOENT.into());
        }
        folder.forbid(IFlags::IMMUTABLE)?;
        let (at, position) = (folder.ino, position.unwrap_or(folder.next_position));
        self.table.put(RecordKey::named(at, Topic::Name, name), pack(&[inode.ino.0, position]));
        let value = [&pack(&[inode.ino.0]), &inode.kind().as_raw_mode().to_be_bytes()[..], name];
        self.table.put(RecordKey::at(at, Topic::Position, position), value.concat());
        folder.next_position = folder.next_position.max(position + 1);
        folder.size += 1;
        folder.links = folder.links.checked_add(inode.is_folder().into()).ok_or(Errno::MLINK)?;
        folder.mark_modified();
        self.save(&folder);
        Ok(())
    }

    pub fn remove_entry(
        &mut self,
        (folder, name): (Ino, &[u8]),
        (inode, position): &(Inode, u64),
    ) -> Result<()> {
        self.table.remove(RecordKey::named(folder, Topic::Name, name))?;
        self.table.remove(RecordKey::at(folder, Topic::Position, *position))?;
        let edit = |folder: &mut Inode| {
            folder.size = folder.size.saturating_sub(1);
            folder.links = folder.links.saturating_sub(inode.is_folder().into());
            folder.mark_modified();
        };
        self.edit(folder, edit)?.forbid(PROTECTIONS).and(inode.forbid(PROTECTIONS))
    }

    /// Counts one name less for an inode that is, or is not, to be a folder.
    pub fn drop_link(&mut self, inode: &Inode, as_folder: bool) -> Result<Inode> {
        match (inode.is_folder(), as_folder) {
            (true, false) => return Err(Errno::ISDIR.into()),
            (false, true) => return Err(Errno::NOTDIR.into()),
            (true, true) if inode.size > 0 => return Err(Errno::NOTEMPTY.into()),
            _ => {}
        }
        let inode = self.edit(inode.ino, |inode| {
            inode.links = if as_folder { 0 } else { inode.links.saturating_sub(1) };
            inode.changed = Timestamp::now();
        })?;
        if inode.links == 0 {
            self.table.put(RecordKey::listing(Topic::Orphan, inode.ino), Vec::new());
        }
        Ok(inode)
    }

    /// Enters an inode whose entry elsewhere was removed.
    pub fn move_entry(
        &mut self,
        (folder, name): (Ino, &[u8]),
        inode: &Inode,
        position: Option<u64>,
    ) -> Result<()> {
        let (mut above, mut steps) = (folder, 0);
        while inode.is_folder() && above != Ino::ROOT {
            if above == inode.ino {
                return Err(Errno::INVAL.into());
            } else if steps > self.totals.inodes {
                return Err(FsError::nonsense("tree of folders"));
            }
            (above, steps) = (self.inode(above)?.parent, steps + 1);
        }
        self.add_entry((folder, name), inode, position)?;
        self.edit(inode.ino, |inode| (inode.parent, inode.changed) = (folder, Timestamp::now()))?;
        Ok(())
    }

    pub fn require_vacancy(&self, folder: Ino, name: &[u8]) -> Result<()> {
        match self.find(folder, name)? {
            Some(_) => Err(Errno::EXIST.into()),
            None => self.require_room(0),
        }
    }
}
