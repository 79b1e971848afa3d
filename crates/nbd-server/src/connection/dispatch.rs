//! A connection's loop: read a request, find memory for it, and pass it on.
//!
//! A write reaches the disk only once all of its data has come, and a read is verified before its
//! reply begins. If the shared memory is taken, a request of more than 1 MiB goes piece by piece
//! instead of waiting for clients that have stalled.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::rc::Rc;

use flexcrypt_blockdev::Buffer;
use flexcrypt_blockdev::dispatch::DiskRequest;
use flexcrypt_nbd_wire::transmission::{MAX_PAYLOAD_BYTES, NbdRequest, command};
use tokio::sync::OwnedMutexGuard;

use super::Exchange;
use super::budget::{Budget, Lease, PIECE_BYTES};
use super::exchange::Client;
use super::handler::{ReplyHead, RequestError, RequestHandler, memory_bytes};
use super::inbox::Inbox;
use super::link::ClientLink;
use super::negotiate::ExportTerms;
use super::outbox::{Outbox, Reply};

/// A write beyond this is taken for garbage, and not read to its end just to be refused.
const MAX_SKIPPED_BYTES: u32 = 2 * MAX_PAYLOAD_BYTES;

/// Serves requests until the client leaves, and finishes those that were begun.
pub(super) async fn run(
    link: &Rc<ClientLink>,
    exchange: &Exchange,
    terms: ExportTerms,
) -> io::Result<()> {
    let (handler, outbox) = (RequestHandler::new(terms), Outbox::new(link.clone()));
    let client = &Rc::new(Client { link: link.clone(), handler, outbox });
    let budget = &Budget::new(link.server.clone());
    let serve = async {
        let inbox = Inbox::new(link, exchange);
        let ending = Dispatcher { client, exchange, budget, inbox }.run().await;
        exchange.advance();
        budget.until_idle().await;
        if client.handler.handle().is_unflushed() {
            let _ = exchange.call(client, DiskRequest::Flush).await;
        }
        ending
    };
    tokio::select! {
        biased;
        ending = serve => ending,
        never = client.outbox.keep_sending() => never,
    }
}

struct Dispatcher<'a> {
    client: &'a Rc<Client>,
    exchange: &'a Exchange,
    budget: &'a Rc<Budget>,
    inbox: Inbox<'a>,
}

