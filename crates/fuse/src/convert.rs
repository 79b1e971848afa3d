//! Between the filesystem's types and the kernel's.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flexcrypt_fs::{BLOCK_BYTES, Ino, Inode, Timestamp};
use fuser::{FileAttr, Generation, INodeNo, OpenFlags, TimeOrNow};
use rustix::fs::{FileType, OFlags};

pub const SEEK_DATA: i32 = 3;
pub const SEEK_HOLE: i32 = 4;

pub fn open_flags(flags: OpenFlags) -> OFlags {
    OFlags::from_bits_retain(flags.0 as u32)
}

/// Whether a write must be durable when it is answered: `O_SYNC`, `O_DSYNC` or a `sync` mount.
pub fn is_synchronous(flags: OpenFlags) -> bool {
    open_flags(flags).intersects(OFlags::SYNC)
}

pub fn kind(kind: FileType) -> fuser::FileType {
    match kind {
        FileType::Directory => fuser::FileType::Directory,
        FileType::Symlink => fuser::FileType::Symlink,
        FileType::Fifo => fuser::FileType::NamedPipe,
        FileType::Socket => fuser::FileType::Socket,
        FileType::CharacterDevice => fuser::FileType::CharDevice,
        FileType::BlockDevice => fuser::FileType::BlockDevice,
        FileType::RegularFile | FileType::Unknown => fuser::FileType::RegularFile,
    }
}

pub fn attributes(inode: &Inode) -> FileAttr {
    FileAttr {
        ino: INodeNo(inode.ino.0),
        size: inode.size,
        blocks: inode.blocks.saturating_mul(BLOCK_BYTES / 512),
        atime: system_time(inode.accessed),
        mtime: system_time(inode.modified),
        ctime: system_time(inode.changed),
        crtime: system_time(inode.born),
        kind: kind(inode.kind()),
        perm: (inode.mode & 0o7777) as u16,
        nlink: inode.links,
        uid: inode.uid,
        gid: inode.gid,
        rdev: inode.device,
        blksize: BLOCK_BYTES as u32,
        flags: 0,
    }
}

/// A crash or a revert takes inode numbers back. The time of birth tells a later file of the same
/// number from the one that a file handle was made for.
pub fn generation(inode: &Inode) -> Generation {
    let Timestamp { seconds, nanoseconds } = inode.born;
    let born = (seconds as u32).wrapping_mul(1_000_000_000).wrapping_add(nanoseconds);
    Generation(if inode.ino == Ino::ROOT { 0 } else { born.into() })
}

/// Inode number 0 tells the kernel that a name does not exist, in a way that it can remember.
pub const ABSENT: FileAttr = FileAttr {
    ino: INodeNo(0),
    size: 0,
    blocks: 0,
    atime: UNIX_EPOCH,
    mtime: UNIX_EPOCH,
    ctime: UNIX_EPOCH,
    crtime: UNIX_EPOCH,
    kind: fuser::FileType::RegularFile,
    perm: 0,
    nlink: 0,
    uid: 0,
    gid: 0,
    rdev: 0,
    blksize: 0,
    flags: 0,
};

fn system_time(time: Timestamp) -> SystemTime {
    let seconds = Duration::from_secs(time.seconds.unsigned_abs());
    let whole = match time.seconds {
        ..0 => UNIX_EPOCH.checked_sub(seconds),
        _ => UNIX_EPOCH.checked_add(seconds),
    };
    let fraction = Duration::from_nanos(time.nanoseconds.into());
    whole.and_then(|whole| whole.checked_add(fraction)).unwrap_or(UNIX_EPOCH)
}

pub fn time(time: TimeOrNow) -> Timestamp {
    let TimeOrNow::SpecificTime(time) = time else { return Timestamp::now() };
    let nanoseconds = match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    Timestamp {
        seconds: nanoseconds.div_euclid(1_000_000_000) as i64,
        nanoseconds: nanoseconds.rem_euclid(1_000_000_000) as u32,
    }
}
