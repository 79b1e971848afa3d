//! The loop of a connection's own thread: read a request, and serve it or pass it on.
//!
//! A write reaches the disk only once all of its data has come. The outbox is sent before any wait
//! for the client, for memory or for a worker. On a fast disk, a small read or write costs no
//! allocation and no switch of thread.

use std::io::{self, ErrorKind};
use std::thread::{self, Scope};

use flexcrypt_blockdev::dispatch::{Flusher, WorkerPool};
use flexcrypt_nbd_wire::transmission::{MAX_PAYLOAD_BYTES, NbdRequest, command};

use super::handler::{RequestError, RequestHandler, data_bytes, flush_replies, needs_flush};
use super::inbox::{Inbox, SMALL_BYTES};
use super::link::ClientLink;
use super::negotiate::ExportTerms;
use super::outbox::Outbox;

/// A write beyond this is taken for garbage, and not read to its end just to be refused.
const MAX_SKIPPED_BYTES: u32 = 2 * MAX_PAYLOAD_BYTES;

/// A request this large takes longer to seal than to hand off, so the next can arrive meanwhile.
const OVERLAPPED_BYTES: usize = 256 << 10;

/// Serves requests until the client leaves, and finishes those that were begun.
pub(super) fn run(link: &ClientLink<'_>, terms: ExportTerms<'_>) -> io::Result<()> {
    let handler = &RequestHandler::new(link.server, terms);
    let flusher = Flusher::default();
    let serve = |request: &NbdRequest, data: &mut [u8]| {
        // A client that was cut off may be back already, and an old write must not undo a new one.
        if link.check_unbroken().is_ok() {
            match handler.serve(request, data).0 {
                // The link tells the connection's own thread of a failure.
                Some(reply) => drop(link.send(reply.head(), &data[..reply.data_bytes()])),
                None => flusher.submit(request.cookie),
            }
        }
    };
    let workers = WorkerPool::new(&link.server.workers, &serve);
    let outcome = thread::scope(|scope| {
        let mut dispatcher = Dispatcher {
            link,
            handler,
            scope,
            workers: &workers,
            flusher: &flusher,
            flusher_started: false,
            inbox: Inbox::new(),
            outbox: Outbox::new(link),
        };
        let outcome = dispatcher.run();
        outcome.and(dispatcher.outbox.send())
    });
    handler.disk.flush_on_leaving();
    outcome
}

struct Dispatcher<'s, 'e, 'a> {
    link: &'a ClientLink<'a>,
    handler: &'a RequestHandler<'a>,
    scope: &'s Scope<'s, 'e>,
    workers: &'s WorkerPool<'a, NbdRequest>,
    flusher: &'a Flusher,
    flusher_started: bool,
    inbox: Inbox,
    outbox: Outbox<'a>,
}

impl Drop for Dispatcher<'_, '_, '_> {
    fn drop(&mut self) {
        // In this order, because workers pass FUA writes on to the flusher.
        self.workers.close();
        self.flusher.close();
    }
}

