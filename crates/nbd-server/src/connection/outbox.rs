//! Replies that wait to leave in one system call.
//!
//! The outbox holds only whole replies. Its owner sends them before it waits for anything.

use std::io;
use std::time::Duration;

use super::handler::{MAX_HEAD_BYTES, NbdReply};
use super::inbox::SMALL_BYTES;
use super::link::ClientLink;

const CAPACITY_BYTES: usize = 2 * SMALL_BYTES;
/// Holding replies for longer than this leaves the client idle to save little.
const MAX_DELAY: Duration = Duration::from_micros(25);

pub(super) struct Outbox<'a> {
    link: &'a ClientLink<'a>,
    bytes: Box<[u8]>,
    end: usize,
    /// The disk's time that went into the replies held.
    delay: Duration,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(link: &'a ClientLink<'a>) -> Self {
        Self { link, bytes: vec![0; CAPACITY_BYTES].into(), end: 0, delay: Duration::ZERO }
    }

    /// Room for the data of a small read, placed so that a head of `head_bytes` can precede it.
    pub(super) fn reserve(&mut self, head_bytes: usize, length: usize) -> io::Result<&mut [u8]> {
        self.make_room(MAX_HEAD_BYTES + length)?;
        Ok(&mut self.bytes[self.end + head_bytes..][..length])
    }

    /// Adds the reply to a read whose data lies in the room just reserved.
    pub(super) fn push_reserved(&mut self, reply: &NbdReply) {
        self.append(reply.head());
        self.end += reply.data_bytes();
    }

    /// Adds a reply that has no data from the disk.
    pub(super) fn push(&mut self, reply: &NbdReply) -> io::Result<()> {
        self.make_room(reply.head().len())?;
        self.append(reply.head());
        Ok(())
    }

    /// Notes the time that a request took, and sends the replies if they have waited enough.
    pub(super) fn age(&mut self, elapsed: Duration) -> io::Result<()> {
        self.delay += elapsed;
        if self.delay >= MAX_DELAY { self.send() } else { Ok(()) }
    }

    pub(super) fn send(&mut self) -> io::Result<()> {
        self.delay = Duration::ZERO;
        match std::mem::take(&mut self.end) {
            0 => Ok(()),
            end => self.link.send(&self.bytes[..end], &[]),
        }
    }

    fn make_room(&mut self, length: usize) -> io::Result<()> {
        if self.end + length > CAPACITY_BYTES { self.send() } else { Ok(()) }
    }

    fn append(&mut self, bytes: &[u8]) {
        self.bytes[self.end..][..bytes.len()].copy_from_slice(bytes);
        self.end += bytes.len();
    }
}
