//! Modes, owners, times and extended attributes.

use rustix::io::Errno;

use super::Filesystem;
use crate::Result;
use crate::format::{
    BLOCK_BYTES, Ino, Inode, MAX_NAME_BYTES, RecordKey, Timestamp, Topic, split_key,
};
use crate::namespace::{Namespace, ScanOrder};

/// The kernel's limit on one value, and on the list of a file's names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// What `setattr` changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the other fields are the new values")]
pub struct InodeChanges {
    pub permissions: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<Timestamp>,
    pub modified: Option<Timestamp>,
    /// The file stops running as its owner or its group.
    pub drops_set_id: bool,
}

/// Whether an attribute must be there already when it is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XattrPresence {
    /// It may be.
    Either,
    /// `XATTR_CREATE`.
    Absent,
    /// `XATTR_REPLACE`.
    Present,
}

impl XattrPresence {
    /// Fails unless the attribute is as demanded.
    pub fn check(self, is_present: bool) -> Result<()> {
        match (self, is_present) {
            (Self::Absent, true) => Err(Errno::EXIST.into()),
            (Self::Present, false) => Err(Errno::NODATA.into()),
            _ => Ok(()),
        }
    }
}

fn attribute_names(store: &Namespace, ino: Ino) -> Result<Vec<Vec<u8>>> {
    let name = |key: &[u8], _: &[u8]| Ok(split_key(key)?.2.to_vec());
    store.table.list(
        RecordKey::all(ino, Topic::Attribute),
        ScanOrder::Rising,
        MAX_ATTRIBUTE_BYTES,
        name,
    )
}

impl Filesystem {
    /// `chmod`, `chown`, `truncate` and `utimensat`, as one change.
    pub fn set(&self, ino: Ino, changes: InodeChanges) -> Result<Inode> {
        let edit = |inode: &mut Inode| {
            let dropped = if changes.drops_set_id { inode.set_id_bits() } else { 0 };
            let permissions = changes.permissions.unwrap_or(inode.mode & !dropped);
            inode.mode = inode.mode & !0o7777 | permissions & 0o7777;
            inode.uid = changes.uid.unwrap_or(inode.uid);
            inode.gid = changes.gid.unwrap_or(inode.gid);
            inode.accessed = changes.accessed.unwrap_or(inode.accessed);
            inode.modified = changes.modified.unwrap_or(inode.modified);
            inode.changed = Timestamp::now();
        };
        match changes.size {
            Some(size) => self.truncate(ino, size, edit),
            None => self.change(|store| store.edit(ino, edit)),
        }
    }

    /// `getxattr`.
    pub fn attribute(&self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.look(|store| store.table.get(&RecordKey::named(ino, Topic::Attribute, name)))
    }

    /// `listxattr`.
    pub fn attribute_names(&self, ino: Ino) -> Result<Vec<Vec<u8>>> {
        self.look(|store| attribute_names(store, ino))
    }

    /// Sets an attribute, or with `None` removes it.
    pub fn set_attribute(
        &self,
        ino: Ino,
        name: &[u8],
        value: Option<&[u8]>,
        presence: XattrPresence,
    ) -> Result<()> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(Errno::RANGE.into());
        } else if value.is_some_and(|value| value.len() > MAX_ATTRIBUTE_BYTES) {
            return Err(Errno::TOOBIG.into());
        }
        let key = RecordKey::named(ino, Topic::Attribute, name);
        self.change(|store| {
            presence.check(store.table.get(&key)?.is_some())?;
            store.edit(ino, |inode| inode.changed = Timestamp::now())?;
            let Some(value) = value else { return store.table.remove(key.clone()) };
            store.require_room(4 * value.len() as u64 / BLOCK_BYTES)?;
            store.table.put(key.clone(), value.to_vec());
            // The list must stay short enough to be read, with room for the cipher's name.
            let listed: usize =
                attribute_names(store, ino)?.iter().map(|name| name.len() + 1).sum();
            if listed > MAX_ATTRIBUTE_BYTES - 256 { Err(Errno::NOSPC.into()) } else { Ok(()) }
        })
    }
}