impl Dispatcher<'_, '_, '_> {
    fn run(&mut self) -> io::Result<()> {
        loop {
            self.wait_for(NbdRequest::BYTES)?;
            self.link.check_unbroken()?;
            let request = NbdRequest::parse(self.inbox.take(NbdRequest::BYTES))?;
            if request.command == command::DISC {
                return Ok(());
            }
            match self.handler.check(&request).and_then(|()| self.prepare_flusher(&request)) {
                Ok(()) => self.dispatch(request)?,
                Err(refusal) => self.refuse(&request, refusal)?,
            }
        }
    }

    fn dispatch(&mut self, request: NbdRequest) -> io::Result<()> {
        if request.command == command::FLUSH {
            return self.answer_after_flush(&request);
        }
        let length = data_bytes(&request);
        let slow = length >= OVERLAPPED_BYTES || self.handler.is_slow(&request);
        if length <= SMALL_BYTES && !slow {
            return self.serve_small(&request);
        }

        if !self.workers.has_room(length) {
            self.outbox.send()?;
            self.workers.wait_for_room(length);
        }
        let link = self.link;
        let pool = &link.server.buffers;
        let mut buffer = None;
        if length > 0 {
            buffer = pool.try_lend(length, &link.loans);
            if buffer.is_none() {
                if length <= SMALL_BYTES {
                    // Slowly is better than behind other clients' large requests.
                    return self.serve_small(&request);
                }
                self.outbox.send()?;
                match pool.lend(length, &link.loans) {
                    Ok(lent) => buffer = Some(lent),
                    Err(_) => return self.refuse(&request, RequestError::NO_MEMORY),
                }
                link.check_unbroken()?;
                if let Err(refusal) = self.handler.check(&request) {
                    drop(buffer);
                    return self.refuse(&request, refusal);
                }
            }
        }
        if let (command::WRITE, Some(data)) = (request.command, &mut buffer) {
            if self.inbox.len() < length {
                self.outbox.send()?;
            }
            self.inbox.receive_into(link, data)?;
        }

        let job = (request, buffer);
        let kept = if slow { self.workers.submit(self.scope, job).err() } else { Some(job) };
        if let Some(job) = kept {
            self.outbox.send()?;
            self.workers.serve(job);
        }
        Ok(())
    }

    /// Serves a request whose data fits the inbox or the outbox.
    fn serve_small(&mut self, request: &NbdRequest) -> io::Result<()> {
        let length = data_bytes(request);
        let data = if request.command == command::READ {
            self.outbox.reserve(self.handler.read_head_bytes(), length)?
        } else {
            self.wait_for(length)?;
            self.inbox.take(length)
        };
        let (reply, elapsed) = self.handler.serve(request, data);
        match reply {
            Some(reply) if reply.data_bytes() > 0 => self.outbox.push_reserved(&reply),
            Some(reply) => self.outbox.push(&reply)?,
            None => self.answer_after_flush(request)?,
        }
        self.outbox.age(elapsed)
    }

    fn prepare_flusher(&mut self, request: &NbdRequest) -> Result<(), RequestError> {
        if needs_flush(request) && !self.flusher_started {
            let (flusher, disk, link) = (self.flusher, &self.handler.disk, self.link);
            let mut replies = Vec::new();
            let answer = move |cookies: &[u64], flushed| {
                replies.clear();
                replies.extend(flush_replies(cookies, flushed));
                // The link tells the connection's own thread of a failure.
                let _ = link.send(&replies, &[]);
            };
            let run = move || flusher.run(disk, answer);
            let builder = thread::Builder::new().name("nbd-flusher".into());
            builder.spawn_scoped(self.scope, run).map_err(|_| RequestError::NO_MEMORY)?;
            self.flusher_started = true;
        }
        Ok(())
    }

    fn answer_after_flush(&mut self, request: &NbdRequest) -> io::Result<()> {
        if self.flusher.is_full() {
            self.outbox.send()?;
        }
        self.flusher.submit(request.cookie);
        Ok(())
    }

    /// Answers with an error, after skipping the data if the request is a write.
    fn refuse(&mut self, request: &NbdRequest, refusal: RequestError) -> io::Result<()> {
        if request.command == command::WRITE {
            if request.length_bytes > MAX_SKIPPED_BYTES {
                let reason = "it sent a write far beyond the limit of 32 MiB";
                return Err(io::Error::new(ErrorKind::InvalidData, reason));
            }
            let length = request.length_bytes as usize;
            for start in (0..length).step_by(SMALL_BYTES) {
                let part = (length - start).min(SMALL_BYTES);
                self.wait_for(part)?;
                self.inbox.take(part);
            }
        }
        self.outbox.push(&self.handler.refuse(request, refusal))
    }

    /// Returns once the inbox holds `length` bytes.
    fn wait_for(&mut self, length: usize) -> io::Result<()> {
        if self.inbox.len() < length {
            self.outbox.send()?;
            self.inbox.fill(self.link, length)?;
        }
        Ok(())
    }
}
