//! Reading and writing files.
//!
//! What a file's blocks hold past its end is unspecified: a crash may have left the data of an
//! append there. So whatever moves the end forwards first zeros what it passes.

use std::cell::RefCell;
use std::ops::Range;

use rustix::fs::{FileType, IFlags};
use rustix::io::Errno;

use super::Filesystem;
use crate::Result;
use crate::format::{
    BLOCK_BYTES, FileExtent, Ino, Inode, MAX_FILE_BYTES, PROTECTIONS, Timestamp, holes, length,
};

/// The most that is written in one step.
pub(super) const STEP_BYTES: usize = 1 << 20;

thread_local! {
    /// The volume seals in place. A buffer this large would come fresh from the kernel each time.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The blocks that some bytes touch.
pub(super) fn blocks_of(bytes: &Range<u64>) -> Range<u64> {
    let first = bytes.start / BLOCK_BYTES;
    first..if bytes.is_empty() { first } else { bytes.end.div_ceil(BLOCK_BYTES) }
}

/// Calls `write` with each offset and the zeros for it, until `bytes` are covered.
pub fn zero_steps(
    mut bytes: Range<u64>,
    mut write: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let zeros = vec![0; length(&bytes).min(STEP_BYTES as u64) as usize];
    while !bytes.is_empty() {
        // Steps meet between blocks, so that no block is written in two halves.
        let end = bytes.end.min(bytes.start / BLOCK_BYTES * BLOCK_BYTES + STEP_BYTES as u64);
        write(bytes.start, &zeros[..(end - bytes.start) as usize])?;
        bytes.start = end;
    }
    Ok(())
}

/// `length` bytes from `offset` on, if a file can have them.
pub(super) fn file_range(offset: u64, length: u64) -> Result<Range<u64>> {
    let end = offset.checked_add(length).filter(|&end| end <= MAX_FILE_BYTES);
    Ok(offset..end.ok_or(Errno::FBIG)?)
}

impl Filesystem {
    pub(super) fn regular_file(&self, ino: Ino) -> Result<Inode> {
        let inode = self.inode(ino)?;
        match inode.kind() {
            FileType::RegularFile => Ok(inode),
            FileType::Directory => Err(Errno::ISDIR.into()),
            _ => Err(Errno::INVAL.into()),
        }
    }

    /// Gives how much of `buffer` was filled, which is less than all only at the end of the file.
    pub fn read(&self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let _steady = self.file_locks.of(ino).read_arc();
        self.held_blocks.settle(ino)?;
        let count = self.regular_file(ino)?.size.saturating_sub(offset).min(buffer.len() as u64);
        let (bytes, mut filled) = (offset..offset + count, 0);
        self.each_extent(ino, blocks_of(&bytes), |extent| {
            let (part, at) = extent.locate(&bytes);
            let part = (part.start - offset) as usize..(part.end - offset) as usize;
            buffer[filled.min(part.start)..part.start].fill(0);
            filled = part.end;
            Ok(self.volume.read_at(at, &mut buffer[part])?)
        })?;
        buffer[filled..count as usize].fill(0);
        Ok(count as usize)
    }

    /// Notes a read of a file of any type, by the rule of `relatime`. No read fails for that.
    pub fn note_read(&self, ino: Ino) {
        if self.inode(ino).is_ok_and(|inode| inode.is_access_time_stale()) {
            let _ = self.restamp(ino, |inode| inode.accessed = Timestamp::now());
        }
    }

    /// Gives how much was written. After a failure that is less than all, if it is anything.
    pub fn write(&self, ino: Ino, offset: u64, data: &[u8]) -> Result<usize> {
        file_range(offset, data.len() as u64)?;
        let _alone = self.file_locks.of(ino).write_arc();
        for (done, step) in (0..).step_by(STEP_BYTES).zip(data.chunks(STEP_BYTES)) {
            let write = || self.write_step(ino, offset + done as u64, step);
            let outcome = write().or_else(|error| match error.errno() {
                // The host is full, and may get back what was deleted.
                Errno::NOSPC if self.make_room(&error)? => write(),
                _ => Err(error),
            });
            if let Err(error) = outcome {
                return if done == 0 { Err(error) } else { Ok(done) };
            }
        }
        Ok(data.len())
    }

    fn write_step(&self, ino: Ino, offset: u64, data: &[u8]) -> Result<()> {
        let (inode, bytes) = (self.regular_file(ino)?, offset..offset + data.len() as u64);
        inode.forbid(if offset < inode.size { PROTECTIONS } else { IFlags::IMMUTABLE })?;
        let blocks = blocks_of(&bytes);
        let is_small = length(&blocks) == 1 && length(&bytes) < BLOCK_BYTES && offset <= inode.size;
        if !is_small {
            self.held_blocks.settle(ino)?;
            self.zero(&inode, inode.size..offset)?;
        }
        if (is_small || bytes.end <= inode.size)
            && self.overwrite(&inode, offset, data, is_small)?
        {
            return match bytes.end <= inode.size {
                true => self.restamp(ino, Inode::mark_modified),
                false => {
                    self.change(|store| store.edit(ino, |it| it.extend_to(bytes.end))).map(drop)
                }
            };
        }
        let (owned, loose) = self.change(|store| {
            let (owned, mut loose) = (store.extents(ino, &blocks, usize::MAX)?, Vec::new());
            for mut hole in holes(&blocks, &owned) {
                let hint = store.hint(ino, hole.start)?;
                while !hole.is_empty() {
                    let extent = store.loosen(&hole, hint)?;
                    hole.start = extent.blocks.end;
                    loose.push(extent);
                }
            }
            Ok((owned, loose))
        })?;
        let write_all = || {
            // New blocks first: if they fail, the file is as it was.
            loose.iter().try_for_each(|extent| self.put(&inode, extent, offset, data, true))?;
            owned.iter().try_for_each(|extent| self.put(&inode, extent, offset, data, false))?;
            self.change(|store| {
                loose.iter().try_for_each(|extent| store.attach(ino, extent))?;
                store.edit(ino, |inode| {
                    inode.blocks += loose.iter().map(|it| length(&it.blocks)).sum::<u64>();
                    inode.extend_to(bytes.end);
                })
            })
        };
        self.or_abandon(&loose, write_all()).map(drop)
    }

    /// Writes data if the file has all the blocks for it, and gives whether it has.
    fn overwrite(&self, inode: &Inode, offset: u64, data: &[u8], is_small: bool) -> Result<bool> {
        let (ino, bytes) = (inode.ino, offset..offset + data.len() as u64);
        let blocks = blocks_of(&bytes);
        let owned = self.look(|store| store.extents(ino, &blocks, usize::MAX))?;
        if !holes(&blocks, &owned).is_empty() {
            return Ok(false);
        }
        let at = owned[0].locate(&bytes).1;
        if is_small && self.held_blocks.take(ino, at, data)? {
            return Ok(true);
        }
        self.held_blocks.settle(ino)?;
        owned.iter().try_for_each(|extent| self.put(inode, extent, offset, data, false))?;
        if is_small {
            self.held_blocks.note(ino, at / BLOCK_BYTES, inode.ciphers.at(blocks.start).0);
        }
        Ok(true)
    }

    /// Writes an extent's share of `data`, which goes at `offset` of the file, under the file's
    /// ciphers. In a `fresh` extent the rest of each block becomes zeros.
    pub(super) fn put(
        &self,
        inode: &Inode,
        extent: &FileExtent,
        offset: u64,
        data: &[u8],
        fresh: bool,
    ) -> Result<()> {
        let bytes = offset..offset + data.len() as u64;
        let mut blocks = extent.clip(&blocks_of(&bytes)).blocks;
        while !blocks.is_empty() {
            let (cipher, until) = inode.ciphers.at(blocks.start);
            let alike = extent.clip(&(blocks.start..blocks.end.min(until)));
            let (part, at) = alike.locate(&bytes);
            let head = if fresh { at % BLOCK_BYTES } else { 0 };
            SCRATCH.with_borrow_mut(|scratch| {
                scratch.clear();
                scratch.resize(head as usize, 0);
                scratch.extend(&data[(part.start - offset) as usize..(part.end - offset) as usize]);
                if fresh {
                    scratch.resize(scratch.len().next_multiple_of(BLOCK_BYTES as usize), 0);
                }
                match cipher {
                    Some(cipher) => self.volume.write_scratch_at_as(at - head, scratch, cipher),
                    None => self.volume.write_scratch_at(at - head, scratch),
                }
            })?;
            blocks.start = alike.blocks.end;
        }
        Ok(())
    }

    /// Makes bytes read as zeros, and keeps their blocks and what those have of the host's space.
    /// The caller holds the file's lock.
    pub(super) fn zero(&self, inode: &Inode, bytes: Range<u64>) -> Result<()> {
        if inode.blocks == 0 || bytes.is_empty() {
            return Ok(());
        }
        self.each_extent(inode.ino, blocks_of(&bytes), |extent| {
            let (mut part, mut at) = extent.locate(&bytes);
            while !part.is_empty() {
                for run in self.volume.extents(at, length(&part), 64)? {
                    let end = part.end.min(part.start + run.length_bytes);
                    if run.written {
                        self.put_zeros(inode, &extent, part.start..end)?;
                    }
                    (part.start, at) = (end, at + run.length_bytes);
                }
            }
            Ok(())
        })
    }

    /// Writes zeros over bytes of the file that lie in `extent`.
    pub(super) fn put_zeros(
        &self,
        inode: &Inode,
        extent: &FileExtent,
        bytes: Range<u64>,
    ) -> Result<()> {
        zero_steps(bytes, |offset, zeros| self.put(inode, extent, offset, zeros, false))
    }

    /// `SEEK_DATA`, or else `SEEK_HOLE`.
    pub fn seek(&self, ino: Ino, offset: u64, for_data: bool) -> Result<u64> {
        let _steady = self.file_locks.of(ino).read_arc();
        let size = self.regular_file(ino)?.size;
        let mut at = offset;
        while at < size {
            let next = self.look(|store| store.extents(ino, &blocks_of(&(at..size)), 1))?;
            let data = next.first().map(|extent| extent.locate(&(at..size)).0);
            match data {
                Some(data) if for_data => return Ok(data.start),
                Some(data) if data.start == at => at = data.end,
                _ => break,
            }
        }
        if for_data || offset >= size { Err(Errno::NXIO.into()) } else { Ok(at) }
    }
}
