//! The loop of a connection's own thread: read a request, and serve it or pass it on.
//!
//! A write reaches the disk only once all of its data has come. The outbox is sent before any wait
//! for the client, for memory or for a worker. On a fast disk, a small read or write costs no
//! allocation and no switch of thread.

use std::io::{self, ErrorKind};
use std::thread::{self, Scope};

use flexcrypt_nbd_wire::transmission::{MAX_PAYLOAD_BYTES, Request, command};

use super::crew::{Crew, Job};
use super::flusher::Flusher;
use super::inbox::{Inbox, SMALL_BYTES};
use super::outbox::Outbox;
use super::session::{Refusal, Served, Session, data_bytes, needs_flush};

/// A write beyond this is taken for garbage, and not read to its end just to be refused.
const MAX_SKIPPED_BYTES: u32 = 2 * MAX_PAYLOAD_BYTES;

/// A request this large takes longer to seal than to hand off, so the next can arrive meanwhile.
const OVERLAPPED_BYTES: usize = 256 << 10;

/// Serves requests until the client leaves, and finishes those that were begun.
pub(super) fn run(session: &Session<'_>) -> io::Result<()> {
    let flusher = Flusher::new(session);
    let crew = Crew::new(session, &flusher);
    let outcome = thread::scope(|scope| {
        let mut dispatcher = Dispatcher {
            session,
            scope,
            crew: &crew,
            flusher: &flusher,
            flusher_started: false,
            inbox: Inbox::new(),
            outbox: Outbox::new(session.link),
        };
        let outcome = dispatcher.run();
        outcome.and(dispatcher.outbox.send())
    });
    session.flush_on_leaving();
    session.link.take_failure().map_or(outcome, Err)
}

struct Dispatcher<'s, 'e, 'a> {
    session: &'a Session<'a>,
    scope: &'s Scope<'s, 'e>,
    crew: &'s Crew<'a>,
    flusher: &'a Flusher<'a>,
    flusher_started: bool,
    inbox: Inbox,
    outbox: Outbox<'a>,
}

impl Drop for Dispatcher<'_, '_, '_> {
    fn drop(&mut self) {
        // In this order, because workers pass FUA writes on to the flusher.
        self.crew.close();
        self.flusher.close();
    }
}

impl<'a> Dispatcher<'_, '_, 'a> {
    fn run(&mut self) -> io::Result<()> {
        loop {
            self.wait_for(Request::BYTES)?;
            self.session.link.check_unbroken()?;
            let mut header = [0; Request::BYTES];
            header.copy_from_slice(self.inbox.take(Request::BYTES));
            let request = Request::parse(&header)?;
            if request.command == command::DISC {
                return Ok(());
            }
            match self.session.check(&request).and_then(|()| self.prepare_flusher(&request)) {
                Ok(()) => self.dispatch(request)?,
                Err(refusal) => self.refuse(&request, refusal)?,
            }
        }
    }

    fn dispatch(&mut self, request: Request) -> io::Result<()> {
        if request.command == command::FLUSH {
            return self.answer_after_flush(&request);
        }
        let length = data_bytes(&request);
        let slow = length >= OVERLAPPED_BYTES || self.session.is_slow(&request);
        if length <= SMALL_BYTES && !slow {
            return self.serve_small(&request);
        }

        if !self.crew.has_room(&request) {
            self.outbox.send()?;
            self.crew.wait_for_room(&request);
        }
        let link = self.session.link;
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
                    Err(_) => return self.refuse(&request, Refusal::NO_MEMORY),
                }
                link.check_unbroken()?;
                if let Err(refusal) = self.session.check(&request) {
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

        let job = Job { request, buffer };
        if !slow {
            return self.serve_job(job);
        }
        self.crew.submit(self.scope, job).or_else(|job| self.serve_job(job))
    }

    /// Serves a request whose data fits the inbox or the outbox.
    fn serve_small(&mut self, request: &Request) -> io::Result<()> {
        let length = data_bytes(request);
        let data = if request.command == command::READ {
            self.outbox.reserve(self.session.read_head_bytes(), length)?
        } else {
            self.wait_for(length)?;
            self.inbox.take(length)
        };
        let Served { reply, elapsed } = self.session.serve(request, data);
        match reply {
            Some(reply) if reply.data_bytes() > 0 => self.outbox.push_reserved(&reply),
            Some(reply) => self.outbox.push(&reply)?,
            None => self.answer_after_flush(request)?,
        }
        self.outbox.age(elapsed)
    }

    fn serve_job(&mut self, Job { request, mut buffer }: Job<'a>) -> io::Result<()> {
        self.outbox.send()?;
        let data = buffer.as_deref_mut().unwrap_or_default();
        match self.session.serve(&request, data).reply {
            Some(reply) => self.outbox.send_with(&reply, data),
            None => self.answer_after_flush(&request),
        }
    }

    fn prepare_flusher(&mut self, request: &Request) -> Result<(), Refusal> {
        if needs_flush(request) && !self.flusher_started {
            let flusher = self.flusher;
            let builder = thread::Builder::new().name("nbd-flusher".into());
            builder.spawn_scoped(self.scope, || flusher.run()).map_err(|_| Refusal::NO_MEMORY)?;
            self.flusher_started = true;
        }
        Ok(())
    }

    fn answer_after_flush(&mut self, request: &Request) -> io::Result<()> {
        if self.flusher.is_full() {
            self.outbox.send()?;
        }
        self.flusher.submit(request.cookie);
        Ok(())
    }

    /// Answers with an error, after skipping the data if the request is a write.
    fn refuse(&mut self, request: &Request, refusal: Refusal) -> io::Result<()> {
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
        self.outbox.push(&self.session.refuse(request, refusal))
    }

    /// Returns once the inbox holds `length` bytes.
    fn wait_for(&mut self, length: usize) -> io::Result<()> {
        if self.inbox.len() < length {
            self.outbox.send()?;
            self.inbox.fill(self.session.link, length)?;
        }
        Ok(())
    }
}
