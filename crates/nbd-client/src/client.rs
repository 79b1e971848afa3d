//! Block operations as NBD requests: cut to the server's limits, and overlapped.
//!
//! A call returns only when none of its requests is in flight, even if one failed, so a later
//! write or flush cannot overtake them. Only the loss of the connection cuts that short.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use flexcrypt_core::BlockDevice;
use flexcrypt_nbd_wire::handshake::export_flag;
use flexcrypt_nbd_wire::tls::{TlsSession, client_session};
use flexcrypt_nbd_wire::transmission::{NbdRequest, command, errno};

use crate::link::{ReplyTicket, ServerLink};
use crate::negotiate::{ExportInfo, negotiate};
use crate::transport::NbdTransport;
use crate::{NbdRoute, chunks};

/// For connecting, and again for the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Long, because a flush may have gigabytes to write, and giving up cannot be undone.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// The most that one call keeps in flight.
const WINDOW_REQUESTS: usize = 128;
const WINDOW_BYTES: usize = 8 << 20;
const TRIM_BYTES: u64 = 1 << 30;
const MAP_BYTES: u64 = 1 << 30;

/// What a client means to do with an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Send nothing but reads.
    ReadOnly,
    /// Needs an export that takes writes and flushes.
    ReadWrite,
    /// Like `ReadOnly`, and lets [`Client::zero_map`] ask the server where the zeros are.
    Image,
}

/// An open export. Requests of all threads share one connection, and do not wait for each other.
pub struct Client {
    connection: LinkThreads,
    export: ExportInfo,
    mode: Mode,
}

/// A link and its threads, which end when this is dropped.
struct LinkThreads {
    link: Arc<ServerLink>,
    threads: Vec<JoinHandle<()>>,
}

/// One request, with the data that it sends and the place for the data that it gets.
struct RequestPart<'a> {
    request: NbdRequest,
    payload: &'a [u8],
    buffer: &'a mut [u8],
}

impl Client {
    /// Connects to a server and opens its export.
    pub fn connect(route: &NbdRoute, mode: Mode) -> io::Result<Self> {
        let timeout = route.uri.timeout.unwrap_or(CONNECT_TIMEOUT);
        let tls = route.uri.tls.as_ref();
        let tls = tls.map(|tls| client_session(&tls.certificates, &tls.hostname)).transpose()?;
        let transport = NbdTransport::connect(&route.endpoint, timeout)?;
        let link =
            ServerLink::new(transport, timeout, route.uri.timeout.unwrap_or(REQUEST_TIMEOUT));
        Self::start(link, tls, &route.uri.export, mode)
    }

    /// Opens the default export of the server at the other end of `stream`.
    pub fn over(stream: UnixStream, mode: Mode, timeout: Duration) -> io::Result<Self> {
        let transport = NbdTransport::new(stream.into());
        Self::start(ServerLink::new(transport, timeout, timeout), None, "", mode)
    }

    fn start(
        link: ServerLink,
        tls: Option<TlsSession>,
        name: &str,
        mode: Mode,
    ) -> io::Result<Self> {
        let mut connection = LinkThreads { link: Arc::new(link), threads: Vec::new() };
        connection.spawn("nbd-watchdog", ServerLink::watch_deadlines)?;
        let export =
            connection.link.establish(negotiate(&connection.link.transport, tls, name, mode))?;
        connection.spawn("nbd-receiver", move |link| link.receive_replies(export.has_chunks))?;
        let client = Self { connection, export, mode };
        if mode == Mode::ReadWrite {
            if client.export.has(export_flag::READ_ONLY) {
                let problem = "the export is read-only; open it read-only, or serve it writable";
                return Err(io::Error::new(io::ErrorKind::ReadOnlyFilesystem, problem));
            }
            if !client.export.has(export_flag::SEND_FLUSH) {
                return Err(io::Error::other(
                    "the server cannot flush, so no write would be safe from a power cut; open \
                     it read-only, or use a server that can",
                ));
            }
        }
        Ok(client)
    }

    /// Disconnects without flushing, as dropping does. All later calls fail.
    pub fn close(&self) {
        self.connection.link.close();
    }

    /// The runs from about `offset_bytes` on: where each ends, and whether it is known to read as
    /// zeros. They reach past that offset, which must lie inside the export.
    pub fn zero_map(&self, offset_bytes: u64) -> io::Result<Vec<(u64, bool)>> {
        let start = offset_bytes - offset_bytes % u64::from(self.export.alignment_bytes);
        let end = self.export.size_bytes.min(start.saturating_add(MAP_BYTES)).max(start);
        if self.export.has_status {
            let link = &self.connection.link;
            let request =
                RequestPart::new(command::BLOCK_STATUS, start, (end - start) as usize).request;
            // If the server cannot tell, reading does.
            let status = link.wait(link.submit(request, &[])?)?.unwrap_or_default();
            let map = chunks::zero_map(&status, start..end);
            if map.last().is_some_and(|(reach, _)| *reach > offset_bytes) {
                return Ok(map);
            }
        }
        Ok(vec![(end, false)])
    }

    /// The export's size, even if the connection is lost.
    pub(crate) fn announced_bytes(&self) -> u64 {
        self.export.size_bytes
    }

    fn check_writable(&self) -> io::Result<()> {
        match self.mode {
            Mode::ReadWrite => Ok(()),
            Mode::ReadOnly | Mode::Image => Err(io::ErrorKind::ReadOnlyFilesystem.into()),
        }
    }

