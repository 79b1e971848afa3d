//! What requests mean: which are valid, what they do to the disk, and how they are answered.

use std::sync::Arc;

use flexcrypt::{ErrorKind, Result};
use flexcrypt_blockdev::dispatch::{DiskHandle, DiskRequest, Outcome, buffer};
use flexcrypt_blockdev::{Buffer, Disk};
use flexcrypt_nbd_wire::transmission::{
    ChunkHeader, MAX_PAYLOAD_BYTES, NbdRequest, SimpleReply, allocation, chunk, command,
    command_flag, errno,
};

use super::negotiate::{ALLOCATION_CONTEXT_ID, ExportTerms};

/// The most that precedes the data of a read: a chunk's header and an offset.
const MAX_HEAD_BYTES: usize = ChunkHeader::BYTES + 8;
/// Keeps a block status reply small. Clients ask again for the rest.
const MAX_EXTENTS: usize = 4096;

pub(super) struct RequestHandler {
    terms: ExportTerms,
    read_only: bool,
}

/// Why a request failed, as the client hears it.
#[derive(Clone, Copy)]
pub(super) struct RequestError(u32, &'static str);

impl RequestError {
    pub(super) const NO_MEMORY: Self = Self(errno::ENOMEM, "the server is out of memory");
    pub(super) const STOPPING: Self = Self(errno::ESHUTDOWN, "the server is stopping");

    pub(super) fn of(failure: ErrorKind) -> Self {
        match failure {
            ErrorKind::Damaged => Self(errno::EIO, "the data is damaged or was tampered with"),
            ErrorKind::NoSpace => Self(errno::ENOSPC, "the volume's store is full"),
            ErrorKind::NoMemory => Self::NO_MEMORY,
            // That includes a volume that turned read-only: the export was offered as writable.
            _ => Self(errno::EIO, "the volume failed; see the server's log"),
        }
    }
}

/// A whole reply, less the data of a read or the extents of a block status.
pub(super) enum ReplyHead {
    Short([u8; MAX_HEAD_BYTES], usize),
    Long(Vec<u8>),
}

impl ReplyHead {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Short(bytes, length) => &bytes[..*length],
            Self::Long(bytes) => bytes,
        }
    }

    fn short(first: &[u8], second: &[u8]) -> Self {
        let (mut bytes, length) = ([0; MAX_HEAD_BYTES], first.len() + second.len());
        bytes[..first.len()].copy_from_slice(first);
        bytes[first.len()..length].copy_from_slice(second);
        Self::Short(bytes, length)
    }

    fn simple(cookie: u64, error: u32) -> Self {
        Self::short(&SimpleReply { error, cookie }.encode(), &[])
    }
}

fn chunk_header(cookie: u64, kind: u16, payload_bytes: usize) -> [u8; ChunkHeader::BYTES] {
    ChunkHeader { flags: chunk::DONE, kind, cookie, length_bytes: payload_bytes as u32 }.encode()
}

/// The most memory that the data of a request, or of its reply, takes.
pub(super) fn memory_bytes(request: &NbdRequest) -> usize {
    match request.command {
        command::READ | command::WRITE => request.length_bytes as usize,
        command::BLOCK_STATUS => 8 * (MAX_EXTENTS + 1),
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

impl RequestHandler {
    pub(super) fn new(terms: ExportTerms) -> Self {
        Self { read_only: terms.handle.disk().is_read_only(), terms }
    }

    pub(super) fn handle(&self) -> &Arc<DiskHandle> {
        &self.terms.handle
    }

    /// Decides whether a request may reach the disk.
    pub(super) fn check(&self, request: &NbdRequest) -> Result<(), RequestError> {
        use command::*;
        use command_flag::*;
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
        let is_inside = self.handle().covers(request.offset_bytes, request.length_bytes.into());
        if request.flags & !(allowed_flags | FUA) != 0 {
            Err(RequestError(errno::EINVAL, "a flag does not apply to this command"))
        } else if self.read_only && changes_disk(request) {
            Err(RequestError(errno::EPERM, "the export is read-only"))
        } else if request.command != FLUSH && !is_inside {
            let writes = matches!(request.command, WRITE | WRITE_ZEROES);
            let error = if writes { errno::ENOSPC } else { errno::EINVAL };
            Err(RequestError(error, "the range passes the end of the export"))
        } else if memory_bytes(request) > MAX_PAYLOAD_BYTES as usize {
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

    /// What a checked request asks of the disk. `data` is that of a write.
    pub(super) fn work(&self, request: &NbdRequest, data: Buffer) -> DiskRequest {
        let (offset_bytes, length_bytes) = (request.offset_bytes, u64::from(request.length_bytes));
        match request.command {
            command::FLUSH => DiskRequest::Flush,
            // It still counts as a change, so that FUA makes it a flush.
            _ if length_bytes == 0 => {
                DiskRequest::call(changes_disk(request), |_| Ok(Buffer::default()))
            }
            command::READ => DiskRequest::Read { offset_bytes, length: length_bytes as usize },
            command::WRITE => DiskRequest::Write { offset_bytes, data },
            command::TRIM | command::WRITE_ZEROES => {
                DiskRequest::Zero { offset_bytes, length_bytes, keeps_space: writes_zeros(request) }
            }
            command::BLOCK_STATUS => {
                let request = *request;
                DiskRequest::call(false, move |disk| block_status(disk, &request))
            }
            command::CACHE => DiskRequest::call(false, move |disk| {
                disk.prefetch(offset_bytes, length_bytes).map(|()| Buffer::default())
            }),
            other => unreachable!("command {other} passed the check"),
        }
    }

    /// The reply to a request whose work has ended.
    pub(super) fn reply(&self, request: &NbdRequest, outcome: Outcome) -> (ReplyHead, Buffer) {
        let head = match (&outcome, request.command) {
            (Err(failure), _) => self.refuse(request, RequestError::of(*failure)),
            (Ok(_), command::READ) => self.read_head(request),
            (Ok(data), command::BLOCK_STATUS) => ReplyHead::short(
                &chunk_header(request.cookie, chunk::BLOCK_STATUS, data.len()),
                &[],
            ),
            (Ok(_), _) => ReplyHead::simple(request.cookie, 0),
        };
        (head, outcome.unwrap_or_default())
    }

    /// What precedes the data of a successful read.
    pub(super) fn read_head(&self, request: &NbdRequest) -> ReplyHead {
        let NbdRequest { cookie, offset_bytes, length_bytes, .. } = *request;
        match length_bytes as usize {
            _ if !self.terms.structured => ReplyHead::simple(cookie, 0),
            0 => ReplyHead::short(&chunk_header(cookie, chunk::NONE, 0), &[]),
            length => ReplyHead::short(
                &chunk_header(cookie, chunk::OFFSET_DATA, length + 8),
                &offset_bytes.to_be_bytes(),
            ),
        }
    }

    pub(super) fn refuse(
        &self,
        request: &NbdRequest,
        RequestError(error, message): RequestError,
    ) -> ReplyHead {
        if !self.terms.structured {
            return ReplyHead::simple(request.cookie, error);
        }
        let header = chunk_header(request.cookie, chunk::ERROR, 6 + message.len());
        let length = (message.len() as u16).to_be_bytes();
        ReplyHead::Long([&header[..], &error.to_be_bytes(), &length, message.as_bytes()].concat())
    }
}

fn block_status(disk: &dyn Disk, request: &NbdRequest) -> Result<Buffer> {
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
    let mut data = buffer(payload.len())?;
    data.copy_from_slice(&payload);
    Ok(data)
}
