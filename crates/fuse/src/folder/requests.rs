//! The kernel's requests.
//!
//! Every change comes through the kernel, so it may cache whatever it learns. It does not hold
//! writes back, so a full volume fails the `write` itself. It also checks permissions, and keeps
//! the locks.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use flexcrypt_fs::{BLOCK_BYTES, Ino, InodeChanges, MAX_NAME_BYTES, NewFile, Renaming};
use fuser::{
    BsdFileFlags, FileHandle, FopenFlags, Forget, Generation, INodeNo, InitFlags, IoctlFlags,
    KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyLseek, ReplyOpen,
    ReplyStatfs, ReplyStatx, ReplyWrite, ReplyXattr, Request, StatxAttr, StatxMask, TimeOrNow,
    WriteFlags,
};
use rustix::fs::{FallocateFlags, FileType, OFlags, XattrFlags};
use rustix::io::Errno;

use super::relay::Pace::{self, Quick, Slow};
use super::server::{CACHE_TIME, FolderServer, serve};
use crate::convert::{self, ABSENT, SEEK_DATA, SEEK_HOLE, generation, open_flags};

/// From protocol 7.47 on, a privileged server can ask to hear of `sync` and `syncfs`.
const HAS_SYNCFS: InitFlags = InitFlags::from_bits_retain(1 << 44);

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn pace_of(bytes: usize) -> Pace {
    if bytes > 64 << 10 { Slow } else { Quick }
}

