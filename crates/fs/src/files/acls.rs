//! Keeping access control lists and modes in step.

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use super::Filesystem;
use crate::Result;
use crate::format::{
    ACCESS_ACL, Acl, DEFAULT_ACL, Feature, Ino, Inode, PROTECTIONS, RecordKey, Timestamp, Topic,
};
use crate::namespace::Namespace;

fn load(store: &Namespace, ino: Ino, name: &[u8]) -> Result<Option<Acl>> {
    let value = store.table.get(&RecordKey::named(ino, Topic::Attribute, name))?;
    value.as_deref().map(Acl::decode).transpose()
}

fn save(store: &mut Namespace, ino: Ino, name: &[u8], acl: Option<&Acl>) -> Result<()> {
    let key = RecordKey::named(ino, Topic::Attribute, name);
    let Some(acl) = acl.filter(|acl| name == DEFAULT_ACL || !acl.is_plain()) else {
        return store.table.remove(key);
    };
    store.require(Feature::AccessControlLists);
    store.table.put(key, acl.encode());
    Ok(())
}

/// Gives a new inode its folder's default list, or if there is none applies `umask`.
pub(super) fn inherit(store: &mut Namespace, inode: &mut Inode, umask: u32) -> Result<()> {
    if inode.kind() == FileType::Symlink {
        return Ok(());
    }
    let Some(default) = load(store, inode.parent, DEFAULT_ACL)? else {
        inode.mode &= !(umask & 0o777);
        return Ok(());
    };
    inode.mode &= default.permissions() | !0o777;
    save(store, inode.ino, ACCESS_ACL, Some(&default.with_permissions(inode.mode)))?;
    if inode.is_folder() { save(store, inode.ino, DEFAULT_ACL, Some(&default)) } else { Ok(()) }
}

/// Brings an inode's list in line with its new mode.
pub(super) fn follow_mode(store: &mut Namespace, inode: &Inode) -> Result<()> {
    let Some(acl) = load(store, inode.ino, ACCESS_ACL)? else { return Ok(()) };
    save(store, inode.ino, ACCESS_ACL, Some(&acl.with_permissions(inode.mode)))
}

impl Filesystem {
    /// Sets or removes the list that `name` stands for. An access list sets the mode too, which
    /// loses its set-group-id bit unless `keeps_set_gid`.
    pub fn set_acl(
        &self,
        ino: Ino,
        name: &[u8],
        value: Option<&[u8]>,
        keeps_set_gid: bool,
    ) -> Result<()> {
        let acl = value.map(Acl::decode).transpose()?;
        self.change(|store| {
            let mut inode = store.inode(ino)?;
            inode.forbid(PROTECTIONS)?;
            match &acl {
                Some(acl) if name == ACCESS_ACL => {
                    let dropped = if keeps_set_gid { 0 } else { Mode::SGID.bits() };
                    inode.mode = inode.mode & !(0o777 | dropped) | acl.permissions();
                }
                Some(_) if !inode.is_folder() => return Err(Errno::ACCESS.into()),
                _ => {}
            }
            if acl.as_ref().is_some_and(|acl| name == DEFAULT_ACL || !acl.is_plain()) {
                store.require_room(4)?;
            }
            inode.changed = Timestamp::now();
            store.save(&inode);
            save(store, ino, name, acl.as_ref())
        })
    }
}
