//! What requests mean: which are valid, what they do to the disk, and how they are answered.
//!
//! Any of a connection's threads may use the handler. A read's data is complete and verified
//! before its reply is made, so a failure never has to cut a reply short.

use std::time::Duration;

use flexcrypt::{Error, ErrorKind};
use flexcrypt_blockdev::Disk;
use flexcrypt_blockdev::dispatch::{DiskHandle, RequestClass};
use flexcrypt_nbd_wire::transmission::{
    ChunkHeader, MAX_PAYLOAD_BYTES, NbdRequest, SimpleReply, allocation, chunk, command,
    command_flag, errno,
};

use super::negotiate::{ALLOCATION_CONTEXT_ID, ExportTerms};
use crate::context::ServerContext;

/// The most that precedes the data of a read: a chunk's header and an offset.
pub(super) const MAX_HEAD_BYTES: usize = ChunkHeader::BYTES + 8;
/// Keeps a block status reply small enough for the outbox. Clients ask again for the rest.
const MAX_EXTENTS: usize = 4096;

pub(super) struct RequestHandler<'a> {
    server: &'a ServerContext,
    pub(super) disk: DiskHandle<'a>,
    terms: ExportTerms<'a>,
    read_only: bool,
}

/// Why a request failed, as the client hears it.
#[derive(Clone, Copy)]
pub(super) struct RequestError(u32, &'static str);

impl RequestError {
    pub(super) const NO_MEMORY: Self = Self(errno::ENOMEM, "the server is out of memory");

    fn of(failure: ErrorKind) -> Self {
        match failure {
            ErrorKind::Damaged => Self(errno::EIO, "the data is damaged or was tampered with"),
            ErrorKind::NoSpace => Self(errno::ENOSPC, "the volume's store is full"),
            ErrorKind::NoMemory => Self::NO_MEMORY,
            // That includes a volume that turned read-only: the export was offered as writable.
            _ => Self(errno::EIO, "the volume failed; see the server's log"),
        }
    }
}

/// The replies to the requests that one flush was for.
pub(super) fn flush_replies(
    cookies: &[u64],
    flushed: Result<(), ErrorKind>,
) -> impl Iterator<Item = u8> {
    let error = flushed.map_or_else(|failure| RequestError::of(failure).0, |()| 0);
    cookies.iter().flat_map(move |&cookie| SimpleReply { error, cookie }.encode())
}

/// A whole reply, less the data of a read.
pub(super) enum NbdReply {
    Simple { head: [u8; SimpleReply::BYTES], data_bytes: usize },
    DataChunk { head: [u8; MAX_HEAD_BYTES], data_bytes: usize },
    OtherChunk(Vec<u8>),
}

impl NbdReply {
    pub(super) fn head(&self) -> &[u8] {
        match self {
            Self::Simple { head, .. } => head,
            Self::DataChunk { head, .. } => head,
            Self::OtherChunk(bytes) => bytes,
        }
    }

    /// How much of the request's buffer follows the head.
    pub(super) fn data_bytes(&self) -> usize {
        match self {
            Self::Simple { data_bytes, .. } | Self::DataChunk { data_bytes, .. } => *data_bytes,
            Self::OtherChunk(_) => 0,
        }
    }

    fn simple(cookie: u64, error: u32) -> Self {
        Self::Simple { head: SimpleReply { error, cookie }.encode(), data_bytes: 0 }
    }

    fn chunk(cookie: u64, kind: u16, payload: &[u8]) -> Self {
        let header =
            ChunkHeader { flags: chunk::DONE, kind, cookie, length_bytes: payload.len() as u32 };
        Self::OtherChunk([&header.encode(), payload].concat())
    }
}

/// The size of the buffer that a valid request needs.
pub(super) fn data_bytes(request: &NbdRequest) -> usize {
    match request.command {
        command::READ | command::WRITE => request.length_bytes as usize,
        _ => 0,
    }
}

fn changes_disk(request: &NbdRequest) -> bool {
    matches!(request.command, command::WRITE | command::TRIM | command::WRITE_ZEROES)
}

/// Whether the request is for zeros that keep their space, which only writing them gives.
fn writes_zeros(request: &NbdRequest) -> bool {
    request.command == command::WRITE_ZEROES && request.flags & command_flag::NO_HOLE != 0
}

fn class(request: &NbdRequest) -> RequestClass {
    let is_open_ended = request.command == command::CACHE || writes_zeros(request);
    RequestClass { changes_disk: changes_disk(request), is_open_ended }
}

/// Whether the request's reply has to wait for a flush.
pub(super) fn needs_flush(request: &NbdRequest) -> bool {
    request.command == command::FLUSH
        || (request.flags & command_flag::FUA != 0 && changes_disk(request))
}

impl<'a> RequestHandler<'a> {
    pub(super) fn new(server: &'a ServerContext, terms: ExportTerms<'a>) -> Self {
        let disk = DiskHandle::new(terms.disk, &server.visible_sizes);
        Self { server, disk, read_only: terms.disk.is_read_only(), terms }
    }

    /// Decides whether a request may reach the disk.
    pub(super) fn check(&self, request: &NbdRequest) -> Result<(), RequestError> {
        use command::*;
        use command_flag::*;
        if self.server.is_stopping() {
            return Err(RequestError(errno::ESHUTDOWN, "the server is stopping"));
        }
        let allowed_flags = match request.command {
            READ if self.terms.structured => DF,
            READ | WRITE | FLUSH | TRIM | CACHE => 0,
            WRITE_ZEROES => NO_HOLE | FAST_ZERO,
            BLOCK_STATUS if self.terms.block_status => REQ_ONE,
            BLOCK_STATUS => {
                return Err(RequestError(errno::EINVAL, "no metadata context is selected"));
            }
            _ => return Err(RequestError(errno::EINVAL, "unknown command")),
        };
        let size_bytes = self.disk.visible_size_bytes();
        let end_bytes = request.offset_bytes.checked_add(request.length_bytes.into());
        if request.flags & !(allowed_flags | FUA) != 0 {
            Err(RequestError(errno::EINVAL, "a flag does not apply to this command"))
        } else if self.read_only && changes_disk(request) {
            Err(RequestError(errno::EPERM, "the export is read-only"))
        } else if request.command != FLUSH && end_bytes.is_none_or(|end| end > size_bytes) {
            let writes = matches!(request.command, WRITE | WRITE_ZEROES);
            let error = if writes { errno::ENOSPC } else { errno::EINVAL };
            Err(RequestError(error, "the range passes the end of the export"))
        } else if data_bytes(request) > MAX_PAYLOAD_BYTES as usize {
            let overflows = request.command == READ && self.terms.structured;
            let error = if overflows { errno::EOVERFLOW } else { errno::EINVAL };
            Err(RequestError(error, "a request may carry 32 MiB at most"))
        } else if request.command == BLOCK_STATUS && request.length_bytes == 0 {
            Err(RequestError(errno::EINVAL, "the range is empty"))
        } else if writes_zeros(request) && request.flags & FAST_ZERO != 0 {
            Err(RequestError(errno::ENOTSUP, "zeros that keep their space are as slow as a write"))
        } else {
            Ok(())
        }
    }

    /// Whether requests like this one have lately been slow enough to be worth overlapping.
    pub(super) fn is_slow(&self, request: &NbdRequest) -> bool {
        self.disk.is_slow(class(request))
    }

    /// How many bytes precede the data in the reply to a successful read.
    pub(super) fn read_head_bytes(&self) -> usize {
        if self.terms.structured { MAX_HEAD_BYTES } else { SimpleReply::BYTES }
    }

    /// Carries out a checked request, other than a flush, with a buffer of [`data_bytes`].
    /// Gives no reply if it succeeded but must be flushed first, and says how long the disk took.
    pub(super) fn serve(
        &self,
        request: &NbdRequest,
        data: &mut [u8],
    ) -> (Option<NbdReply>, Duration) {
        let (outcome, elapsed) =
            self.disk.perform(class(request), data.len(), |disk| self.apply(disk, request, data));
        let failure = match outcome {
            Ok(reply) => return ((!needs_flush(request)).then_some(reply), elapsed),
            Err(error) => match (request.command, error.kind()) {
                // The volume has logged this one itself, with the offset.
                (command::READ, ErrorKind::Damaged) => ErrorKind::Damaged,
                _ => self.disk.report(&error),
            },
        };
        (Some(self.refuse(request, RequestError::of(failure))), elapsed)
    }

    fn apply(
        &self,
        disk: &dyn Disk,
        request: &NbdRequest,
        data: &mut [u8],
    ) -> Result<NbdReply, Error> {
        let (offset, length) = (request.offset_bytes, u64::from(request.length_bytes));
        match request.command {
            command::READ if length == 0 && self.terms.structured => {
                return Ok(NbdReply::chunk(request.cookie, chunk::NONE, &[]));
            }
            _ if length == 0 => {}
            command::READ => return disk.read(offset, data).map(|()| self.read_reply(request)),
            command::WRITE => disk.write(offset, data)?,
            _ if writes_zeros(request) => disk.write_zeros(offset, length)?,
            command::TRIM | command::WRITE_ZEROES => disk.zero(offset, length)?,
            command::BLOCK_STATUS => return Self::block_status(disk, request),
            command::CACHE => disk.prefetch(offset, length)?,
            other => unreachable!("command {other} is not for the disk"),
        }
        Ok(NbdReply::simple(request.cookie, 0))
    }

    fn read_reply(&self, request: &NbdRequest) -> NbdReply {
        let (cookie, data_bytes) = (request.cookie, request.length_bytes as usize);
        if !self.terms.structured {
            return NbdReply::Simple {
                head: SimpleReply { error: 0, cookie }.encode(),
                data_bytes,
            };
        }
        let length_bytes = request.length_bytes + 8;
        let header =
            ChunkHeader { flags: chunk::DONE, kind: chunk::OFFSET_DATA, cookie, length_bytes };
        let mut head = [0; MAX_HEAD_BYTES];
        head[..ChunkHeader::BYTES].copy_from_slice(&header.encode());
        head[ChunkHeader::BYTES..].copy_from_slice(&request.offset_bytes.to_be_bytes());
        NbdReply::DataChunk { head, data_bytes }
    }

    fn block_status(disk: &dyn Disk, request: &NbdRequest) -> Result<NbdReply, Error> {
        let limit = if request.flags & command_flag::REQ_ONE != 0 { 1 } else { MAX_EXTENTS };
        let mut left = u64::from(request.length_bytes);
        let mut payload = ALLOCATION_CONTEXT_ID.to_be_bytes().to_vec();
        for extent in disk.extents(request.offset_bytes, left, limit)?.iter().take(limit) {
            let length = extent.length_bytes.min(left);
            left -= length;
            let status = if extent.written { 0 } else { allocation::HOLE | allocation::ZERO };
            if length > 0 {
                payload.extend((length as u32).to_be_bytes());
                payload.extend(status.to_be_bytes());
            }
        }
        Ok(NbdReply::chunk(request.cookie, chunk::BLOCK_STATUS, &payload))
    }

    pub(super) fn refuse(
        &self,
        request: &NbdRequest,
        RequestError(error, message): RequestError,
    ) -> NbdReply {
        if !self.terms.structured {
            return NbdReply::simple(request.cookie, error);
        }
        let length = (message.len() as u16).to_be_bytes();
        let payload = [&error.to_be_bytes()[..], &length, message.as_bytes()].concat();
        NbdReply::chunk(request.cookie, chunk::ERROR, &payload)
    }
}
