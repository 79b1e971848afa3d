//! Changing a file's size and its blocks other than by a write: truncate and fallocate.

use std::ops::Range;

use rustix::fs::{FallocateFlags, IFlags};
use rustix::io::Errno;

use super::Filesystem;
use super::data::{blocks_of, file_range};
use crate::Result;
use crate::format::{BLOCK_BYTES, Ino, Inode, PROTECTIONS, holes, length};
use crate::namespace::Namespace;

/// A change of an inode, which the caller saves, and of records that go with it.
pub(super) trait InodeEdit: Fn(&mut Namespace, &mut Inode) -> Result<()> {}

impl<F: Fn(&mut Namespace, &mut Inode) -> Result<()>> InodeEdit for F {}

impl Filesystem {
    /// Sets a file's size, and makes the same change as `edit` with it.
    pub(super) fn truncate(&self, ino: Ino, size: u64, edit: impl InodeEdit) -> Result<Inode> {
        file_range(0, size)?;
        let _alone = self.lock_file(ino)?;
        let inode = self.regular_file(ino)?;
        inode.forbid(PROTECTIONS)?;
        self.zero(&inode, inode.size..size)?;
        self.set_size(ino, size, edit)?;
        // A crash here leaves blocks past the end, as fallocate may.
        if size <= inode.size {
            self.unmap(ino, size.div_ceil(BLOCK_BYTES)..u64::MAX)?;
        }
        self.inode(ino)
    }

    /// Allocates, zeros or punches out bytes, as the system call does.
    pub fn fallocate(
        &self,
        ino: Ino,
        offset: u64,
        count: u64,
        flags: FallocateFlags,
    ) -> Result<()> {
        let bytes = file_range(offset, count)?;
        let _alone = self.lock_file(ino)?;
        let inode = self.regular_file(ino)?;
        let keeps_size = flags.contains(FallocateFlags::KEEP_SIZE);
        let size = if keeps_size { inode.size } else { inode.size.max(bytes.end) };
        let mode = flags - FallocateFlags::KEEP_SIZE;
        inode.forbid(if mode.is_empty() { IFlags::IMMUTABLE } else { PROTECTIONS })?;
        match mode {
            FallocateFlags::PUNCH_HOLE if keeps_size => {
                let whole = bytes.start.div_ceil(BLOCK_BYTES)..bytes.end / BLOCK_BYTES;
                self.unmap(ino, whole)?;
                self.zero(&inode, bytes)?;
            }
            mode if mode.is_empty() || mode == FallocateFlags::ZERO_RANGE => {
                // A request that can never be met should not fill the volume first.
                let lacking = length(&blocks_of(&bytes)).saturating_sub(inode.blocks);
                if lacking > self.usage()?.available_blocks && self.growth.is_some() {
                    return Err(Errno::NOSPC.into());
                } else if lacking > 0 {
                    self.change(|store| store.require_room(lacking))?;
                }
                self.zero(&inode, inode.size..size)?;
                self.each_extent(ino, blocks_of(&bytes), |extent| {
                    let (part, at) = extent.locate(&bytes);
                    match mode.is_empty() {
                        true => Ok(self.volume.allocate(at, length(&part))?),
                        false => self.put_zeros(&inode, &extent, part),
                    }
                })?;
                self.fill_holes(&inode, blocks_of(&bytes))?;
            }
            _ => return Err(Errno::OPNOTSUPP.into()),
        }
        self.set_size(ino, size, |_: &mut _, _: &mut _| Ok(()))
    }

    fn set_size(&self, ino: Ino, size: u64, edit: impl InodeEdit) -> Result<()> {
        self.change(|store| {
            let mut inode = store.inode(ino)?;
            inode.size = size;
            inode.mark_modified();
            edit(store, &mut inode).map(|()| store.save(&inode))
        })
    }

    /// Gives holes blocks of written zeros, which have their space on the host too.
    fn fill_holes(&self, inode: &Inode, mut blocks: Range<u64>) -> Result<()> {
        let ino = inode.ino;
        while !blocks.is_empty() {
            let (reached, loose) = self.change(|store| {
                let mut owned = store.extents(ino, &blocks, 1)?;
                owned.truncate(1);
                let reach = blocks.start..owned.first().map_or(blocks.end, |it| it.blocks.end);
                let Some(hole) = holes(&reach, &owned).pop() else { return Ok((reach.end, None)) };
                let extent = store.loosen(&hole, store.hint(ino, hole.start)?)?;
                Ok((extent.blocks.end, Some(extent)))
            })?;
            blocks.start = reached;
            let Some(extent) = loose else { continue };
            let count = length(&extent.blocks);
            let attach = || {
                let Range { start, end } = extent.blocks;
                self.put_zeros(inode, &extent, start * BLOCK_BYTES..end * BLOCK_BYTES)?;
                self.change(|store| {
                    store.attach(ino, &extent)?;
                    store.edit(ino, |inode| inode.blocks += count)
                })
            };
            self.or_abandon(std::slice::from_ref(&extent), attach())?;
        }
        Ok(())
    }
}
