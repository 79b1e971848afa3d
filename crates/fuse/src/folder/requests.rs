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

use flexcrypt_fs::{
    BLOCK_BYTES, DirEntry, Filesystem, Ino, InodeChanges, MAX_NAME_BYTES, NewFile, Renaming,
    XattrPresence,
};
use fuser::{
    BsdFileFlags, FileHandle, FopenFlags, INodeNo, InitFlags, KernelConfig, LockOwner, OpenFlags,
    Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyDirectoryPlus,
    ReplyEmpty, ReplyEntry, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request,
    TimeOrNow, WriteFlags,
};
use rustix::fs::{FallocateFlags, FileType, OFlags};
use rustix::io::Errno;

use super::attributes::presence;
use super::server::{CACHE_TIME, FolderServer, GENERATION, listing};
use crate::convert::{self, ABSENT, SEEK_DATA, SEEK_HOLE, attributes, open_flags};
use crate::gate::answer;

const OPENED: FopenFlags = FopenFlags::FOPEN_KEEP_CACHE.union(FopenFlags::FOPEN_NOFLUSH);

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn new_file(mode: u32, owner: Owner) -> NewFile<'static> {
    NewFile { mode, owner: (owner.uid, owner.gid), ..NewFile::default() }
}

impl fuser::Filesystem for FolderServer {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        let wanted = InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_READDIRPLUS_AUTO
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_ASYNC_DIO
            | InitFlags::FUSE_CACHE_SYMLINKS
            // Or else each write first asks for `security.capability`.
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2;
        // A kernel that refuses any of this is only slower.
        let _ = config.add_capabilities(wanted & config.capabilities());
        let _ = config.set_max_write(1 << 20);
        let _ = config.set_max_background(64);
        Ok(())
    }

    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        answer!(reply, self.run(|fs| fs.lookup(Ino(folder.0), name.as_bytes())), found => {
            reply.entry(&CACHE_TIME, &found.as_ref().map_or(ABSENT, attributes), GENERATION)
        });
    }

    fn forget(&self, _: &Request, ino: INodeNo, _: u64) {
        let _ = self.run(|fs| {
            if self.0.replaced.lock().remove(&Ino(ino.0)) {
                fs.release(Ino(ino.0));
            }
            fs.forget(Ino(ino.0));
            Ok(())
        });
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let find = |fs: &Filesystem| fs.inode(Ino(ino.0));
        answer!(reply, self.run(find), inode => reply.attr(&CACHE_TIME, &attributes(&inode)));
    }

    fn setattr(
        &self,
        _: &Request,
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
        let (accessed, modified) = (accessed.map(convert::time), modified.map(convert::time));
        let mut changes =
            InodeChanges { permissions, uid, gid, size, accessed, modified, drops_set_id };
        // The kernel sends an empty request before it changes a privileged file's data.
        changes.drops_set_id |= changes == InodeChanges::default();
        let set = |fs: &Filesystem| fs.set(Ino(ino.0), changes);
        answer!(reply, self.run(set), inode => reply.attr(&CACHE_TIME, &attributes(&inode)));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        answer!(reply, self.run(|fs| fs.target(Ino(ino.0))), target => reply.data(&target));
    }

    fn mknod(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let new = NewFile { device, ..new_file(mode, owner) };
        self.entry(reply, |fs| fs.make(Ino(folder.0), name.as_bytes(), new));
    }

    fn mkdir(
        &self,
        request: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let mode = FileType::Directory.as_raw_mode() | mode & 0o7777;
        self.mknod(request, folder, name, mode, umask, 0, owner, reply);
    }

    fn symlink(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let link = new_file(FileType::Symlink.as_raw_mode() | 0o777, owner);
        let new = NewFile { target: target.as_os_str().as_bytes(), ..link };
        self.entry(reply, |fs| fs.make(Ino(folder.0), name.as_bytes(), new));
    }

    fn create(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let create = |fs: &Filesystem| {
            let inode = fs.make(Ino(folder.0), name.as_bytes(), new_file(mode, owner))?;
            Ok((attributes(&inode), self.0.open(inode.ino, OpenFlags(flags))?))
        };
        answer!(reply, self.run(create), (it, handle) => {
            reply.created(&CACHE_TIME, &it, GENERATION, handle, OPENED)
        });
    }

    fn link(&self, _: &Request, ino: INodeNo, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, |fs| fs.link(Ino(ino.0), Ino(folder.0), name.as_bytes()));
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.done(reply, |fs| fs.remove(Ino(folder.0), name.as_bytes(), false));
    }

    fn rmdir(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.done(reply, |fs| fs.remove(Ino(folder.0), name.as_bytes(), true));
    }

    fn rename(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        new_folder: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let (from, to) =
            ((Ino(folder.0), name.as_bytes()), (Ino(new_folder.0), new_name.as_bytes()));
        self.done(reply, |fs| match flags {
            RenameFlags::RENAME_NOREPLACE => fs.rename(from, to, Renaming::Refuse),
            RenameFlags::RENAME_EXCHANGE => fs.rename(from, to, Renaming::Exchange),
            _ if flags.is_empty() => {
                let old = fs.lookup(to.0, to.1)?.filter(|old| old.kind() == FileType::RegularFile);
                if let Some(old) = old {
                    fs.hold(old.ino)?;
                    if !self.0.replaced.lock().insert(old.ino) {
                        fs.release(old.ino);
                    }
                }
                fs.rename(from, to, Renaming::Replace)
            }
            _ => Err(Errno::INVAL.into()),
        });
    }

    fn open(&self, _: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let open = |_: &_| self.0.open(Ino(ino.0), flags);
        answer!(reply, self.run(open), handle => reply.opened(handle, OPENED));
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
        self.done(reply, |_| {
            self.0.release(Ino(ino.0), handle);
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
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        READ_BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            let read = |fs: &Filesystem| fs.read(Ino(ino.0), offset, &mut buffer[..size as usize]);
            answer!(reply, self.run(read), count => reply.data(&buffer[..count]));
        });
    }

    fn write(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
        opened: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let (ino, drops_set_id) = (Ino(ino.0), flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID));
        let write = |fs: &Filesystem| {
            if drops_set_id && fs.inode(ino)?.set_id_bits() != 0 {
                fs.set(ino, InodeChanges { drops_set_id, ..InodeChanges::default() })?;
            }
            let count = fs.write(ino, offset, data)?;
            // The kernel follows up with an fsync, but not if a direct write is asynchronous.
            if open_flags(opened).contains(OFlags::DIRECT) && convert::is_synchronous(opened) {
                fs.sync()?;
            }
            Ok(count)
        };
        answer!(reply, self.run(write), count => reply.written(count as u32));
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.done(reply, Filesystem::sync);
    }

    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.done(reply, Filesystem::sync);
    }

    fn syncfs(&self, _: &Request, _: INodeNo, reply: ReplyEmpty) {
        self.done(reply, Filesystem::sync);
    }

    fn fallocate(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let flags = FallocateFlags::from_bits_retain(mode as u32);
        self.done(reply, |fs| fs.fallocate(Ino(ino.0), offset, length, flags));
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
        let seek = |fs: &Filesystem| match (u64::try_from(offset), whence) {
            (Ok(offset), SEEK_DATA | SEEK_HOLE) => fs.seek(Ino(ino.0), offset, whence == SEEK_DATA),
            (Err(_), _) => Err(Errno::NXIO.into()),
            _ => Err(Errno::INVAL.into()),
        };
        answer!(reply, self.run(seek), offset => reply.offset(offset as i64));
    }

    fn readdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        from: u64,
        mut reply: ReplyDirectory,
    ) {
        let limit = reply.remaining_capacity() / 32;
        answer!(reply, self.run(|fs| listing(fs, Ino(ino.0), from, limit)), entries => {
            for DirEntry { position, ino, kind, name } in entries {
                let name = OsStr::from_bytes(&name);
                if reply.add(INodeNo(ino.0), position + 1, convert::kind(kind), name) {
                    break;
                }
            }
            reply.ok()
        });
    }

    fn readdirplus(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        from: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let list = |fs: &Filesystem| {
            for entry in listing(fs, Ino(ino.0), from, reply.remaining_capacity() / 160)? {
                let (found, name) =
                    (attributes(&fs.inode(entry.ino)?), OsStr::from_bytes(&entry.name));
                if reply.add(found.ino, entry.position + 1, name, &CACHE_TIME, &found, GENERATION) {
                    break;
                }
            }
            Ok(())
        };
        answer!(reply, self.run(list), () => reply.ok());
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        answer!(reply, self.run(Filesystem::usage), usage => {
            // There is no table of inodes. An empty file takes about a quarter of a block.
            let (block, more_files) = (BLOCK_BYTES as u32, usage.available_blocks * 4);
            let (free, available) = (usage.free_blocks, usage.available_blocks);
            let (files, name) = (usage.inodes + more_files, MAX_NAME_BYTES as u32);
            reply.statfs(usage.blocks, free, available, files, more_files, block, name, block)
        });
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        self.sized(reply, size, || self.0.attribute(Ino(ino.0), name.as_bytes()));
    }

    fn listxattr(&self, request: &Request, ino: INodeNo, size: u32, reply: ReplyXattr) {
        self.sized(reply, size, || self.0.attribute_list(Ino(ino.0), request.uid() == Some(0)));
    }

    fn setxattr(
        &self,
        _: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let (ino, name) = (Ino(ino.0), name.as_bytes());
        self.done(reply, |_| self.0.set_attribute(ino, name, Some(value), presence(flags)));
    }

    fn removexattr(&self, _: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let (ino, name) = (Ino(ino.0), name.as_bytes());
        self.done(reply, |_| self.0.set_attribute(ino, name, None, XattrPresence::Present));
    }
}
