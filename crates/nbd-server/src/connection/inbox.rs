//! Bytes that have come from the client and wait to be served.
//!
//! One system call brings in many pipelined requests, and a small write is served from where it
//! landed. The data of a large write bypasses the inbox as far as possible.

use std::io;

use flexcrypt_nbd_wire::transmission::NbdRequest;

use super::link::ClientLink;

/// The most data that a request can have and still need no pooled buffer.
pub(super) const SMALL_BYTES: usize = 64 << 10;
const CAPACITY_BYTES: usize = 2 * SMALL_BYTES;

pub(super) struct Inbox {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
    /// After one large write the next is likely, and reading ahead would mean copying its data.
    expect_large: bool,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self { bytes: vec![0; CAPACITY_BYTES].into(), start: 0, end: 0, expect_large: false }
    }

    pub(super) fn len(&self) -> usize {
        self.end - self.start
    }

    /// Waits until `length` bytes are here, which is at most [`SMALL_BYTES`].
    pub(super) fn fill(&mut self, link: &ClientLink<'_>, length: usize) -> io::Result<()> {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.len());
        let limit = match std::mem::take(&mut self.expect_large) {
            true => length.max(NbdRequest::BYTES),
            false => CAPACITY_BYTES,
        };
        while self.end < length {
            self.end += link.receive_some(&mut self.bytes[self.end..limit])?;
        }
        Ok(())
    }

    /// Consumes bytes that are here already.
    pub(super) fn take(&mut self, length: usize) -> &mut [u8] {
        let taken = &mut self.bytes[self.start..self.end][..length];
        self.start += length;
        taken
    }

    /// Fills `data` with what is here, and then straight from the client.
    pub(super) fn receive_into(
        &mut self,
        link: &ClientLink<'_>,
        data: &mut [u8],
    ) -> io::Result<()> {
        self.expect_large = data.len() > SMALL_BYTES;
        let (here, missing) = data.split_at_mut(data.len().min(self.len()));
        here.copy_from_slice(self.take(here.len()));
        link.receive_all(missing)
    }
}
