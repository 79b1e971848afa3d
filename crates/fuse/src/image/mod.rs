//! A volume as a folder with one file in it, for loop devices and virtual machines.
//!
//! The file bypasses the kernel's cache, so writes reach the volume whole and in order, and its
//! size is always the volume's.

mod requests;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use flexcrypt::Volume;
use flexcrypt_fs::{BLOCK_BYTES, Result, zero_steps};
use fuser::{FileAttr, FileType, INodeNo, OpenFlags};
use parking_lot::Mutex;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use self::requests::ImageServer;
use crate::convert::{ABSENT, SEEK_DATA, SEEK_HOLE, is_synchronous};
use crate::gate::RequestGate;
use crate::mount::MountContents;
use crate::system::mount_point;
use crate::{Mount, MountOptions};

const FILE: INodeNo = INodeNo(2);

impl MountOptions {
    /// Shows the volume's bytes as the file `volume.img` in `folder`, and returns once that works.
    /// It makes no filesystem.
    pub fn mount_image(&self, volume: Arc<Volume>, folder: &Path) -> flexcrypt::Result<Mount> {
        let (folder, read_only) = (mount_point(folder)?, volume.is_read_only());
        let image = Arc::new(MountedImage::new(volume));
        Mount::start(ImageServer(image.clone()), image, folder, (self, read_only))
    }
}

struct MountedImage {
    volume: Arc<Volume>,
    gate: RequestGate,
    /// Of the folder, then of the file. Their owners, modes and times last until the unmount.
    attributes: Mutex<[FileAttr; 2]>,
}

impl MountedImage {
    fn new(volume: Arc<Volume>) -> Self {
        let (now, uid, gid) = (SystemTime::now(), geteuid().as_raw(), getegid().as_raw());
        let blksize = BLOCK_BYTES as u32;
        let owned = FileAttr { uid, gid, blksize, ..ABSENT };
        let new = FileAttr { atime: now, mtime: now, ctime: now, crtime: now, ..owned };
        let node = |ino, kind, perm, nlink| FileAttr { ino, kind, perm, nlink, ..new };
        let folder = node(INodeNo::ROOT, FileType::Directory, 0o755, 2);
        let attributes = Mutex::new([folder, node(FILE, FileType::RegularFile, 0o600, 1)]);
        Self { volume, gate: RequestGate::default(), attributes }
    }

    fn attributes(&self, ino: INodeNo) -> FileAttr {
        let mut attributes = self.attributes.lock()[usize::from(ino == FILE)];
        if ino == FILE {
            attributes.size = self.volume.size_bytes();
            attributes.blocks = self.written_bytes() / 512;
        }
        attributes
    }

    /// In doubt it says all, since `tar` and `cp` skip what they take for holes.
    fn written_bytes(&self) -> u64 {
        let written = self.volume.status().map(|status| status.bytes_by_cipher.values().sum());
        written.unwrap_or_else(|_| self.volume.size_bytes())
    }

    /// How many of `count` bytes at `offset` lie in the volume.
    fn within(&self, offset: u64, count: u64) -> u64 {
        count.min(self.volume.size_bytes().saturating_sub(offset))
    }

    fn write_at(&self, offset: u64, data: &[u8], flags: OpenFlags) -> Result<u32> {
        let data = &data[..self.within(offset, data.len() as u64) as usize];
        if data.is_empty() {
            return Err(Errno::NOSPC.into());
        }
        self.volume.write_at(offset, data)?;
        self.attributes.lock()[1].mtime = SystemTime::now();
        // The kernel sends no fsync after a write that bypassed its cache.
        if is_synchronous(flags) {
            self.volume.flush()?;
        }
        Ok(data.len() as u32)
    }

    fn allocate(&self, offset: u64, count: u64, flags: FallocateFlags) -> Result<()> {
        let inside = self.within(offset, count);
        if inside < count && !flags.contains(FallocateFlags::KEEP_SIZE) {
            return Err(Errno::NOSPC.into());
        }
        match flags - FallocateFlags::KEEP_SIZE {
            FallocateFlags::PUNCH_HOLE if inside == 0 => Ok(()),
            FallocateFlags::PUNCH_HOLE => Ok(self.volume.zero(offset, inside)?),
            FallocateFlags::ZERO_RANGE => zero_steps(offset..offset + inside, |at, zeros| {
                Ok(self.volume.write_at(at, zeros)?)
            }),
            mode if mode.is_empty() && inside == 0 => Ok(()),
            mode if mode.is_empty() => Ok(self.volume.allocate(offset, inside)?),
            _ => Err(Errno::OPNOTSUPP.into()),
        }
    }

    fn seek(&self, offset: i64, whence: i32) -> Result<i64> {
        if !matches!(whence, SEEK_DATA | SEEK_HOLE) {
            return Err(Errno::INVAL.into());
        }
        let size = self.volume.size_bytes();
        let mut at = u64::try_from(offset).ok().filter(|&at| at < size).ok_or(Errno::NXIO)?;
        while at < size {
            for extent in self.volume.extents(at, size - at, 2)? {
                if extent.written == (whence == SEEK_DATA) {
                    return Ok(at as i64);
                }
                at += extent.length_bytes;
            }
        }
        if whence == SEEK_HOLE { Ok(size as i64) } else { Err(Errno::NXIO.into()) }
    }
}

impl MountContents for MountedImage {
    fn sync(&self) -> flexcrypt::Result<()> {
        self.volume.flush()
    }

    fn close(&self) -> flexcrypt::Result<()> {
        self.gate.shut();
        self.sync()
    }

    /// A shared mapping goes through the kernel's cache all the same.
    fn mappable(&self) -> HashSet<u64> {
        [FILE.0].into()
    }
}
