//! The keys of the namespace, and the plain numbers in its values.
//!
//! A key is an inode number, a topic, and a suffix. All numbers are big-endian, so everything about
//! one file lies together, and new files go at the end of the tree.

use std::ops::Range;

use bytes::Buf;

use crate::{FsError, Result};

/// The unit of space.
pub const BLOCK_BYTES: u64 = 4096;

/// An inode number. None is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ino(pub u64);

impl Ino {
    /// Owns the records of the filesystem as a whole.
    pub(crate) const NONE: Self = Self(0);
    /// The top folder.
    pub const ROOT: Self = Self(1);
}

/// What a record is about. Each line gives the suffix, then the value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// Nothing; the inode.
    Inode = 0,
    /// A name in a folder; its inode and its position.
    Name = 1,
    /// A position in a folder; its inode, mode and name.
    Position = 2,
    /// A block of the file; the volume's blocks from there on, as start and count.
    Extent = 3,
    /// A name; an extended attribute.
    Attribute = 4,
    /// Nothing; where a symbolic link leads.
    Target = 5,

    /// Nothing; the totals.
    Totals = 16,
    /// A block; how many are free from there on.
    Free = 17,
    /// The count and the start of a free run; nothing.
    FreeBySize = 18,
    /// As `Free`, but the last commit may still need them.
    Dying = 19,
    /// As `Free`, but a write is under way to them.
    Loose = 20,
    /// As `Free`, but they hold the namespace.
    Namespace = 21,
    /// An inode that has no name; nothing.
    Orphan = 22,
    /// An inode whose data is not all under its cipher yet; nothing.
    Converting = 23,
    /// Nothing; nothing. It is there from a mount's first change to its end, and so after a crash.
    InUse = 24,
    /// Nothing; nothing. The volume is to grow when it is full.
    Growing = 25,
}

/// What a release must know of to use the filesystem. One that did not would let the wrong people
/// read or change files.
#[derive(Clone, Copy)]
pub enum Feature {
    AccessControlLists = 1,
    InodeFlags = 2,
}

impl Feature {
    pub const KNOWN: u32 = Self::AccessControlLists as u32 | Self::InodeFlags as u32;
}

const PREFIX_BYTES: usize = 9;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordKey(pub Vec<u8>);

impl RecordKey {
    pub fn named(ino: Ino, topic: Topic, suffix: &[u8]) -> Self {
        Self([&ino.0.to_be_bytes()[..], &[topic as u8], suffix].concat())
    }

    pub fn of(ino: Ino, topic: Topic) -> Self {
        Self::named(ino, topic, &[])
    }

    pub fn at(ino: Ino, topic: Topic, number: u64) -> Self {
        Self::named(ino, topic, &number.to_be_bytes())
    }

    /// An inode's place on one of the filesystem's lists.
    pub fn listing(list: Topic, ino: Ino) -> Self {
        Self::at(Ino::NONE, list, ino.0)
    }

    /// Every key of one topic.
    pub fn all(ino: Ino, topic: Topic) -> Range<Self> {
        let mut end = Self::of(ino, topic);
        end.0[PREFIX_BYTES - 1] += 1;
        Self::of(ino, topic)..end
    }

    pub fn span(ino: Ino, topic: Topic, numbers: Range<u64>) -> Range<Self> {
        Self::at(ino, topic, numbers.start)..Self::at(ino, topic, numbers.end)
    }

    /// The first key after this one.
    pub fn next(&self) -> Self {
        Self([&self.0[..], &[0]].concat())
    }
}

/// The inode, the topic's number and the suffix of a key.
pub fn split_key(mut key: &[u8]) -> Result<(Ino, u8, &[u8])> {
    Ok((Ino(key.try_get_u64()?), key.try_get_u8()?, key))
}

pub fn pack(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

pub fn unpack<const N: usize>(mut bytes: &[u8]) -> Result<[u64; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = bytes.try_get_u64()?;
    }
    Ok(numbers)
}

/// `count` blocks from `start` on, if their bytes can be counted.
pub fn run(start: u64, count: u64) -> Result<Range<u64>> {
    let end = start.checked_add(count).filter(|&end| count > 0 && end <= 1 << 51);
    Ok(start..end.ok_or_else(|| FsError::nonsense("map of blocks"))?)
}

pub fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// The offset and the length of some blocks.
pub fn in_bytes(blocks: &Range<u64>) -> (u64, u64) {
    (blocks.start * BLOCK_BYTES, length(blocks) * BLOCK_BYTES)
}
