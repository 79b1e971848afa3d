//! What the answers to the kernel's requests have in common.

use std::sync::Arc;
use std::time::Duration;

use flexcrypt_fs::{Ino, Inode, Result};
use fuser::{
    Errno, FileAttr, INodeNo, OpenFlags, ReplyAttr, ReplyCreate, ReplyEmpty, ReplyEntry, ReplyXattr,
};

use super::MountedFolder;
use super::relay::Pace;
use crate::convert::generation;

pub const CACHE_TIME: Duration = Duration::from_secs(24 * 3600);

pub(super) struct FolderServer(pub Arc<MountedFolder>);

/// Takes a turn, runs `$request` on the folder, and answers with its error or as `$answer` says.
macro_rules! serve {
    ($server:ident, $pace:expr, $reply:ident, $request:expr, $value:pat => $answer:expr) => {{
        let _turn = $server.0.relay.begin($pace);
        $crate::gate::answer!($reply, $server.run($request), $value => $answer)
    }};
}
pub(super) use serve;

impl FolderServer {
    pub fn run<T>(&self, request: impl FnOnce(&MountedFolder) -> Result<T>) -> Result<T, Errno> {
        self.0.gate.pass(|| request(&self.0))
    }

    /// The kernel wants no answer to this.
    pub fn forget_all(&self, counts: impl IntoIterator<Item = (INodeNo, u64)>) {
        let _turn = self.0.relay.begin(Pace::Quick);
        let _ = self.run(|folder| {
            counts.into_iter().for_each(|(ino, count)| folder.filesystem.forget(Ino(ino.0), count));
            Ok(())
        });
    }

    pub fn done(
        &self,
        pace: Pace,
        reply: ReplyEmpty,
        request: impl FnOnce(&MountedFolder) -> Result<()>,
    ) {
        serve!(self, pace, reply, request, () => reply.ok());
    }

    pub fn attributes(
        &self,
        reply: ReplyAttr,
        request: impl FnOnce(&MountedFolder) -> Result<Inode>,
    ) {
        serve!(self, Pace::Quick, reply, request, inode => reply.attr(&CACHE_TIME, &self.0.show(&inode)));
    }

    pub fn entry(&self, reply: ReplyEntry, request: impl FnOnce(&MountedFolder) -> Result<Inode>) {
        serve!(self, Pace::Quick, reply, request, inode => {
            reply.entry(&CACHE_TIME, &self.0.show(&inode), generation(&inode))
        });
    }

    pub fn created(
        &self,
        reply: ReplyCreate,
        flags: i32,
        make: impl FnOnce(&MountedFolder) -> Result<Inode>,
    ) {
        let create = |folder: &MountedFolder| {
            let inode = make(folder)?;
            Ok((folder.open(&inode, OpenFlags(flags))?, inode))
        };
        serve!(self, Pace::Quick, reply, create, ((handle, how), inode) => {
            // The kernel takes a link from a file that it has asked to be nameless.
            let shown = FileAttr { nlink: 1, ..self.0.show(&inode) };
            reply.created(&CACHE_TIME, &shown, generation(&inode), handle, how)
        });
    }

    /// A `size` of 0 asks for the length.
    pub fn sized(
        &self,
        reply: ReplyXattr,
        size: u32,
        request: impl FnOnce(&MountedFolder) -> Result<Vec<u8>>,
    ) {
        serve!(self, Pace::Quick, reply, request, bytes => match bytes.len() as u32 {
            length if size == 0 => reply.size(length),
            length if length > size => reply.error(Errno::ERANGE),
            _ => reply.data(&bytes),
        });
    }
}