impl fuser::Filesystem for FolderServer {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        let mut wanted = InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_ASYNC_DIO
            | InitFlags::FUSE_POSIX_ACL
            // A default ACL takes the umask's place.
            | InitFlags::FUSE_DONT_MASK
            | InitFlags::FUSE_EXPORT_SUPPORT
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | HAS_SYNCFS;
        wanted.set(InitFlags::FUSE_CACHE_SYMLINKS, !self.0.options.relatime);
        let _ = config.add_capabilities(wanted & config.capabilities());
        let _ = config.set_max_write(1 << 20);
        let _ = config.set_max_background(64);
        let _ = self.0.abi.set(config.kernel_abi());
        Ok(())
    }

    /// The dots are asked for only to open a file by its handle, as for NFS.
    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (fs, folder) = (&self.0.filesystem, Ino(folder.0));
        let find = |_: &_| match name.as_bytes() {
            b"." => fs.hold(folder).map(Some),
            b".." => fs.hold(fs.inode(folder)?.parent).map(Some),
            name => fs.lookup(folder, name),
        };
        serve!(self, Quick, reply, find, found => match found {
            Some(inode) => reply.entry(&CACHE_TIME, &self.0.show(&inode), generation(&inode)),
            None => reply.entry(&CACHE_TIME, &ABSENT, Generation(0)),
        });
    }

    fn forget(&self, _: &Request, ino: INodeNo, count: u64) {
        self.forget_all([(ino, count)]);
    }

    fn batch_forget(&self, _: &Request, all: &[Forget]) {
        self.forget_all(all.iter().map(|it| (it.ino(), it.nlookup())));
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.attributes(reply, |it| it.filesystem.inode(Ino(ino.0)));
    }

    fn statx(
        &self,
        _: &Request,
        ino: INodeNo,
        _: Option<FileHandle>,
        _: u32,
        _: StatxMask,
        reply: ReplyStatx,
    ) {
        serve!(self, Quick, reply, |it| it.filesystem.inode(Ino(ino.0)), inode => {
            let shown = self.0.show(&inode);
            reply.statx(&CACHE_TIME, &StatxAttr { btime: Some(shown.crtime), ..shown.into() })
        });
    }

    fn setattr(
        &self,
        request: &Request,
        ino: INodeNo,
        permissions: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drops_set_id: bool,
        reply: ReplyAttr,
    ) {
        let is_incidental = permissions.or(uid).or(gid).is_none()
            && matches!((accessed, modified), (Some(TimeOrNow::Now), Some(TimeOrNow::Now)));
        let (accessed, modified) = (accessed.map(convert::time), modified.map(convert::time));
        let changes = InodeChanges {
            permissions,
            uid,
            gid,
            size,
            accessed,
            modified,
            is_incidental,
            dropped_bits: 0,
        };
        self.attributes(reply, |it| it.set(Ino(ino.0), changes, drops_set_id, request));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        let read =
            |_: &_| self.0.filesystem.target(Ino(ino.0)).inspect(|_| self.0.note_read(Ino(ino.0)));
        serve!(self, Quick, reply, read, target => reply.data(&target));
    }

    fn mknod(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        device: u32,
        maker: Owner,
        reply: ReplyEntry,
    ) {
        let new = NewFile { mode, umask, device, ..NewFile::default() };
        self.entry(reply, |it| it.make(Ino(folder.0), Some(name.as_bytes()), new, maker));
    }

    fn mkdir(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        maker: Owner,
        reply: ReplyEntry,
    ) {
        let mode = FileType::Directory.as_raw_mode() | mode & 0o7777;
        self.mknod(request, folder, name, mode, umask, 0, maker, reply);
    }

    fn symlink(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        target: &Path,
        maker: Owner,
        reply: ReplyEntry,
    ) {
        let (mode, target) =
            (FileType::Symlink.as_raw_mode() | 0o777, target.as_os_str().as_bytes());
        let new = NewFile { mode, target, ..NewFile::default() };
        self.entry(reply, |it| it.make(Ino(folder.0), Some(name.as_bytes()), new, maker));
    }

    fn create(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        maker: Owner,
        reply: ReplyCreate,
    ) {
        let new = NewFile { mode, umask, ..NewFile::default() };
        self.created(reply, flags, |it| it.make(Ino(folder.0), Some(name.as_bytes()), new, maker));
    }

    fn tmpfile(
        &self,
        _: &Request,
        folder: INodeNo,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        maker: Owner,
        reply: ReplyCreate,
    ) {
        let new = NewFile { mode, umask, ..NewFile::default() };
        self.created(reply, flags, |it| it.make(Ino(folder.0), None, new, maker));
    }

    fn link(&self, _: &Request, ino: INodeNo, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (ino, folder) = (Ino(ino.0), Ino(folder.0));
        self.entry(reply, |it| {
            it.after_naming(folder, it.filesystem.link(ino, folder, name.as_bytes()))
        });
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let (folder, name) = (Ino(folder.0), name.as_bytes());
        self.done(Quick, reply, |it| {
            it.after_naming(folder, it.filesystem.remove(folder, name, false))
        });
    }

    fn rmdir(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let (folder, name) = (Ino(folder.0), name.as_bytes());
        self.done(Quick, reply, |it| {
            it.after_naming(folder, it.filesystem.remove(folder, name, true))
        });
    }

    fn rename(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        new_folder: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        maker: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let (from, to) =
            ((Ino(folder.0), name.as_bytes()), (Ino(new_folder.0), new_name.as_bytes()));
        self.done(Quick, reply, |it| {
            let renaming = match flags - RenameFlags::RENAME_WHITEOUT {
                RenameFlags::RENAME_NOREPLACE => Renaming::Refuse,
                RenameFlags::RENAME_EXCHANGE if maker.is_none() => Renaming::Exchange,
                rest if rest.is_empty() => Renaming::Replace,
                _ => return Err(Errno::INVAL.into()),
            };
            let whiteout = maker.map(|maker| it.new_owner(from.0, maker)).transpose()?;
            it.after_naming(to.0, it.filesystem.rename(from, to, renaming, whiteout))
        });
    }

    fn open(&self, _: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let open = |_: &_| self.0.open(&self.0.filesystem.inode(Ino(ino.0))?, flags);
        serve!(self, Quick, reply, open, (handle, how) => reply.opened(handle, how));
    }

    fn release(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.done(Quick, reply, |it| {
            it.handles.close(handle);
            it.filesystem.note_closed(Ino(ino.0));
            Ok(())
        });
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        opened: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        READ_BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            let read = |_: &_| {
                if !open_flags(opened).contains(OFlags::NOATIME) {
                    self.0.note_read(Ino(ino.0));
                }
                self.0.filesystem.read(Ino(ino.0), offset, &mut buffer[..size as usize])
            };
            // Even a small read may wait for the store, but another thread is worth waking only if
            // more are coming.
            let is_direct = open_flags(opened).contains(OFlags::DIRECT);
            let pace = if offset > 0 || is_direct { Slow } else { pace_of(size as usize) };
            serve!(self, pace, reply, read, count => reply.data(&buffer[..count]));
        });
    }

    fn write(
        &self,
        request: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
        opened: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let write = |_: &_| self.0.write(Ino(ino.0), (offset, data), (flags, opened), request);
        serve!(self, pace_of(data.len()), reply, write, count => reply.written(count as u32));
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, only_data: bool, reply: ReplyEmpty) {
        let fs = &self.0.filesystem;
        self.done(Quick, reply, |_| if only_data { fs.sync_data() } else { fs.sync() });
    }

    fn fsyncdir(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        self.fsync(request, ino, handle, only_data, reply);
    }

    fn syncfs(&self, _: &Request, _: INodeNo, reply: ReplyEmpty) {
        self.done(Slow, reply, |it| it.filesystem.sync());
    }

    fn fallocate(
        &self,
        request: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let (ino, flags) = (Ino(ino.0), FallocateFlags::from_bits_retain(mode as u32));
        self.done(Quick, reply, |it| {
            it.drop_set_id_unless_capable(ino, request)?;
            it.filesystem.fallocate(ino, offset, length, flags)
        });
    }

    fn lseek(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let seek = |_: &_| match (u64::try_from(offset), whence) {
            (Ok(at), SEEK_DATA | SEEK_HOLE) => {
                self.0.filesystem.seek(Ino(ino.0), at, whence == SEEK_DATA)
            }
            (Err(_), _) => Err(Errno::NXIO.into()),
            _ => Err(Errno::INVAL.into()),
        };
        serve!(self, Quick, reply, seek, offset => reply.offset(offset as i64));
    }

    /// Once refused, the kernel asks no more and caches listings, so that we would miss reads.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let _turn = self.0.relay.begin(Quick);
        match self.0.options.relatime {
            true => reply.opened(FileHandle(0), FopenFlags::empty()),
            false => reply.error(fuser::Errno::ENOSYS),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        cookie: u64,
        mut reply: ReplyDirectory,
    ) {
        serve!(self, Quick, reply, |it| it.list(Ino(ino.0), cookie, &mut reply), () => reply.ok());
    }

    fn readdirplus(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        cookie: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let list = |_: &_| self.0.list_with_attributes(Ino(ino.0), cookie, &mut reply);
        serve!(self, Quick, reply, list, () => reply.ok());
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        serve!(self, Quick, reply, |it| it.filesystem.usage(), usage => {
            // There is no table of inodes. An empty file takes about a quarter of a block.
            let (block, more_files) = (BLOCK_BYTES as u32, usage.available_blocks * 4);
            let (free, available) = (usage.free_blocks, usage.available_blocks);
            let (files, name) = (usage.inodes + more_files, MAX_NAME_BYTES as u32);
            reply.statfs(usage.blocks, free, available, files, more_files, block, name, block)
        });
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        self.sized(reply, size, |it| it.attribute(Ino(ino.0), name.as_bytes()));
    }

    fn listxattr(&self, request: &Request, ino: INodeNo, size: u32, reply: ReplyXattr) {
        self.sized(reply, size, |it| it.attribute_list(Ino(ino.0), request));
    }

    fn setxattr(
        &self,
        request: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let (name, flags) = (name.as_bytes(), XattrFlags::from_bits_retain(flags as u32));
        self.done(Quick, reply, |it| {
            it.set_attribute(Ino(ino.0), name, Some(value), flags, request)
        });
    }

    fn removexattr(&self, request: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let (name, flags) = (name.as_bytes(), XattrFlags::REPLACE);
        self.done(Quick, reply, |it| it.set_attribute(Ino(ino.0), name, None, flags, request));
    }

    fn ioctl(
        &self,
        request: &Request,
        ino: INodeNo,
        _: FileHandle,
        origin: IoctlFlags,
        command: u32,
        input: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        let control = |_: &_| self.0.ioctl(Ino(ino.0), (command, origin), input, request);
        serve!(self, Quick, reply, control, output => reply.ioctl(0, &output));
    }
}
