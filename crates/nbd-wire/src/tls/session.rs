//! One TLS connection in full duplex.
//!
//! The TLS state is locked only to encrypt or decrypt, never across a call on the wire, and
//! receiving never sends. So neither direction can hold up the other. What TLS itself has to say,
//! such as a key update, leaves with the next send.
//!
//! Each call waits on the wire at most once. If that was not enough it fails with `Interrupted`,
//! so that the caller can look at its deadlines before it calls again.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;

use parking_lot::Mutex;
use rustls::Connection;

use super::Wire;
use super::explain::explain;

/// The most that is encrypted, or taken from the wire, at one time.
const BATCH_BYTES: usize = 64 << 10;

/// The state of a connection. Every call must be given the same wire.
pub struct TlsSession {
    incoming: Mutex<IncomingRecords>,
    outgoing: Mutex<OutgoingRecords>,
    /// Taken after either of the others.
    tls: Mutex<Connection>,
}

struct IncomingRecords {
    records: Box<[u8]>,
    unread: Range<usize>,
}

#[derive(Default)]
struct OutgoingRecords {
    records: Vec<u8>,
    sent_bytes: usize,
    /// Plaintext that is in `records`, and that the caller does not yet know to be taken.
    taken_bytes: usize,
}

impl TlsSession {
    pub(crate) fn new(mut tls: Connection) -> Self {
        // `send` keeps the bound.
        tls.set_buffer_limit(None);
        let incoming = IncomingRecords { records: vec![0; BATCH_BYTES].into(), unread: 0..0 };
        Self { incoming: incoming.into(), outgoing: Mutex::default(), tls: tls.into() }
    }

    /// Advances the handshake, and succeeds once the peer is verified. Comes before all else.
    pub fn handshake(&self, wire: &dyn Wire) -> io::Result<()> {
        let (mut incoming, mut outgoing) = (self.incoming.lock(), self.outgoing.lock());
        outgoing.collect(&mut self.tls.lock())?;
        if !outgoing.records.is_empty() {
            outgoing.flush(wire)?;
        } else if !self.tls.lock().is_handshaking() {
            return Ok(());
        } else if incoming.unread.is_empty() {
            incoming.refill(wire)?;
        } else {
            let outcome = incoming.feed(&mut self.tls.lock());
            if outcome.is_err() {
                // The alert tells the peer why, if it is still there.
                outgoing.collect(&mut self.tls.lock())?;
                let _ = outgoing.flush(wire);
            }
            outcome?;
        }
        Err(ErrorKind::Interrupted.into())
    }

    /// Takes some plaintext; none once the peer has ended TLS. After `Interrupted`, or an error
    /// of the wire, only new bytes on the wire can bring more.
    pub fn receive(&self, wire: &dyn Wire, buffer: &mut [u8]) -> io::Result<usize> {
        let mut incoming = self.incoming.lock();
        if let Some(count) = incoming.decrypt(&mut self.tls.lock(), buffer)? {
            return Ok(count);
        }
        incoming.refill(wire)?;
        incoming.decrypt(&mut self.tls.lock(), buffer)?.ok_or(ErrorKind::Interrupted.into())
    }

    /// Sends some bytes from the start of `parts`, and counts only those that are on the wire.
    /// After an error, a further call must be given the same `parts`.
    pub fn send(&self, wire: &dyn Wire, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut outgoing = self.outgoing.lock();
        if outgoing.taken_bytes == 0 {
            let mut room = BATCH_BYTES;
            let batch = parts.iter().map(|part| {
                let length = part.len().min(room);
                room -= length;
                IoSlice::new(&part[..length])
            });
            let batch: Vec<_> = batch.collect();
            let mut tls = self.tls.lock();
            outgoing.taken_bytes = tls.writer().write_vectored(&batch)?;
            outgoing.collect(&mut tls)?;
        }
        outgoing.flush(wire)?;
        Ok(std::mem::take(&mut outgoing.taken_bytes))
    }

    /// Sends short `last_words` and ends TLS, in one try. Says whether all of that went.
    pub fn close(&self, wire: &dyn Wire, last_words: &[u8]) -> bool {
        let mut outgoing = self.outgoing.lock();
        let mut tls = self.tls.lock();
        let written = tls.writer().write_all(last_words);
        tls.send_close_notify();
        let collected = outgoing.collect(&mut tls);
        drop(tls);
        written.and(collected).and_then(|()| outgoing.flush(wire)).is_ok()
    }
}

impl IncomingRecords {
    fn refill(&mut self, wire: &dyn Wire) -> io::Result<()> {
        self.unread = 0..wire.receive(&mut self.records)?;
        if self.unread.is_empty() { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// Hands TLS some of the unread bytes, of which there must be some.
    fn feed(&mut self, tls: &mut Connection) -> io::Result<()> {
        match tls.read_tls(&mut &self.records[self.unread.clone()])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => self.unread.start += count,
        }
        tls.process_new_packets().map(drop).map_err(|error| explain(&error))
    }

    /// Fills `buffer` as far as the bytes at hand allow. `None` if they give no plaintext.
    fn decrypt(&mut self, tls: &mut Connection, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let mut filled = 0;
        while filled < buffer.len() {
            match tls.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if self.unread.is_empty() => return Ok((filled > 0).then_some(filled)),
                Err(_) => self.feed(tls)?,
            }
        }
        Ok(Some(filled))
    }
}

impl OutgoingRecords {
    fn collect(&mut self, tls: &mut Connection) -> io::Result<()> {
        while tls.wants_write() {
            tls.write_tls(&mut self.records)?;
        }
        Ok(())
    }

    fn flush(&mut self, wire: &dyn Wire) -> io::Result<()> {
        match wire.send(&[IoSlice::new(&self.records[self.sent_bytes..])])? {
            0 => return Err(ErrorKind::WriteZero.into()),
            count => self.sent_bytes += count,
        }
        if self.sent_bytes < self.records.len() {
            return Err(ErrorKind::Interrupted.into());
        }
        self.records.clear();
        self.sent_bytes = 0;
        Ok(())
    }
}
