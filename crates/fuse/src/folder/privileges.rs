//! Taking set-id bits and capabilities from a file that changes, by the rules of ext4.
//!
//! The mount has told the kernel that it does this itself, which saves a request on every write.

use flexcrypt_fs::{CAPABILITIES, Ino, Inode, InodeChanges, Result, XattrPresence};
use fuser::Request;
use rustix::fs::{FileType, Mode};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::MountedFolder;
use super::caller::Caller;

const SET_ID: u32 = Mode::SUID.union(Mode::SGID).bits();

impl MountedFolder {
    /// The bits that a file loses to a change of its data or its owner.
    fn set_id_bits(&self, inode: &Inode, request: &Request) -> u32 {
        let may_keep_group = || {
            inode.mode & Mode::XGRP.bits() == 0
                && Caller::of(request).may_set_gid(self.shown_owner(inode).1)
        };
        match inode.mode & SET_ID {
            _ if inode.kind() == FileType::Directory => 0,
            bits if bits & Mode::SGID.bits() != 0 && may_keep_group() => bits & Mode::SUID.bits(),
            bits => bits,
        }
    }

    /// Call this before a caller that may not keep set-id bits changes a file's data.
    pub(super) fn drop_set_id(&self, ino: Ino, request: &Request) -> Result<()> {
        let dropped_bits = self.set_id_bits(&self.filesystem.inode(ino)?, request);
        if dropped_bits != 0 {
            let changes = InodeChanges { dropped_bits, is_incidental: true, ..Default::default() };
            self.filesystem.set(ino, changes)?;
            // The kernel would go on running the file by the mode that it remembers.
            self.expire_attributes(ino);
        }
        Ok(())
    }

    /// The same where the kernel does not say whether the caller may keep them.
    pub(super) fn drop_set_id_unless_capable(&self, ino: Ino, request: &Request) -> Result<()> {
        let has_bits = self.filesystem.inode(ino)?.mode & SET_ID != 0;
        match has_bits && !Caller::of(request).has(CapabilitySet::FSETID) {
            true => self.drop_set_id(ino, request),
            false => Ok(()),
        }
    }

    /// For the writes that bypass the kernel's cache, and so its own care for this.
    pub(super) fn drop_capabilities(&self, ino: Ino) -> Result<()> {
        match self.filesystem.attribute(ino, CAPABILITIES)? {
            Some(_) => {
                self.filesystem.set_attribute(ino, CAPABILITIES, None, XattrPresence::Either)
            }
            None => Ok(()),
        }
    }

    /// `setattr`. `drops_set_id` is the kernel's word for a `chown`, or an unprivileged truncation.
    pub(super) fn set(
        &self,
        ino: Ino,
        mut changes: InodeChanges,
        drops_set_id: bool,
        request: &Request,
    ) -> Result<Inode> {
        let is_empty = changes == InodeChanges::default();
        if drops_set_id || is_empty {
            let inode = self.filesystem.inode(ino)?;
            changes.dropped_bits = self.set_id_bits(&inode, request);
            // An empty request is a `chown` that names nobody, which any user can make, or else it
            // comes ahead of a change of data, whose own request then drops the bits.
            if is_empty && changes.dropped_bits != 0 {
                let caller = Caller::of(request);
                let is_owner = caller.is(self.shown_owner(&inode).0);
                let is_sure = is_owner && !caller.has(CapabilitySet::FSETID);
                if !is_sure && self.handles.is_open_for_writing(ino) {
                    return Ok(inode);
                } else if !is_owner && !caller.has(CapabilitySet::FOWNER) {
                    return Err(Errno::PERM.into());
                }
            }
            changes.is_incidental |= is_empty;
        }
        // An id that the mount lays over every file cannot change.
        for (asked, shown) in
            [(&mut changes.uid, self.options.uid), (&mut changes.gid, self.options.gid)]
        {
            if shown.is_some() && asked.take().is_some_and(|asked| Some(asked) != shown) {
                return Err(Errno::PERM.into());
            }
        }
        self.filesystem.set(ino, changes)
    }
}
