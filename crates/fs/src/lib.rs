//! A POSIX filesystem in a volume. It knows nothing of FUSE, and leaves permissions to its caller.
//! This crate is internal to FlexCrypt and has no stable API.
//!
//! The namespace is one B-tree, which is kept twice. File data lies in extents of whole flakes, and
//! is overwritten in place. After a power cut the namespace is as of some commit, and no file shows
//! bytes that were never written to it.
//!
//! Each folder uses only those after it: `files` (operations, locks, files in use), `namespace`
//! (records, free space, commits), `pages` (the B-tree's blocks), `format` (the records' bytes).

#![forbid(unsafe_code)]

mod error;
mod files;
mod format;
mod namespace;
mod pages;
#[cfg(test)]
mod tests;

pub use error::{FsError, Result};
pub use files::{
    Filesystem, InodeChanges, MAX_PINS, NewFile, Renaming, XattrPresence, files_in, mend,
    zero_steps,
};
pub use format::{
    ACCESS_ACL, BLOCK_BYTES, CAPABILITIES, DEFAULT_ACL, DirEntry, FileCiphers, Ino, Inode,
    MAX_NAME_BYTES, Timestamp,
};
pub use namespace::{SpaceUsage, check_size};
