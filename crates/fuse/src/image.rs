//! A volume as a folder with one file in it, for loop devices and virtual machines.
//!
//! The file bypasses the kernel's cache, so writes reach the volume whole and in order, and its
//! size is always the volume's.

use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flexcrypt::Volume;
use fuser::{
    BsdFileFlags, FileAttr, FileHandle, FileType, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, Request, TimeOrNow, WriteFlags,
};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;

use crate::fs::{BLOCK_BYTES, Result};
use crate::mount::Contents;
use crate::session::{Gate, Session, mount_point};
use crate::{Mount, MountOptions};

const IMAGE_NAME: &str = "volume.img";
const FILE: INodeNo = INodeNo(2);
const SEEK_DATA: i32 = 3;
const SEEK_HOLE: i32 = 4;

impl MountOptions {
    /// Shows the volume's bytes as the file `volume.img` in `folder`, and returns once that works.
    /// It makes no filesystem.
    pub fn mount_image(
        &self,
        volume: Arc<Volume>,
        folder: impl AsRef<Path>,
    ) -> flexcrypt::Result<Mount> {
        let (folder, config) = (mount_point(folder.as_ref())?, self.config(volume.is_read_only()));
        let image = Arc::new(Image::new(volume, crate::folder::owner()));
        Ok(Mount::new(Session::start(Server(image.clone()), folder, &config)?, image))
    }
}

struct Image {
    volume: Arc<Volume>,
    gate: Gate,
    /// Of the folder, then of the file. Their owners, modes and times last until the unmount.
    attributes: Mutex<[FileAttr; 2]>,
}

impl Image {
    /// The folder and the file belong to `owner`, a user and a group.
    fn new(volume: Arc<Volume>, (uid, gid): (u32, u32)) -> Self {
        let now = SystemTime::now();
        let node = |ino, kind, perm, nlink| FileAttr {
            ino,
            size: 0,
            blocks: 0,
            atime: now,
            mtime: now,
            ctime: now,
            crtime: now,
            kind,
            perm,
            nlink,
            uid,
            gid,
            rdev: 0,
            blksize: BLOCK_BYTES as u32,
            flags: 0,
        };
        let folder = node(INodeNo::ROOT, FileType::Directory, 0o755, 2);
        let attributes = Mutex::new([folder, node(FILE, FileType::RegularFile, 0o600, 1)]);
        Self { volume, gate: Gate::default(), attributes }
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
        let written = self.volume.status().map(|status| status.bytes_by_crypt.values().sum());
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
        if OFlags::from_bits_retain(flags.0 as u32).intersects(OFlags::SYNC) {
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
            FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE if inside == 0 => Ok(()),
            FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE => {
                Ok(self.volume.zero(offset, inside)?)
            }
            // Every byte has its place in the volume already.
            mode if mode.is_empty() => Ok(()),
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

impl Contents for Image {
    fn sync(&self) -> flexcrypt::Result<()> {
        self.volume.flush()
    }

    fn close(&self) -> flexcrypt::Result<()> {
        self.gate.shut();
        self.sync()
    }
}

struct Server(Arc<Image>);

impl Deref for Server {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.0
    }
}

impl Server {
    fn done(&self, reply: ReplyEmpty, request: impl FnOnce() -> Result<()>) {
        match self.gate.pass(request) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }
}

impl fuser::Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // An older kernel does without.
        for wish in [InitFlags::FUSE_ASYNC_DIO, InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP] {
            let _ = config.add_capabilities(wish);
        }
        Ok(())
    }

    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match name == IMAGE_NAME {
            true => reply.entry(&Duration::ZERO, &self.attributes(FILE), Generation(0)),
            false => reply.error(fuser::Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&Duration::ZERO, &self.attributes(ino));
    }

    fn setattr(
        &self,
        _: &Request,
        ino: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        _: Option<TimeOrNow>,
        _: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        // Obeying would destroy the data, and pretending would leave it where zeros are expected.
        if size.is_some_and(|size| size != self.volume.size_bytes()) {
            return reply.error(fuser::Errno::EPERM);
        }
        {
            let node = &mut self.attributes.lock()[usize::from(ino == FILE)];
            node.perm = mode.map_or(node.perm, |mode| (mode & 0o777) as u16);
            (node.uid, node.gid) = (uid.unwrap_or(node.uid), gid.unwrap_or(node.gid));
        }
        reply.attr(&Duration::ZERO, &self.attributes(ino));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let flags = FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_PARALLEL_DIRECT_WRITES;
        reply.opened(FileHandle(0), flags);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut buffer = vec![0; self.within(offset, size.into()) as usize];
        let read = || Ok(self.volume.read_at(offset.min(self.volume.size_bytes()), &mut buffer)?);
        match self.gate.pass(read) {
            Ok(()) => reply.data(&buffer),
            Err(errno) => reply.error(errno),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match self.gate.pass(|| self.write_at(offset, data, flags)) {
            Ok(count) => reply.written(count),
            Err(errno) => reply.error(errno),
        }
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        reply.ok();
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.done(reply, || Ok(self.volume.flush()?));
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        from: u64,
        mut reply: ReplyDirectory,
    ) {
        let folder = |name| (INodeNo::ROOT, FileType::Directory, name);
        let entries = [folder("."), folder(".."), (FILE, FileType::RegularFile, IMAGE_NAME)];
        for (next, (ino, kind, name)) in (1..).zip(entries) {
            if next > from && reply.add(ino, next, kind, name) {
                break;
            }
        }
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let blocks = self.volume.size_bytes() / BLOCK_BYTES;
        let free = blocks.saturating_sub(self.written_bytes() / BLOCK_BYTES);
        reply.statfs(blocks, free, free, 2, 0, BLOCK_BYTES as u32, 255, BLOCK_BYTES as u32);
    }

    fn fallocate(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        self.done(reply, || {
            self.allocate(offset, length, FallocateFlags::from_bits_retain(mode as u32))
        });
    }

    fn lseek(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        match self.gate.pass(|| self.seek(offset, whence)) {
            Ok(offset) => reply.offset(offset),
            Err(errno) => reply.error(errno),
        }
    }
}