    fn check_range(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        if offset_bytes.checked_add(length_bytes).is_none_or(|end| end > self.export.size_bytes) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the store is cut short"));
        }
        let alignment = u64::from(self.export.alignment_bytes);
        if !(offset_bytes | length_bytes).is_multiple_of(alignment) {
            let problem = format!("the server takes only whole blocks of {alignment} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        Ok(())
    }

    /// The offsets of the parts into which a transfer is cut.
    fn part_offsets(&self, offset_bytes: u64) -> impl Iterator<Item = u64> + use<> {
        let payload_bytes = u64::from(self.export.payload_bytes);
        (0..).map(move |part| offset_bytes + part * payload_bytes)
    }

    /// Runs steps through a sliding window. After an error it sends no more.
    fn run<'a>(&self, steps: impl Iterator<Item = RequestPart<'a>>) -> io::Result<()> {
        let link = &*self.connection.link;
        let mut steps = steps.peekable();
        let mut window = VecDeque::<(ReplyTicket, RequestPart)>::new();
        let mut window_bytes = 0;
        let mut outcome = link.check();
        loop {
            let has_room = window.len() < WINDOW_REQUESTS && window_bytes < WINDOW_BYTES;
            if let Some(step) = steps.next_if(|_| has_room && outcome.is_ok()) {
                window_bytes += step.data_bytes();
                outcome = link.submit(step.request, step.payload).map(|ticket| {
                    window.push_back((ticket, step));
                });
            } else if let Some((ticket, step)) = window.pop_front() {
                window_bytes -= step.data_bytes();
                outcome = outcome.and(link.wait(ticket).and_then(|reply| {
                    reply.map(|data| step.buffer.copy_from_slice(&data)).map_err(server_error)
                }));
            } else {
                return outcome;
            }
        }
    }
}

impl BlockDevice for Client {
    fn size_bytes(&self) -> io::Result<u64> {
        self.connection.link.check().map(|()| self.export.size_bytes)
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_many(&mut [(offset_bytes, buffer)])
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.write_many(&[(offset_bytes, data)])
    }

    fn sync(&self) -> io::Result<()> {
        let flush = (self.mode == Mode::ReadWrite).then(|| RequestPart::new(command::FLUSH, 0, 0));
        self.run(flush.into_iter())
    }

    fn discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.check_writable()?;
        self.check_range(offset_bytes, length_bytes)?;
        if !self.export.has(export_flag::SEND_TRIM) {
            return self.connection.link.check();
        }
        let end = offset_bytes + length_bytes;
        let trim =
            |start| RequestPart::new(command::TRIM, start, TRIM_BYTES.min(end - start) as usize);
        self.run((offset_bytes..end).step_by(TRIM_BYTES as usize).map(trim))
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        reads.iter().try_for_each(|(at, buffer)| self.check_range(*at, buffer.len() as u64))?;
        self.run(reads.iter_mut().flat_map(|(at, buffer)| {
            let parts = buffer.chunks_mut(self.export.payload_bytes as usize);
            parts.zip(self.part_offsets(*at)).map(|(buffer, at)| {
                let step = RequestPart::new(command::READ, at, buffer.len());
                RequestPart { buffer, ..step }
            })
        }))
    }

    fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        self.check_writable()?;
        writes.iter().try_for_each(|(at, data)| self.check_range(*at, data.len() as u64))?;
        self.run(writes.iter().flat_map(|(at, data)| {
            let parts = data.chunks(self.export.payload_bytes as usize);
            parts.zip(self.part_offsets(*at)).map(|(payload, at)| RequestPart {
                payload,
                ..RequestPart::new(command::WRITE, at, payload.len())
            })
        }))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("mode", &self.mode).finish_non_exhaustive()
    }
}

impl LinkThreads {
    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(&ServerLink) + Send + 'static,
    ) -> io::Result<()> {
        let link = self.link.clone();
        self.threads.push(thread::Builder::new().name(name.into()).spawn(move || work(&link))?);
        Ok(())
    }
}

impl Drop for LinkThreads {
    fn drop(&mut self) {
        self.link.lose(io::ErrorKind::NotConnected.into());
        for thread in self.threads.drain(..) {
            // A panic has been printed already.
            let _ = thread.join();
        }
    }
}

impl RequestPart<'_> {
    fn new(command: u16, offset_bytes: u64, length_bytes: usize) -> Self {
        let length_bytes = length_bytes as u32;
        let request = NbdRequest { command, offset_bytes, length_bytes, ..NbdRequest::default() };
        Self { request, payload: &[], buffer: &mut [] }
    }

    fn data_bytes(&self) -> usize {
        self.payload.len() + self.buffer.len()
    }
}

fn server_error(number: u32) -> io::Error {
    // A server should send ENOSPC for these, but an old one passes on Linux's own numbers.
    const EFBIG: u32 = 27;
    const EDQUOT: u32 = 122;
    let (kind, what) = match number {
        errno::ENOSPC | EFBIG | EDQUOT => {
            return io::Error::new(io::ErrorKind::StorageFull, "the server has no space left");
        }
        errno::EPERM => (io::ErrorKind::PermissionDenied, "a lack of permission"),
        errno::EIO => (io::ErrorKind::Other, "an I/O error"),
        errno::ENOMEM => (io::ErrorKind::Other, "a lack of memory"),
        errno::EINVAL => (io::ErrorKind::Other, "an invalid request"),
        _ => (io::ErrorKind::Other, "an error"),
    };
    io::Error::new(kind, format!("the server reported {what} (NBD error {number}); see its log"))
}