impl Dispatcher<'_> {
    async fn run(&mut self) -> io::Result<()> {
        loop {
            let request = NbdRequest::parse(self.inbox.take(NbdRequest::BYTES).await?)?;
            self.client.link.check_unbroken()?;
            if request.command == command::DISC {
                return Ok(());
            }
            let checked = match self.client.link.server.is_stopping() {
                true => Err(RequestError::STOPPING),
                false => self.client.handler.check(&request),
            };
            let length = memory_bytes(&request);
            match (checked, request.command) {
                (Err(refusal), _) => self.refuse(request, refusal, request.length_bytes).await?,
                (Ok(()), command::WRITE) if length > PIECE_BYTES => {
                    self.write_large(request).await?
                }
                (Ok(()), _) => match self.lease(length, length > PIECE_BYTES, 0).await {
                    Some(lease) => self.submit(request, lease).await?,
                    None => self.read_in_pieces(request).await?,
                },
            }
        }
    }

    async fn submit(&mut self, request: NbdRequest, lease: Lease) -> io::Result<()> {
        let mut data = Buffer::default();
        if request.command == command::WRITE {
            let Ok(room) = Buffer::new(request.length_bytes as usize) else {
                drop(lease);
                return self.refuse(request, RequestError::NO_MEMORY, request.length_bytes).await;
            };
            data = room;
            self.inbox.receive_into(&mut data).await?;
        }
        // Waiting may have taken long enough for the volume to shrink.
        match self.client.handler.check(&request) {
            Ok(()) => {
                let work = self.client.handler.work(&request, data);
                self.exchange.submit((self.client, request), work, (lease, Vec::new()));
            }
            Err(refusal) => self.reply(self.client.handler.refuse(&request, refusal), lease),
        }
        Ok(())
    }

    /// Memory is taken as the data comes, so that a client which stalls holds only what it has sent.
    async fn write_large(&mut self, request: NbdRequest) -> io::Result<()> {
        let (mut pieces, mut leases) = (Vec::new(), Vec::<Lease>::new());
        let (overflow, mut turn) = (&self.client.link.server.overflow, None);
        for piece in pieces_of(&request) {
            let length = (piece.end - piece.start) as usize;
            let left = (end_of(&request) - piece.start) as u32;
            let kept_bytes = leases.iter().map(Lease::bytes).sum();
            if turn.is_some() {
                overflow.note_progress();
            } else if let Some(lease) = self.lease(length, true, kept_bytes).await {
                leases.push(lease);
            } else if let taken @ Some(_) = overflow.take().await {
                turn = taken;
            } else {
                let work = self.write_all(std::mem::take(&mut pieces), None);
                let outcome = self.exchange.call(self.client, work).await;
                leases.clear();
                if let Err(failure) = outcome {
                    return self.refuse(request, RequestError::of(failure), left).await;
                }
                leases.push(self.small_lease(length).await);
            }
            let Ok(mut data) = Buffer::new(length) else {
                drop((pieces, leases, turn));
                return self.refuse(request, RequestError::NO_MEMORY, left).await;
            };
            self.inbox.receive_into(&mut data).await?;
            pieces.push((piece.start, data));
        }
        // A client always gets its first piece.
        if let Some(last) = leases.pop() {
            let work = self.write_all(pieces, turn);
            self.exchange.submit((self.client, request), work, (last, leases));
        }
        Ok(())
    }

    fn write_all(
        &self,
        pieces: Vec<(u64, Buffer)>,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> DiskRequest {
        let handle = self.client.handler.handle().clone();
        DiskRequest::call(true, move |disk| {
            for (offset_bytes, mut data) in pieces {
                // Waiting may have taken long enough for the volume to shrink.
                if !handle.covers(offset_bytes, data.len() as u64) {
                    let problem = "the volume has shrunk under a write";
                    return Err(flexcrypt::Error::new(flexcrypt::ErrorKind::NoSpace, problem));
                }
                disk.write(offset_bytes, &mut data)?;
            }
            drop(turn);
            Ok(Buffer::default())
        })
    }

    /// Reads everything twice: to verify it, and to send it. The client has nothing else in flight.
    async fn read_in_pieces(&mut self, request: NbdRequest) -> io::Result<()> {
        let mut head = Some(self.client.handler.read_head(&request));
        for is_sending in [false, true] {
            for piece in pieces_of(&request) {
                let (offset_bytes, length) = (piece.start, (piece.end - piece.start) as usize);
                let _leases = (self.small_lease(length).await, Vec::new());
                let work = DiskRequest::Read { offset_bytes, length };
                match self.exchange.call(self.client, work).await {
                    Ok(data) if is_sending => {
                        let head = head.take().unwrap_or(ReplyHead::Long(Vec::new()));
                        self.exchange.reply(self.client, Reply { head, data, _leases });
                    }
                    Ok(_) => {}
                    Err(failure) if head.is_some() => {
                        drop(_leases);
                        return self.refuse(request, RequestError::of(failure), 0).await;
                    }
                    Err(_) => return Err(io::Error::other("a read failed after its reply began")),
                }
                self.client.link.check_unbroken()?;
            }
        }
        Ok(())
    }

    /// Answers with an error, after skipping the data that is `left` if the request is a write.
    async fn refuse(
        &mut self,
        request: NbdRequest,
        why: RequestError,
        left: u32,
    ) -> io::Result<()> {
        if request.command == command::WRITE {
            if left > MAX_SKIPPED_BYTES {
                let reason = "it sent a write far beyond the limit of 32 MiB";
                return Err(io::Error::new(ErrorKind::InvalidData, reason));
            }
            self.inbox.skip(left as usize).await?;
        }
        let lease = self.small_lease(0).await;
        self.reply(self.client.handler.refuse(&request, why), lease);
        Ok(())
    }

    fn reply(&self, head: ReplyHead, lease: Lease) {
        let reply = Reply { head, data: Buffer::default(), _leases: (lease, Vec::new()) };
        self.exchange.reply(self.client, reply);
    }

    async fn lease(&self, length: usize, is_large: bool, kept_bytes: usize) -> Option<Lease> {
        if let Some(lease) = self.budget.try_lease(length, is_large) {
            return Some(lease);
        }
        self.exchange.advance();
        self.budget.lease(length, is_large, kept_bytes).await
    }

    /// For at most one piece, by a caller that has no other lease.
    async fn small_lease(&self, length: usize) -> Lease {
        self.lease(length, false, 0).await.expect("each client has one piece to itself")
    }
}

fn end_of(request: &NbdRequest) -> u64 {
    request.offset_bytes + u64::from(request.length_bytes)
}

/// They meet between blocks, since part of a damaged block cannot be written.
fn pieces_of(request: &NbdRequest) -> impl Iterator<Item = Range<u64>> + use<> {
    let (start, end) = (request.offset_bytes, end_of(request));
    let cuts = (start - start % 4096..end).step_by(PIECE_BYTES);
    cuts.map(move |cut| cut.max(start)..end.min(cut + PIECE_BYTES as u64))
}
