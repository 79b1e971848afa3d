//! What the namespace knows of one file.

use bytes::{Buf, BufMut};
use rangemap::RangeMap;
use rustix::fs::{FileType, IFlags};
use rustix::io::Errno;

use super::{Ino, length, pack, run};
use crate::{FsError, Result};

/// The largest size of a file.
pub const MAX_FILE_BYTES: u64 = 1 << 62;

/// The extended attribute that gives a program privileges.
pub const CAPABILITIES: &[u8] = b"security.capability";

/// The flags of `chattr` that a file can have.
pub const KNOWN_FLAGS: IFlags = PROTECTIONS.union(INHERITED_FLAGS);
/// Those that forbid changes.
pub const PROTECTIONS: IFlags = IFlags::IMMUTABLE.union(IFlags::APPEND);
/// Those that a folder passes on to what is made in it.
pub const INHERITED_FLAGS: IFlags = IFlags::SYNC.union(IFlags::NODUMP).union(IFlags::NOATIME);

/// A moment, as the kernel counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    /// Since 1970.
    pub seconds: i64,
    /// Under a billion, and counted forwards even before 1970.
    pub nanoseconds: u32,
}

impl Timestamp {
    /// The kernel's coarse clock, as on other filesystems: a finer one would date a file after one
    /// that is made later on another, which misleads `make`.
    pub fn now() -> Self {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        Self { seconds: now.tv_sec, nanoseconds: now.tv_nsec as u32 }
    }
}

/// A file of any type.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the other fields are as in `statx`")]
pub struct Inode {
    pub ino: Ino,
    /// The type and the permissions, as in `st_mode`.
    pub mode: u32,
    /// Those of `chattr`.
    pub flags: IFlags,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    pub device: u32,
    /// In bytes. Of a folder, the number of its entries.
    pub size: u64,
    /// The 4 KiB blocks that it owns.
    pub blocks: u64,
    pub accessed: Timestamp,
    pub modified: Timestamp,
    pub changed: Timestamp,
    pub born: Timestamp,
    /// Of a folder, the folder that it is in.
    pub parent: Ino,
    /// Of a folder, the position that its next entry gets.
    pub(crate) next_position: u64,
    pub ciphers: FileCiphers,
}

/// The ciphers that a file asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileCiphers {
    /// For the whole file, or for what is made in the folder.
    pub whole: Option<String>,
    /// Blocks that differ.
    pub pins: RangeMap<u64, String>,
}

impl FileCiphers {
    /// The cipher of a block, and a block up to which it surely stays the same.
    pub(crate) fn at(&self, block: u64) -> (Option<&str>, u64) {
        match self.pins.overlapping(block..u64::MAX).next() {
            Some((blocks, cipher)) if blocks.start <= block => (Some(cipher), blocks.end),
            next => (self.whole.as_deref(), next.map_or(u64::MAX, |(blocks, _)| blocks.start)),
        }
    }
}

impl Inode {
    pub(crate) fn new(ino: Ino, mode: u32, (uid, gid): (u32, u32), parent: Ino) -> Self {
        let now = Timestamp::now();
        Self {
            ino,
            mode,
            flags: IFlags::empty(),
            uid,
            gid,
            links: if FileType::from_raw_mode(mode) == FileType::Directory { 2 } else { 1 },
            device: 0,
            size: 0,
            blocks: 0,
            accessed: now,
            modified: now,
            changed: now,
            born: now,
            parent,
            // Positions 0 and 1 are left for `.` and `..`.
            next_position: 2,
            ciphers: FileCiphers::default(),
        }
    }

    /// Its type.
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// Fails if it has any of these flags.
    pub fn forbid(&self, flags: IFlags) -> Result<()> {
        if self.flags.intersects(flags) { Err(Errno::PERM.into()) } else { Ok(()) }
    }

    /// Whether a read is to be noted, by the rule of `relatime`.
    pub fn is_access_time_stale(&self) -> bool {
        let is_old = Timestamp::now().seconds.saturating_sub(self.accessed.seconds) >= 24 * 3600;
        !self.flags.contains(IFlags::NOATIME)
            && (is_old || self.accessed <= self.modified.max(self.changed))
    }

    pub(crate) fn mark_modified(&mut self) {
        self.changed = Timestamp::now();
        self.modified = self.changed;
    }

    /// Notes a write that ends at `end`.
    pub(crate) fn extend_to(&mut self, end: u64) {
        self.size = self.size.max(end);
        self.mark_modified();
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(104);
        let mode = self.flags.bits() << 16 | self.mode;
        for number in [mode, self.uid, self.gid, self.links, self.device] {
            bytes.put_u32(number);
        }
        for number in [self.size, self.blocks, self.parent.0, self.next_position] {
            bytes.put_u64(number);
        }
        for time in [self.accessed, self.modified, self.changed, self.born] {
            bytes.put_i64(time.seconds);
            bytes.put_u32(time.nanoseconds);
        }
        let put_name = |bytes: &mut Vec<u8>, name: &str| {
            bytes.push(name.len() as u8);
            bytes.extend(name.as_bytes());
        };
        put_name(&mut bytes, self.ciphers.whole.as_deref().unwrap_or_default());
        for (blocks, name) in self.ciphers.pins.iter() {
            bytes.extend(pack(&[blocks.start, length(blocks)]));
            put_name(&mut bytes, name);
        }
        bytes
    }

    pub(crate) fn decode(ino: Ino, mut bytes: &[u8]) -> Result<Self> {
        let fields = &mut bytes;
        let time = |fields: &mut &[u8]| -> Result<Timestamp> {
            let seconds = fields.try_get_i64()?;
            Ok(Timestamp { seconds, nanoseconds: fields.try_get_u32()?.min(999_999_999) })
        };
        let name = |fields: &mut &[u8]| -> Result<String> {
            let mut name = vec![0; fields.try_get_u8()?.into()];
            fields.try_copy_to_slice(&mut name)?;
            String::from_utf8(name).map_err(|_| FsError::nonsense("name of a cipher"))
        };
        let mut inode = Self {
            ino,
            flags: IFlags::from_bits_retain(fields.try_get_u16()?.into()),
            mode: fields.try_get_u16()?.into(),
            uid: fields.try_get_u32()?,
            gid: fields.try_get_u32()?,
            links: fields.try_get_u32()?,
            device: fields.try_get_u32()?,
            size: fields.try_get_u64()?.min(MAX_FILE_BYTES),
            blocks: fields.try_get_u64()?.min(MAX_FILE_BYTES),
            parent: Ino(fields.try_get_u64()?),
            next_position: fields.try_get_u64()?.min(MAX_FILE_BYTES),
            accessed: time(fields)?,
            modified: time(fields)?,
            changed: time(fields)?,
            born: time(fields)?,
            ciphers: FileCiphers {
                whole: Some(name(fields)?).filter(|name| !name.is_empty()),
                pins: RangeMap::new(),
            },
        };
        while !fields.is_empty() {
            let blocks = run(fields.try_get_u64()?, fields.try_get_u64()?)?;
            inode.ciphers.pins.insert(blocks, name(fields)?);
        }
        Ok(inode)
    }
}
