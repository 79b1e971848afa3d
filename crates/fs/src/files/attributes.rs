//! Modes, owners, times, flags and extended attributes.

use rustix::fs::IFlags;
use rustix::io::Errno;

use super::{Filesystem, acls};
use crate::Result;
use crate::format::{
    BLOCK_BYTES, CAPABILITIES, Feature, Ino, Inode, KNOWN_FLAGS, MAX_NAME_BYTES, PROTECTIONS,
    RecordKey, Timestamp, Topic, split_key,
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
    /// Bits that the mode loses, unless `permissions` are given.
    pub dropped_bits: u32,
    /// Nothing is asked for but the present time, or the loss of bits. An append-only file allows it.
    pub is_incidental: bool,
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
    /// Both, which nothing can be.
    Neither,
}

impl XattrPresence {
    /// Fails unless the attribute is as demanded.
    pub fn check(self, is_present: bool) -> Result<()> {
        match (self, is_present) {
            (Self::Absent | Self::Neither, true) => Err(Errno::EXIST.into()),
            (Self::Present | Self::Neither, false) => Err(Errno::NODATA.into()),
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
        let edit = |store: &mut Namespace, inode: &mut Inode| {
            inode.forbid(if changes.is_incidental { IFlags::IMMUTABLE } else { PROTECTIONS })?;
            let permissions = changes.permissions.unwrap_or(inode.mode & !changes.dropped_bits);
            inode.mode = inode.mode & !0o7777 | permissions & 0o7777;
            inode.uid = changes.uid.unwrap_or(inode.uid);
            inode.gid = changes.gid.unwrap_or(inode.gid);
            inode.accessed = changes.accessed.unwrap_or(inode.accessed);
            inode.modified = changes.modified.unwrap_or(inode.modified);
            inode.changed = Timestamp::now();
            changes.permissions.map_or(Ok(()), |_| acls::follow_mode(store, inode))
        };
        match changes.size {
            Some(size) => self.truncate(ino, size, edit),
            None => self.change(|store| {
                let mut inode = store.inode(ino)?;
                edit(store, &mut inode)?;
                store.save(&inode);
                Ok(inode)
            }),
        }
    }

    /// `chattr`.
    pub fn set_flags(&self, ino: Ino, flags: IFlags) -> Result<()> {
        if !KNOWN_FLAGS.contains(flags) {
            return Err(Errno::OPNOTSUPP.into());
        }
        // So that no write that has been let through is still under way.
        let _alone = self.lock_file(ino)?;
        self.change(|store| {
            let mut inode = store.inode(ino)?;
            if inode.flags != flags {
                // An immutable file allows only the change that makes it mutable.
                inode.forbid(flags & IFlags::IMMUTABLE)?;
                store.require(Feature::InodeFlags);
            }
            (inode.flags, inode.changed) = (flags, Timestamp::now());
            store.save(&inode);
            Ok(())
        })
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
        let outcome = self.change(|store| {
            presence.check(store.table.get(&key)?.is_some())?;
            // Appending to a file takes its capabilities away.
            let is_incidental = name == CAPABILITIES && value.is_none();
            (store.edit(ino, |inode| inode.changed = Timestamp::now())?)
                .forbid(if is_incidental { IFlags::IMMUTABLE } else { PROTECTIONS })?;
            let Some(value) = value else { return store.table.remove(key.clone()) };
            store.require_room(4 * value.len() as u64 / BLOCK_BYTES)?;
            store.table.put(key.clone(), value.to_vec());
            // The list must stay short enough to be read, with room for the cipher and both ACLs.
            let listed: usize =
                attribute_names(store, ino)?.iter().map(|name| name.len() + 1).sum();
            if listed > MAX_ATTRIBUTE_BYTES - 256 { Err(Errno::TOOBIG.into()) } else { Ok(()) }
        });
        // Programs expect this number, but `change` would answer it by growing the volume.
        outcome.map_err(|error| match error.errno() {
            Errno::TOOBIG => Errno::NOSPC.into(),
            _ => error,
        })
    }
}
