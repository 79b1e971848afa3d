//! What the answers to the kernel's requests have in common.

use std::sync::Arc;
use std::time::Duration;

use fuser::{Generation, ReplyEmpty, ReplyEntry, ReplyXattr};
use rustix::fs::FileType;

use super::Folder;
use super::convert::attributes;
use crate::fs::{Entry, Filesystem, Ino, Inode, Result};

pub const CACHE_TIME: Duration = Duration::from_secs(24 * 3600);
/// No inode number is used twice.
pub const GENERATION: Generation = Generation(0);

pub(super) struct Server(pub Arc<Folder>);

/// Runs a request, and answers with its error, or else as `$answer` says.
macro_rules! answer {
    ($server:expr, $reply:ident, $request:expr, $value:pat => $answer:expr) => {
        match $server.run($request) {
            Ok($value) => $answer,
            Err(errno) => $reply.error(errno),
        }
    };
}
pub(super) use answer;

impl Server {
    pub fn run<T>(
        &self,
        request: impl FnOnce(&Filesystem) -> Result<T>,
    ) -> std::result::Result<T, fuser::Errno> {
        self.0.gate.pass(|| request(&self.0.filesystem))
    }

    pub fn done(&self, reply: ReplyEmpty, request: impl FnOnce(&Filesystem) -> Result<()>) {
        answer!(self, reply, request, () => reply.ok());
    }

    pub fn entry(&self, reply: ReplyEntry, request: impl FnOnce(&Filesystem) -> Result<Inode>) {
        answer!(self, reply, request, it => reply.entry(&CACHE_TIME, &attributes(&it), GENERATION));
    }

    /// A `size` of 0 asks for the length.
    pub fn sized(&self, reply: ReplyXattr, size: u32, request: impl FnOnce() -> Result<Vec<u8>>) {
        answer!(self, reply, |_| request(), bytes => match bytes.len() as u32 {
            length if size == 0 => reply.size(length),
            length if length > size => reply.error(fuser::Errno::ERANGE),
            _ => reply.data(&bytes),
        });
    }
}

/// Up to `limit` entries from a position on, with `.` and `..` first.
pub fn listing(
    filesystem: &Filesystem,
    folder: Ino,
    from: u64,
    limit: usize,
) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for position in from..2 {
        let ino = if position == 0 { folder } else { filesystem.inode(folder)?.parent };
        let name = vec![b'.'; position as usize + 1];
        entries.push(Entry { position, ino, kind: FileType::Directory, name });
    }
    entries.extend(filesystem.entries(folder, from, limit.max(1))?);
    Ok(entries)
}
