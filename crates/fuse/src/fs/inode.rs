//! What the namespace knows of one file.

use std::ops::Range;

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use super::fault::{Fault, Result};
use super::record::{Fields, Ino, Key, Topic, run};
use super::store::Store;

/// The largest size of a file.
pub const MAX_FILE_BYTES: u64 = 1 << 62;

/// A moment, as the kernel counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    pub seconds: i64,
    /// Under a billion, and counted forwards even before 1970.
    pub nanoseconds: u32,
}

impl Time {
    /// The kernel's coarse clock, as on other filesystems: a finer one would date a file after one
    /// that is made later on another, which misleads `make`.
    pub fn now() -> Self {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        Self { seconds: now.tv_sec, nanoseconds: now.tv_nsec as u32 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inode {
    pub ino: Ino,
    /// The type and the permissions, as in `st_mode`.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    pub device: u32,
    /// In bytes. Of a folder, the number of its entries.
    pub size: u64,
    /// The 4 KiB blocks that it owns.
    pub blocks: u64,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    pub born: Time,
    /// Of a folder, the folder that it is in.
    pub parent: Ino,
    /// Of a folder, the position that its next entry gets.
    pub(super) next_position: u64,
    pub ciphers: Ciphers,
}

/// The ciphers that a file asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ciphers {
    /// For the whole file, or for what is made in the folder.
    pub whole: Option<String>,
    /// Blocks that differ: sorted, and none overlaps another.
    pub pins: Vec<(Range<u64>, String)>,
}

impl Inode {
    pub(super) fn new(ino: Ino, mode: u32, (uid, gid): (u32, u32), parent: Ino) -> Self {
        let now = Time::now();
        Self {
            ino,
            mode,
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
            ciphers: Ciphers::default(),
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// The bits of its mode that make it run as its owner or its group.
    pub fn set_id_bits(&self) -> u32 {
        let group = if self.mode & Mode::XGRP.bits() == 0 { Mode::empty() } else { Mode::SGID };
        if self.is_folder() { 0 } else { self.mode & (Mode::SUID | group).bits() }
    }

    pub(super) fn mark_modified(&mut self) {
        self.changed = Time::now();
        self.modified = self.changed;
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(104);
        for number in [self.mode, self.uid, self.gid, self.links, self.device] {
            bytes.extend(number.to_be_bytes());
        }
        for number in [self.size, self.blocks, self.parent.0, self.next_position] {
            bytes.extend(number.to_be_bytes());
        }
        for time in [self.accessed, self.modified, self.changed, self.born] {
            bytes.extend(time.seconds.to_be_bytes());
            bytes.extend(time.nanoseconds.to_be_bytes());
        }
        let put_name = |bytes: &mut Vec<u8>, name: &str| {
            bytes.push(name.len() as u8);
            bytes.extend(name.as_bytes());
        };
        put_name(&mut bytes, self.ciphers.whole.as_deref().unwrap_or_default());
        for (blocks, name) in &self.ciphers.pins {
            bytes.extend([blocks.start, blocks.end - blocks.start].map(u64::to_be_bytes).concat());
            put_name(&mut bytes, name);
        }
        bytes
    }

    fn decode(ino: Ino, bytes: &[u8]) -> Result<Self> {
        let fields = &mut Fields(bytes);
        let time = |fields: &mut Fields<'_>| -> Result<Time> {
            Ok(Time { seconds: fields.u64()? as i64, nanoseconds: fields.u32()?.min(999_999_999) })
        };
        let name = |fields: &mut Fields<'_>| -> Result<String> {
            let [count] = fields.array()?;
            String::from_utf8(fields.bytes(count.into())?.to_vec())
                .map_err(|_| Fault::nonsense("name of a cipher"))
        };
        let mut inode = Self {
            ino,
            mode: fields.u32()?,
            uid: fields.u32()?,
            gid: fields.u32()?,
            links: fields.u32()?,
            device: fields.u32()?,
            size: fields.u64()?.min(MAX_FILE_BYTES),
            blocks: fields.u64()?.min(MAX_FILE_BYTES),
            parent: Ino(fields.u64()?),
            next_position: fields.u64()?.min(MAX_FILE_BYTES),
            accessed: time(fields)?,
            modified: time(fields)?,
            changed: time(fields)?,
            born: time(fields)?,
            ciphers: Ciphers {
                whole: Some(name(fields)?).filter(|name| !name.is_empty()),
                pins: Vec::new(),
            },
        };
        while !fields.0.is_empty() {
            inode.ciphers.pins.push((run(fields.u64()?, fields.u64()?)?, name(fields)?));
        }
        Ok(inode)
    }
}

impl Store {
    pub(super) fn inode(&self, ino: Ino) -> Result<Inode> {
        Inode::decode(ino, &self.table.get(&Key::of(ino, Topic::Inode))?.ok_or(Errno::NOENT)?)
    }

    pub(super) fn save(&mut self, inode: &Inode) {
        self.table.put(Key::of(inode.ino, Topic::Inode), inode.encode());
    }

    /// Loads, changes and saves an inode.
    pub(super) fn edit(&mut self, ino: Ino, edit: impl FnOnce(&mut Inode)) -> Result<Inode> {
        let mut inode = self.inode(ino)?;
        edit(&mut inode);
        self.save(&inode);
        Ok(inode)
    }
}
