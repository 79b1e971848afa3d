//! The ioctls of `chattr`, `lsattr` and `fstrim`.

use flexcrypt_fs::{Ino, Result};
use fuser::{IoctlFlags, Request, Version};
use rustix::fs::IFlags;
use rustix::io::Errno;
use rustix::ioctl::opcode::{read, read_write, write};
use rustix::process::geteuid;
use rustix::thread::CapabilitySet;

use super::MountedFolder;
use super::caller::Caller;

/// Linux 5.14. Earlier ones may pass these ioctls on from any user.
const CHECKS_WHO_SETS_FLAGS: Version = Version(7, 34);
/// The size of a `long` is part of these numbers, and the kernel's may differ from ours.
const GET_FLAGS: [u32; 2] = [read::<u32>(b'f', 1) as _, read::<u64>(b'f', 1) as _];
const SET_FLAGS: [u32; 2] = [write::<u32>(b'f', 2) as _, write::<u64>(b'f', 2) as _];
/// `struct fsxattr`: flags in XFS's numbering, then hints and a project that must stay zero.
const GET_XFLAGS: u32 = read::<[u32; 7]>(b'X', 31) as _;
const SET_XFLAGS: u32 = write::<[u32; 7]>(b'X', 32) as _;
const XFLAGS: [(IFlags, u32); 5] = [
    (IFlags::IMMUTABLE, 0x08),
    (IFlags::APPEND, 0x10),
    (IFlags::SYNC, 0x20),
    (IFlags::NOATIME, 0x40),
    (IFlags::NODUMP, 0x80),
];
/// `struct fstrim_range`: start, length and least length, in bytes.
const TRIM: u32 = read_write::<[u64; 3]>(b'X', 121) as _;

impl MountedFolder {
    pub(super) fn ioctl(
        &self,
        ino: Ino,
        (command, origin): (u32, IoctlFlags),
        input: &[u8],
        request: &Request,
    ) -> Result<Vec<u8>> {
        let words: Vec<_> = input.as_chunks().0.iter().map(|&it| u32::from_ne_bytes(it)).collect();
        // The kernel checks who may set flags only under the number for its own `long`, and then
        // sends four bytes. The other number comes straight from any user.
        let is_narrow = origin.contains(IoctlFlags::FUSE_IOCTL_32BIT)
            && !origin.contains(IoctlFlags::FUSE_IOCTL_COMPAT);
        match (command, &words[..]) {
            _ if GET_FLAGS.contains(&command) => {
                Ok(self.filesystem.inode(ino)?.flags.bits().to_ne_bytes().into())
            }
            (_, &[flags]) if command == SET_FLAGS[usize::from(!is_narrow)] => {
                self.set_flags(ino, IFlags::from_bits_retain(flags))
            }
            (GET_XFLAGS, _) => {
                let flags = self.filesystem.inode(ino)?.flags;
                let xflags: u32 =
                    XFLAGS.iter().filter(|it| flags.contains(it.0)).map(|it| it.1).sum();
                Ok([&xflags.to_ne_bytes()[..], &[0; 24]].concat())
            }
            (SET_XFLAGS, &[xflags, 0, _, 0, 0, ..]) if xflags & !0xf8 == 0 => self.set_flags(
                ino,
                XFLAGS.iter().filter(|it| xflags & it.1 != 0).map(|it| it.0).collect(),
            ),
            (SET_XFLAGS, _) => Err(Errno::OPNOTSUPP.into()),
            (TRIM, _) => self.trim(input, request),
            _ => Err(Errno::NOTTY.into()),
        }
    }

    fn set_flags(&self, ino: Ino, flags: IFlags) -> Result<Vec<u8>> {
        if !self.speaks(CHECKS_WHO_SETS_FLAGS) {
            return Err(Errno::NOTTY.into());
        }
        // What a mapping has written must arrive while the file still takes it.
        if let Some(kernel) = self.kernel.get()
            && flags.intersects(IFlags::IMMUTABLE | IFlags::APPEND)
            && self.handles.is_open_for_writing(ino)
        {
            // Other threads must answer those writes, so only one may wait for them.
            let _only = self.flushing.try_lock().ok_or(Errno::BUSY)?;
            let _ = kernel.inval_inode(fuser::INodeNo(ino.0), 0, 0);
        }
        self.filesystem.set_flags(ino, flags)?;
        self.expire_attributes(ino);
        Ok(Vec::new())
    }

    fn trim(&self, input: &[u8], request: &Request) -> Result<Vec<u8>> {
        let caller = Caller::of(request);
        if !caller.has(CapabilitySet::SYS_ADMIN) && !caller.is(geteuid().as_raw()) {
            return Err(Errno::PERM.into());
        }
        let &[start, count, least] = input.as_chunks().0 else { return Err(Errno::INVAL.into()) };
        let trimmed = self.filesystem.trim(u64::from_ne_bytes(start), u64::from_ne_bytes(count))?;
        Ok([start, trimmed.to_ne_bytes(), least].concat())
    }
}
