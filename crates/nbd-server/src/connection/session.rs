//! What requests mean: which are valid, what they do to the disk, and how they are answered.
//!
//! Any of a connection's threads may use the session. A read's data is complete and verified
//! before its reply is made, so a failure never has to cut a reply short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::AcqRel, Ordering::Relaxed};
use std::time::{Duration, Instant};

use flexcrypt::{Error, ErrorKind};
use flexcrypt_nbd_wire::transmission::{
    ChunkHeader, MAX_PAYLOAD_BYTES, Request, SimpleReply, allocation, chunk, command, command_flag,
    errno,
};
use parking_lot::Mutex;

use super::gauge::Gauge;
use super::link::Link;
use super::negotiate::{ALLOCATION_CONTEXT_ID, Terms};

/// The most that precedes the data of a read: a chunk's header and an offset.
pub(super) const MAX_HEAD_BYTES: usize = ChunkHeader::BYTES + 8;
/// Keeps a block status reply small enough for the outbox. Clients ask again for the rest.
const MAX_EXTENTS: usize = 4096;
/// How many zeros are written at a time.
const ZEROS_BYTES: u64 = 1 << 20;

pub(super) struct Session<'a> {
    pub(super) link: &'a Link<'a>,
    terms: Terms<'a>,
    size_bytes: Arc<AtomicU64>,
    read_only: bool,
    /// Apart, because a store often absorbs writes quickly while its reads are slow.
    read_gauge: Mutex<Gauge>,
    write_gauge: Mutex<Gauge>,
    unflushed: AtomicBool,
    /// The last failure logged, so that a full or dead store does not flood the log.
    last_failure: Mutex<Option<(ErrorKind, Instant)>>,
}

/// What became of a request.
pub(super) struct Served {
    /// Nothing if the request succeeded but must be flushed before it is answered.
    pub(super) reply: Option<Reply>,
    pub(super) elapsed: Duration,
}

