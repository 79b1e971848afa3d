//! Whole transfers over a client's stream, and the decision to give up on a client.
//!
//! The bytes of two sends never mix, and nothing is sent after a send has failed. A client may be
//! slow or paused for any length of time, unless it is still negotiating, holds buffers that
//! another is waiting for, or keeps the server from stopping.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use flexcrypt_blockdev::buffers::Loans;
use flexcrypt_nbd_wire::tls::TlsSession;
use parking_lot::Mutex;

use crate::Stream;
use crate::context::ServerContext;

/// A transfer at this rate or more is slow, but not stalled. Until its bytes stop moving, that is:
/// a quick start earns no right to stall later.
const SLOWEST_BYTES_PER_SECOND: usize = 256 << 10;
/// How long a stopping server waits for a client to take a reply.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

pub(super) struct ClientLink<'a> {
    pub(super) server: &'a ServerContext,
    pub(super) loans: Loans,
    /// The kernel stalls when memory is short, and dropping it would fail a filesystem.
    is_kernel: bool,
    stream: &'a dyn Stream,
    /// Once this is set, no byte passes in the clear.
    tls: Option<TlsSession>,
    /// For the whole negotiation, with the TLS handshake.
    deadline: Option<Instant>,
    sending: Mutex<()>,
    broken: AtomicBool,
    /// Why a send failed.
    failure: Mutex<Option<io::Error>>,
}

impl<'a> ClientLink<'a> {
    pub(super) fn new(server: &'a ServerContext, stream: &'a dyn Stream, is_kernel: bool) -> Self {
        let deadline = (!is_kernel).then(|| Instant::now() + server.limits.handshake_time);
        let (loans, tls, sending, broken, failure) = Default::default();
        Self { server, loans, is_kernel, stream, tls, deadline, sending, broken, failure }
    }

    /// Returns once the client has proved who it is.
    pub(super) fn start_tls(&mut self, tls: TlsSession) -> io::Result<()> {
        let mut transfer = TransferTimer::default();
        while moved_bytes(tls.handshake(self.stream).map(|()| 1))? == 0 {
            self.check_patience(&mut transfer)?;
        }
        self.tls = Some(tls);
        Ok(())
    }

    pub(super) fn end_handshake(&mut self) {
        self.deadline = None;
    }

    /// Waits for at least one byte, for as long as it takes.
    pub(super) fn receive_some(&self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.receive_once(buffer)? {
                0 => self.stream.wait_for_input()?,
                count => return Ok(count),
            }
        }
    }

    /// Fills `buffer`, reading nothing beyond it.
    pub(super) fn receive_all(&self, buffer: &mut [u8]) -> io::Result<()> {
        let mut transfer = TransferTimer::default();
        while transfer.moved_bytes < buffer.len() {
            self.check_patience(&mut transfer)?;
            transfer.advance(self.receive_once(&mut buffer[transfer.moved_bytes..])?);
        }
        Ok(())
    }

    /// Returns zero if nothing has come yet, and an error at the end of the stream.
    fn receive_once(&self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.server.is_stopping() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        moved_bytes(match &self.tls {
            Some(tls) => tls.receive(self.stream, buffer),
            None => self.stream.receive(buffer),
        })
    }

    /// Sends `head` and then `data`. A failure ends the connection for all of its threads.
    pub(super) fn send(&self, head: &[u8], data: &[u8]) -> io::Result<()> {
        let _sending = self.sending.lock();
        self.check_unbroken()?;
        let mut parts = [IoSlice::new(head), IoSlice::new(data)];
        let parts = &mut parts[..if data.is_empty() { 1 } else { 2 }];
        self.send_parts(parts).map_err(|error| {
            *self.failure.lock() = Some(error);
            self.broken.store(true, Relaxed);
            self.stream.shut_down(Shutdown::Both);
            ErrorKind::BrokenPipe.into()
        })
    }

    fn send_parts(&self, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let mut transfer = TransferTimer::default();
        loop {
            let count = moved_bytes(match &self.tls {
                Some(tls) => tls.send(self.stream, parts),
                None => self.stream.send(parts),
            })?;
            IoSlice::advance_slices(&mut parts, count);
            if parts.is_empty() {
                return Ok(());
            }
            transfer.advance(count);
            self.check_patience(&mut transfer)?;
        }
    }

    /// Fails once replies can no longer reach the client.
    pub(super) fn check_unbroken(&self) -> io::Result<()> {
        if self.broken.load(Relaxed) { Err(ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    /// Ends TLS, unless the client has stopped listening. Fails if a send did, on any thread.
    pub(super) fn close(self) -> io::Result<()> {
        if let Some(tls) = &self.tls {
            tls.close(self.stream, &[]);
        }
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    fn check_patience(&self, transfer: &mut TransferTimer) -> io::Result<()> {
        let now = Instant::now();
        let elapsed = now - *transfer.started.get_or_insert(now);
        let silent = now - *transfer.silent_since.get_or_insert(now);
        let stall_time = self.server.limits.stall_time;
        let earned = Duration::from_secs((transfer.moved_bytes / SLOWEST_BYTES_PER_SECOND) as u64);
        let reason = if self.deadline.is_some_and(|deadline| now > deadline) {
            "it took too long to open an export"
        } else if elapsed > FAREWELL_TIME && self.server.is_stopping() {
            "it did not take its replies while the server was stopping"
        } else if (silent > stall_time || elapsed > stall_time + earned)
            && !self.is_kernel
            && self.loans.any()
            && self.server.buffers.is_contended()
        {
            "it stalled while holding memory that other clients need"
        } else {
            return Ok(());
        };
        Err(io::Error::new(ErrorKind::TimedOut, reason))
    }
}

#[derive(Default)]
struct TransferTimer {
    /// Set at the first check, so that a send that completes at once reads no clock.
    started: Option<Instant>,
    silent_since: Option<Instant>,
    moved_bytes: usize,
}

impl TransferTimer {
    fn advance(&mut self, count: usize) {
        if count > 0 {
            self.moved_bytes += count;
            self.silent_since = None;
        }
    }
}

fn moved_bytes(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        other => other,
    }
}
