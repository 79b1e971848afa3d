//! One connection, shared by any number of threads.
//!
//! Callers send their own requests, one at a time. A receiver thread hands out the replies and
//! waits for nothing else, so a sender can never block it. A watchdog thread hangs up when the
//! oldest request is overdue, which frees every thread that is stuck on the socket.
//!
//! Every request gets exactly one outcome. The first failure of the connection is final, and is
//! the outcome of all requests then in flight and of all later ones. Only a server
//! that says it is stopping still gets to answer those in flight, and is then told goodbye.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use flexcrypt_nbd_wire::transmission::{
    ChunkHeader, NbdRequest, SimpleReply, chunk, command, errno,
};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::chunks::ChunkAssembly;
use crate::negotiate::nonsense;
use crate::transport::{NbdTransport, receive};

/// Holds many small replies, while long data mostly bypasses it.
const INBOX_BYTES: usize = 32 << 10;
/// How long a server gets to close its end, after which it is ready for the next client.
const FAREWELL: Duration = Duration::from_secs(1);
const CLOSED: &str = "the connection is closed";

/// The data of a read, or the server's error number.
pub(crate) type ServerReply = Result<Vec<u8>, u32>;

/// A claim on the reply to one request.
pub(crate) struct ReplyTicket(Receiver<ServerReply>);

pub(crate) struct ServerLink {
    pub transport: NbdTransport,
    timeout: Duration,
    /// Held while a request goes out. Taken before `state`.
    next_cookie: Mutex<u64>,
    state: Mutex<LinkState>,
    /// Signals the end of the handshake, a failure, and all progress after a failure.
    changed: Condvar,
}

#[derive(Default)]
struct LinkState {
    /// Absent once the export is open.
    handshake_deadline: Option<Instant>,
    /// By cookie, which is also by age. A read stays here until all its data is in.
    pending: BTreeMap<u64, PendingRequest>,
    /// That of the request now going out, which a server could answer and then never read.
    send_deadline: Option<Instant>,
    /// Once this is set, no request is sent.
    failure: Option<(io::ErrorKind, String)>,
    /// No reply can come any more.
    has_hung_up: bool,
}

struct PendingRequest {
    deadline: Instant,
    request: NbdRequest,
    reply_to: SyncSender<ServerReply>,
}

impl LinkState {
    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, why)| Err(io::Error::new(*kind, &**why)))
    }

    /// Whether a stopping server has answered everything, and waits for the goodbye.
    fn is_drained(&self) -> bool {
        self.failure.is_some() && self.pending.is_empty() && self.send_deadline.is_none()
    }
}

impl ServerLink {
    pub fn new(transport: NbdTransport, handshake_timeout: Duration, timeout: Duration) -> Self {
        let handshake_deadline = Some(Instant::now() + handshake_timeout);
        let state = Mutex::new(LinkState { handshake_deadline, ..LinkState::default() });
        Self { transport, timeout, next_cookie: Mutex::new(0), state, changed: Condvar::new() }
    }

    /// Ends the handshake, whose outcome is `result`.
    pub fn establish<T>(&self, result: io::Result<T>) -> io::Result<T> {
        let mut state = self.state.lock();
        state.handshake_deadline = None;
        self.changed.notify_all();
        state.check().and(result.map_err(explain))
    }

    /// Fails if the connection has.
    pub fn check(&self) -> io::Result<()> {
        self.state.lock().check()
    }

    /// Sends `request` under a fresh cookie, and does not wait for its reply.
    pub fn submit(&self, request: NbdRequest, payload: &[u8]) -> io::Result<ReplyTicket> {
        let (reply_to, ticket) = mpsc::sync_channel(1);
        let mut cookie = self.next_cookie.lock();
        *cookie += 1;
        {
            let mut state = self.state.lock();
            state.check()?;
            let deadline = Instant::now() + self.timeout;
            let pending = PendingRequest { deadline, request, reply_to };
            state.pending.insert(*cookie, pending);
            state.send_deadline = Some(deadline);
        }
        let header = NbdRequest { cookie: *cookie, ..request }.encode();
        if let Err(error) = self.transport.send([&header, payload]) {
            self.lose(error);
            self.check()?;
        }
        let mut state = self.state.lock();
        state.send_deadline = None;
        if state.is_drained() {
            self.changed.notify_all();
        }
        Ok(ReplyTicket(ticket))
    }

    /// Waits no longer than the timeout.
    pub fn wait(&self, ticket: ReplyTicket) -> io::Result<ServerReply> {
        ticket.0.recv().or_else(|_| self.check().and(Err(io::ErrorKind::NotConnected.into())))
    }

