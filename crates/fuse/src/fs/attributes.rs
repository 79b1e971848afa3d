//! Modes, owners, times and extended attributes.

use rustix::io::Errno;

use super::Filesystem;
use super::fault::Result;
use super::inode::{Inode, Time};
use super::names::MAX_NAME_BYTES;
use super::record::{BLOCK_BYTES, Ino, Key, Topic, split_key};
use super::store::{Order, Store};

/// The kernel's limit on one value, and on the list of a file's names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// What `setattr` changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub permissions: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<Time>,
    pub modified: Option<Time>,
    /// The file stops running as its owner or its group.
    pub drops_set_id: bool,
}

/// Whether an attribute must be there already when it is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Either,
    Absent,
    Present,
}

impl Presence {
    pub fn check(self, is_present: bool) -> Result<()> {
        match (self, is_present) {
            (Self::Absent, true) => Err(Errno::EXIST.into()),
            (Self::Present, false) => Err(Errno::NODATA.into()),
            _ => Ok(()),
        }
    }
}

impl Store {
    fn attribute_names(&self, ino: Ino) -> Result<Vec<Vec<u8>>> {
        let name = |key: &[u8], _: &[u8]| Ok(split_key(key)?.2.to_vec());
        self.table.list(Key::all(ino, Topic::Attribute), Order::Rising, MAX_ATTRIBUTE_BYTES, name)
    }
}

impl Filesystem {
    pub fn set(&self, ino: Ino, changes: Changes) -> Result<Inode> {
        let edit = |inode: &mut Inode| {
            let dropped = if changes.drops_set_id { inode.set_id_bits() } else { 0 };
            let permissions = changes.permissions.unwrap_or(inode.mode & !dropped);
            inode.mode = inode.mode & !0o7777 | permissions & 0o7777;
            inode.uid = changes.uid.unwrap_or(inode.uid);
            inode.gid = changes.gid.unwrap_or(inode.gid);
            inode.accessed = changes.accessed.unwrap_or(inode.accessed);
            inode.modified = changes.modified.unwrap_or(inode.modified);
            inode.changed = Time::now();
        };
        match changes.size {
            Some(size) => self.truncate(ino, size, edit),
            None => self.change(|store| store.edit(ino, edit)),
        }
    }

    pub fn attribute(&self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.look(|store| store.table.get(&Key::named(ino, Topic::Attribute, name)))
    }

    pub fn attribute_names(&self, ino: Ino) -> Result<Vec<Vec<u8>>> {
        self.look(|store| store.attribute_names(ino))
    }

    /// Sets an attribute, or with `None` removes it.
    pub fn set_attribute(
        &self,
        ino: Ino,
        name: &[u8],
        value: Option<&[u8]>,
        presence: Presence,
    ) -> Result<()> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(Errno::RANGE.into());
        } else if value.is_some_and(|value| value.len() > MAX_ATTRIBUTE_BYTES) {
            return Err(Errno::TOOBIG.into());
        }
        let key = Key::named(ino, Topic::Attribute, name);
        self.change(|store| {
            presence.check(store.table.get(&key)?.is_some())?;
            store.edit(ino, |inode| inode.changed = Time::now())?;
            let Some(value) = value else { return store.table.remove(key.clone()) };
            store.require_room(4 * value.len() as u64 / BLOCK_BYTES)?;
            store.table.put(key.clone(), value.to_vec());
            // The list must stay short enough to be read, with room for the cipher's name.
            let listed: usize = store.attribute_names(ino)?.iter().map(|name| name.len() + 1).sum();
            if listed > MAX_ATTRIBUTE_BYTES - 256 { Err(Errno::NOSPC.into()) } else { Ok(()) }
        })
    }
}
