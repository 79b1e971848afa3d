//! The kernel's requests.

use std::ffi::OsStr;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flexcrypt_fs::BLOCK_BYTES;
use fuser::{
    BsdFileFlags, FileHandle, FileType, FopenFlags, Generation, INodeNo, InitFlags, KernelConfig,
    LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyLseek,
    ReplyOpen, ReplyStatfs, ReplyWrite, Request, TimeOrNow, WriteFlags,
};
use rustix::fs::FallocateFlags;

use super::{FILE, MountedImage};
use crate::gate::answer;

const IMAGE_NAME: &str = "volume.img";

pub(super) struct ImageServer(pub Arc<MountedImage>);

impl fuser::Filesystem for ImageServer {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // An older kernel does without.
        for wish in [InitFlags::FUSE_ASYNC_DIO, InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP] {
            let _ = config.add_capabilities(wish);
        }
        Ok(())
    }

    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match name == IMAGE_NAME {
            true => reply.entry(&Duration::ZERO, &self.0.attributes(FILE), Generation(0)),
            false => reply.error(fuser::Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&Duration::ZERO, &self.0.attributes(ino));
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
        if size.is_some_and(|size| size != self.0.volume.size_bytes()) {
            return reply.error(fuser::Errno::EPERM);
        }
        {
            let node = &mut self.0.attributes.lock()[usize::from(ino == FILE)];
            node.perm = mode.map_or(node.perm, |mode| (mode & 0o777) as u16);
            (node.uid, node.gid) = (uid.unwrap_or(node.uid), gid.unwrap_or(node.gid));
        }
        reply.attr(&Duration::ZERO, &self.0.attributes(ino));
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
        let mut buffer = vec![0; self.0.within(offset, size.into()) as usize];
        let offset = offset.min(self.0.volume.size_bytes());
        let read = || Ok(self.0.volume.read_at(offset, &mut buffer)?);
        answer!(reply, self.0.gate.pass(read), () => reply.data(&buffer));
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
        let write = || self.0.write_at(offset, data, flags);
        answer!(reply, self.0.gate.pass(write), count => reply.written(count));
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        reply.ok();
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        answer!(reply, self.0.gate.pass(|| Ok(self.0.volume.flush()?)), () => reply.ok());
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
        let blocks = self.0.volume.size_bytes() / BLOCK_BYTES;
        let free = blocks.saturating_sub(self.0.written_bytes() / BLOCK_BYTES);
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
        let flags = FallocateFlags::from_bits_retain(mode as u32);
        let allocate = || self.0.allocate(offset, length, flags);
        answer!(reply, self.0.gate.pass(allocate), () => reply.ok());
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
        answer!(reply, self.0.gate.pass(|| self.0.seek(offset, whence)), at => reply.offset(at));
    }
}