    /// The receiver thread. Returns once the connection has failed.
    pub fn receive_replies(&self, has_chunks: bool) {
        let mut inbox = BufReader::with_capacity(INBOX_BYTES, &self.transport);
        let mut unfinished = BTreeMap::<u64, ChunkAssembly>::new();
        let mut receive_next = || {
            let start = receive::<{ SimpleReply::BYTES }>(&mut inbox)?;
            match SimpleReply::parse(&start) {
                Ok(simple) if unfinished.contains_key(&simple.cookie) => {
                    return Err(nonsense("a reply is both simple and structured"));
                }
                Ok(simple) => return self.receive_simple(simple, &mut inbox),
                Err(error) if !has_chunks => return Err(nonsense(error)),
                Err(_) => {}
            }
            let header = receive::<{ ChunkHeader::BYTES }>(start.chain(&mut inbox))?;
            let header = ChunkHeader::parse(&header).map_err(nonsense)?;
            let request = self.request_of(header.cookie)?;
            let mut assembly = unfinished.remove(&header.cookie).unwrap_or_default();
            assembly.add(&request, &header, &mut inbox)?;
            match header.flags & chunk::DONE != 0 {
                true => self.deliver(header.cookie, assembly.finish(&request)?),
                false => _ = unfinished.insert(header.cookie, assembly),
            }
            Ok(())
        };
        loop {
            if let Err(error) = receive_next() {
                return self.lose(error);
            }
        }
    }

    fn receive_simple(&self, header: SimpleReply, mut inbox: impl Read) -> io::Result<()> {
        let request = self.request_of(header.cookie)?;
        let data_bytes = if request.command == command::READ { request.length_bytes } else { 0 };
        let reply = match header.error {
            0 => {
                let mut data = vec![0; data_bytes as usize];
                inbox.read_exact(&mut data)?;
                Ok(data)
            }
            number => Err(number),
        };
        self.deliver(header.cookie, reply);
        Ok(())
    }

    fn request_of(&self, cookie: u64) -> io::Result<NbdRequest> {
        let request = self.state.lock().pending.get(&cookie).map(|sent| sent.request);
        request.ok_or_else(|| nonsense("a reply matches no request"))
    }

    fn deliver(&self, cookie: u64, reply: ServerReply) {
        let mut state = self.state.lock();
        let mut pending = state.pending.remove(&cookie);
        if reply == Err(errno::ESHUTDOWN) {
            let why = lost("the server is stopping");
            state.failure.get_or_insert((io::ErrorKind::NotConnected, why));
            // Its caller finds no reply, and so looks for the failure.
            pending = None;
        }
        if state.is_drained() {
            self.changed.notify_all();
        }
        drop(state);
        if let Some(pending) = pending {
            // There is room for this one reply, and nothing to do if its caller has left.
            let _ = pending.reply_to.try_send(reply);
        }
    }

    /// The watchdog thread. Returns once the connection has failed.
    pub fn watch_deadlines(&self) {
        let mut state = self.state.lock();
        while !state.has_hung_up {
            if state.is_drained() {
                drop(state);
                return drop(self.say_goodbye());
            }
            let now = Instant::now();
            let oldest = state.pending.first_key_value().map(|(_, pending)| pending.deadline);
            let oldest = oldest.or(state.send_deadline);
            // No request that is sent during this sleep can be due before it ends.
            let deadline = state.handshake_deadline.or(oldest).unwrap_or(now + self.timeout);
            if deadline > now {
                self.changed.wait_until(&mut state, deadline);
                continue;
            }
            let why = match state.handshake_deadline {
                Some(_) => "the server did not finish the handshake in time; it may be busy with \
                            another client, or need a longer x-timeout= in the URI"
                    .to_owned(),
                None => lost(format_args!("a request took over {:?}", self.timeout)),
            };
            self.fail(&mut state, io::ErrorKind::TimedOut, why);
        }
    }

    /// Says goodbye if that takes little time, and ends the connection.
    pub fn close(&self) {
        self.say_goodbye().failure = Some((io::ErrorKind::NotConnected, CLOSED.to_owned()));
    }

    fn say_goodbye(&self) -> MutexGuard<'_, LinkState> {
        let sending = self.next_cookie.try_lock_for(FAREWELL);
        let mut state = self.state.lock();
        let goodbye = NbdRequest { command: command::DISC, ..NbdRequest::default() };
        if sending.is_some() && !state.has_hung_up && self.transport.offer(&goodbye.encode()) {
            self.changed.wait_while_for(&mut state, |state| !state.has_hung_up, FAREWELL);
        }
        self.fail(&mut state, io::ErrorKind::NotConnected, CLOSED.to_owned());
        state
    }

    /// Ends the connection at once.
    pub fn lose(&self, cause: io::Error) {
        self.fail(&mut self.state.lock(), io::ErrorKind::NotConnected, lost(explain(cause)));
    }

    fn fail(&self, state: &mut LinkState, kind: io::ErrorKind, why: String) {
        state.failure.get_or_insert((kind, why));
        state.has_hung_up = true;
        state.pending.clear();
        self.transport.hang_up();
        self.changed.notify_all();
    }
}

fn lost(cause: impl std::fmt::Display) -> String {
    format!("the connection is lost ({cause}); open the volume again once the server is back")
}

fn explain(error: io::Error) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => {
            io::Error::new(ConnectionReset, "the server hung up")
        }
        _ => error,
    }
}