/// Why a request failed, as the client hears it.
#[derive(Clone, Copy)]
pub(super) struct Refusal(u32, &'static str);

impl Refusal {
    const DAMAGED: Self = Self(errno::EIO, "the data is damaged or was tampered with");
    pub(super) const NO_MEMORY: Self = Self(errno::ENOMEM, "the server is out of memory");
}

/// A whole reply, less the data of a read.
pub(super) enum Reply {
    Simple { head: [u8; SimpleReply::BYTES], data_bytes: usize },
    DataChunk { head: [u8; MAX_HEAD_BYTES], data_bytes: usize },
    OtherChunk(Vec<u8>),
}

impl Reply {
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

    pub(super) fn simple(cookie: u64, error: u32) -> Self {
        Self::Simple { head: SimpleReply { error, cookie }.encode(), data_bytes: 0 }
    }

    fn chunk(cookie: u64, kind: u16, payload: &[u8]) -> Self {
        let header = ChunkHeader { done: true, kind, cookie, length_bytes: payload.len() as u32 };
        Self::OtherChunk([&header.encode(), payload].concat())
    }
}

/// The size of the buffer that a valid request needs.
pub(super) fn data_bytes(request: &Request) -> usize {
    match request.command {
        command::READ | command::WRITE => request.length_bytes as usize,
        _ => 0,
    }
}

fn changes_disk(request: &Request) -> bool {
    matches!(request.command, command::WRITE | command::TRIM | command::WRITE_ZEROES)
}

/// Whether the request is for zeros that keep their space, which only writing them gives.
fn writes_zeros(request: &Request) -> bool {
    request.command == command::WRITE_ZEROES && request.flags & command_flag::NO_HOLE != 0
}

/// Whether the request can take long, however fast the disk is.
fn is_open_ended(request: &Request) -> bool {
    request.command == command::CACHE || writes_zeros(request)
}

/// Whether the request's reply has to wait for a flush.
pub(super) fn needs_flush(request: &Request) -> bool {
    request.command == command::FLUSH
        || (request.flags & command_flag::FUA != 0 && changes_disk(request))
}

impl<'a> Session<'a> {
    pub(super) fn new(link: &'a Link<'a>, terms: Terms<'a>) -> Self {
        Self {
            link,
            size_bytes: link.server.reach_into(terms.disk),
            read_only: terms.disk.is_read_only(),
            terms,
            read_gauge: Mutex::default(),
            write_gauge: Mutex::default(),
            unflushed: AtomicBool::new(false),
            last_failure: Mutex::new(None),
        }
    }

    /// Decides whether a request may reach the disk.
    pub(super) fn check(&self, request: &Request) -> Result<(), Refusal> {
        use command::*;
        use command_flag::*;
        if self.link.server.is_stopping() {
            return Err(Refusal(errno::ESHUTDOWN, "the server is stopping"));
        }
        let allowed_flags = match request.command {
            READ if self.terms.structured => DF,
            READ | WRITE | FLUSH | TRIM | CACHE => 0,
            WRITE_ZEROES => NO_HOLE | FAST_ZERO,
            BLOCK_STATUS if self.terms.block_status => REQ_ONE,
            BLOCK_STATUS => return Err(Refusal(errno::EINVAL, "no metadata context is selected")),
            _ => return Err(Refusal(errno::EINVAL, "unknown command")),
        };
        let size_bytes = self.size_bytes.load(Relaxed);
        let end_bytes = request.offset_bytes.checked_add(request.length_bytes.into());
        if request.flags & !(allowed_flags | FUA) != 0 {
            Err(Refusal(errno::EINVAL, "a flag does not apply to this command"))
        } else if self.read_only && changes_disk(request) {
            Err(Refusal(errno::EPERM, "the export is read-only"))
        } else if request.command != FLUSH && end_bytes.is_none_or(|end| end > size_bytes) {
            let writes = matches!(request.command, WRITE | WRITE_ZEROES);
            let error = if writes { errno::ENOSPC } else { errno::EINVAL };
            Err(Refusal(error, "the range passes the end of the export"))
        } else if data_bytes(request) > MAX_PAYLOAD_BYTES as usize {
            let overflows = request.command == READ && self.terms.structured;
            let error = if overflows { errno::EOVERFLOW } else { errno::EINVAL };
            Err(Refusal(error, "a request may carry 32 MiB at most"))
        } else if request.command == BLOCK_STATUS && request.length_bytes == 0 {
            Err(Refusal(errno::EINVAL, "the range is empty"))
        } else if writes_zeros(request) && request.flags & FAST_ZERO != 0 {
            Err(Refusal(errno::ENOTSUP, "zeros that keep their space are as slow as a write"))
        } else {
            Ok(())
        }
    }

    /// Whether requests like this one have lately been slow enough to be worth overlapping.
    pub(super) fn is_slow(&self, request: &Request) -> bool {
        is_open_ended(request) || self.gauge(request).lock().is_slow()
    }

    /// How many bytes precede the data in the reply to a successful read.
    pub(super) fn read_head_bytes(&self) -> usize {
        if self.terms.structured { MAX_HEAD_BYTES } else { SimpleReply::BYTES }
    }

    /// Carries out a checked request, other than a flush, with a buffer of [`data_bytes`].
    pub(super) fn serve(&self, request: &Request, data: &mut [u8]) -> Served {
        let started = Instant::now();
        let outcome = self.apply(request, data);
        let elapsed = started.elapsed();
        if !is_open_ended(request) {
            self.gauge(request).lock().record(data.len(), elapsed);
        }
        if changes_disk(request) {
            self.unflushed.swap(true, AcqRel);
        }
        let reply = match outcome {
            Ok(_) if needs_flush(request) => None,
            Ok(reply) => Some(reply),
            // The volume has logged this one itself, with the offset.
            Err(error)
                if request.command == command::READ && error.kind() == ErrorKind::Damaged =>
            {
                Some(self.refuse(request, Refusal::DAMAGED))
            }
            Err(error) => Some(self.refuse(request, self.report(&error))),
        };
        Served { reply, elapsed }
    }

    fn apply(&self, request: &Request, data: &mut [u8]) -> Result<Reply, Error> {
        let disk = self.terms.disk;
        let (offset, length) = (request.offset_bytes, u64::from(request.length_bytes));
        match request.command {
            command::READ if length == 0 && self.terms.structured => {
                return Ok(Reply::chunk(request.cookie, chunk::NONE, &[]));
            }
            _ if length == 0 => {}
            command::READ => return disk.read(offset, data).map(|()| self.read_reply(request)),
            command::WRITE => disk.write(offset, data)?,
            _ if writes_zeros(request) => self.write_zeros(offset, length)?,
            command::TRIM | command::WRITE_ZEROES => disk.zero(offset, length)?,
            command::BLOCK_STATUS => return self.block_status(request),
            command::CACHE => disk.prefetch(offset, length)?,
            other => unreachable!("command {other} is not for the disk"),
        }
        Ok(Reply::simple(request.cookie, 0))
    }

    fn write_zeros(&self, offset: u64, length: u64) -> Result<(), Error> {
        let (mut zeros, mut at, end) = (Vec::new(), offset, offset + length);
        while at < end {
            // Pieces meet between flakes, since part of a damaged flake cannot be written.
            let count = if length > ZEROS_BYTES { ZEROS_BYTES - at % ZEROS_BYTES } else { length };
            // The disk leaves garbage in it.
            zeros.clear();
            zeros.resize(count.min(end - at) as usize, 0);
            self.terms.disk.write(at, &mut zeros)?;
            at += count;
        }
        Ok(())
    }

    fn read_reply(&self, request: &Request) -> Reply {
        let (cookie, data_bytes) = (request.cookie, request.length_bytes as usize);
        if !self.terms.structured {
            return Reply::Simple { head: SimpleReply { error: 0, cookie }.encode(), data_bytes };
        }
        let length_bytes = request.length_bytes + 8;
        let header = ChunkHeader { done: true, kind: chunk::OFFSET_DATA, cookie, length_bytes };
        let mut head = [0; MAX_HEAD_BYTES];
        head[..ChunkHeader::BYTES].copy_from_slice(&header.encode());
        head[ChunkHeader::BYTES..].copy_from_slice(&request.offset_bytes.to_be_bytes());
        Reply::DataChunk { head, data_bytes }
    }

    fn block_status(&self, request: &Request) -> Result<Reply, Error> {
        let limit = if request.flags & command_flag::REQ_ONE != 0 { 1 } else { MAX_EXTENTS };
        let mut left = u64::from(request.length_bytes);
        let mut payload = ALLOCATION_CONTEXT_ID.to_be_bytes().to_vec();
        for extent in self.terms.disk.extents(request.offset_bytes, left, limit)?.iter().take(limit)
        {
            let length = extent.length_bytes.min(left);
            left -= length;
            let status = if extent.written { 0 } else { allocation::HOLE | allocation::ZERO };
            if length > 0 {
                payload.extend((length as u32).to_be_bytes());
                payload.extend(status.to_be_bytes());
            }
        }
        Ok(Reply::chunk(request.cookie, chunk::BLOCK_STATUS, &payload))
    }

    /// Flushes the disk, and returns the error number for the replies: zero on success.
    pub(super) fn flush(&self) -> u32 {
        if self.read_only {
            return 0;
        }
        self.unflushed.swap(false, AcqRel);
        self.terms.disk.flush().map_or_else(|error| self.report(&error).0, |()| 0)
    }

    /// Many clients leave without a flush, and their users still expect the data to be safe.
    pub(super) fn flush_on_leaving(&self) {
        if self.unflushed.load(Relaxed) {
            self.flush();
        }
    }

    pub(super) fn refuse(&self, request: &Request, Refusal(error, message): Refusal) -> Reply {
        if !self.terms.structured {
            return Reply::simple(request.cookie, error);
        }
        let length = (message.len() as u16).to_be_bytes();
        let payload = [&error.to_be_bytes()[..], &length, message.as_bytes()].concat();
        Reply::chunk(request.cookie, chunk::ERROR, &payload)
    }

    /// Logs a failure of the disk. Its text may name local paths, so the client gets another.
    fn report(&self, error: &Error) -> Refusal {
        let kind = error.kind();
        let mut last = self.last_failure.lock();
        let repeated = last.is_some_and(|(last, at)| last == kind && at.elapsed().as_secs() < 1);
        if !repeated {
            *last = Some((kind, Instant::now()));
            tracing::error!("a request failed: {error}");
        }
        match kind {
            ErrorKind::Damaged => Refusal::DAMAGED,
            ErrorKind::NoSpace => Refusal(errno::ENOSPC, "the volume's store is full"),
            ErrorKind::NoMemory => Refusal::NO_MEMORY,
            // That includes a volume that turned read-only: the export was offered as writable.
            _ => Refusal(errno::EIO, "the volume failed; see the server's log"),
        }
    }

    fn gauge(&self, request: &Request) -> &Mutex<Gauge> {
        if changes_disk(request) { &self.write_gauge } else { &self.read_gauge }
    }
}
