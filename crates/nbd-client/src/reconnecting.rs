//! An export that outlasts its connections, if its URI has `x-reconnect=`.
//!
//! A server that restarts may have dropped writes that it had answered, so those since the last
//! flush are sent again. First the store must prove to be the one that was left: its headers, roots
//! and log must be, sector for sector, what this client flushed or has sent since.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use flexcrypt_core::BlockDevice;
use parking_lot::{Mutex, RwLock};

use crate::unflushed::Unflushed;
use crate::{Client, Mode, NbdRoute};

/// With more than this unflushed, a writer flushes.
const MAX_UNFLUSHED_BYTES: usize = 64 << 20;
/// The headers, the roots and the longest log that a volume can have.
const PROOF_BYTES: u64 = (288 + 2 * 2048) * BLOCK_BYTES;
const BLOCK_BYTES: u64 = 4096;
const CHUNK_BYTES: u64 = 4 << 20;
const PAUSE: Duration = Duration::from_millis(100);

/// A volume's store on an NBD server. It takes whole blocks of 4 KiB.
pub struct Export {
    route: NbdRoute,
    mode: Mode,
    /// Replaced only between requests.
    connection: RwLock<Connection>,
    /// Present if it reconnects.
    unflushed: Option<Mutex<Unflushed>>,
    /// Of a flush that the caller did not ask for, and must still hear of.
    has_flush_failed: AtomicBool,
    is_closed: AtomicBool,
}

struct Connection {
    client: Client,
    number: u64,
    /// Why there will be no other.
    given_up: Option<String>,
}

/// Calls `each` with the parts of the store's start, for as long as it gives true.
fn read_start(client: &Client, mut each: impl FnMut(u64, &[u8]) -> bool) -> io::Result<bool> {
    let (end, mut buffer) =
        (PROOF_BYTES.min(client.size_bytes()? / BLOCK_BYTES * BLOCK_BYTES), Vec::new());
    (0..end).step_by(CHUNK_BYTES as usize).try_fold(true, |all, at| {
        buffer.resize(CHUNK_BYTES.min(end - at) as usize, 0);
        Ok(all && client.read_at(at, &mut buffer).map(|()| each(at, &buffer))?)
    })
}

impl Export {
    /// With `may_reconnect` off, the URI's `x-reconnect=` is ignored.
    pub fn connect(route: NbdRoute, mode: Mode, may_reconnect: bool) -> io::Result<Self> {
        let client = Client::connect(&route, mode)?;
        let unflushed = route.uri.reconnect.filter(|_| may_reconnect).map(|_| Mutex::default());
        let connection = RwLock::new(Connection { client, number: 0, given_up: None });
        let (has_flush_failed, is_closed) = Default::default();
        let export = Self { route, mode, connection, unflushed, has_flush_failed, is_closed };
        export.take_stock().map(|()| export)
    }

    /// Takes the store as it is now for the one to know again, whoever has written it.
    pub fn take_stock(&self) -> io::Result<()> {
        let Some(unflushed) = &self.unflushed else { return Ok(()) };
        let (client, mut unflushed) = (&self.connection.write().client, unflushed.lock());
        client.sync()?;
        unflushed.forget();
        let learn = |_, bytes: &[u8]| {
            unflushed.learn(bytes);
            true
        };
        read_start(client, learn).map(drop)
    }

    /// Disconnects without flushing. All later calls fail.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.connection.read().client.close();
    }

    /// An export keeps its size for as long as a connection lasts, so this moves to a new one if that
    /// shows more. `stamp` writes something fresh to the first block, by which the new connection is
    /// known to reach the same disk and not a copy.
    pub fn follow_growth(&self, stamp: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        // A store that is lost is the engine's business.
        let Ok(old_bytes) = self.size_bytes() else { return Ok(()) };
        let fresh = Client::connect(&self.route, self.mode)?;
        if fresh.size_bytes()? <= old_bytes {
            return Ok(());
        }
        stamp()?;
        let client = &mut self.connection.write().client;
        // The engine has to hear of a failed flush, and a retry would hide it.
        client.sync().inspect_err(|_| self.has_flush_failed.store(true, Relaxed))?;
        let first_block = |client: &Client| {
            let mut block = vec![0; BLOCK_BYTES as usize];
            client.read_at(0, &mut block).map(|()| block)
        };
        if first_block(client)? != first_block(&fresh)? {
            return Err(io::Error::other("it now leads to another disk"));
        }
        *client = fresh;
        Ok(())
    }

    /// Runs `request`, and again on each new connection.
    fn run<T>(&self, mut request: impl FnMut(&Client) -> io::Result<T>) -> io::Result<T> {
        // One deadline, in case it is this very request that brings the server down.
        let mut deadline = None;
        loop {
            let connection = self.connection.read();
            if let Some(why) = &connection.given_up {
                return Err(io::Error::new(io::ErrorKind::NotConnected, &**why));
            }
            let (outcome, number) = (request(&connection.client), connection.number);
            let is_lost = outcome.is_err()
                && connection.client.size_bytes().is_err()
                && !self.is_closed.load(Relaxed);
            let Some((unflushed, patience)) =
                self.unflushed.as_ref().zip(self.route.uri.reconnect).filter(|_| is_lost)
            else {
                return outcome;
            };
            drop(connection);
            let deadline = *deadline.get_or_insert(Instant::now() + patience);
            let mut connection = self.connection.write();
            if connection.number == number {
                connection.number += 1;
                connection.given_up =
                    self.reconnect(&mut connection.client, unflushed, deadline).err();
            }
        }
    }

    fn reconnect(
        &self,
        client: &mut Client,
        unflushed: &Mutex<Unflushed>,
        deadline: Instant,
    ) -> Result<(), String> {
        let (uri, mut why) = (&self.route.uri, "it keeps hanging up".to_owned());
        tracing::warn!("lost the connection to {uri}; requests wait while it is made again");
        // A write that a living server has held up could land on top of later ones.
        let has_stalled = client.size_bytes().is_err_and(|it| it.kind() == io::ErrorKind::TimedOut);
        let mut awaits_restart = has_stalled && unflushed.lock().has_unanswered();
        while Instant::now() < deadline && !self.is_closed.load(Relaxed) {
            let is_down = |error: io::Error| {
                matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound)
            };
            awaits_restart =
                awaits_restart && !Client::connect(&self.route, self.mode).is_err_and(is_down);
            let stalled = || {
                Err(io::Error::other("the server stalled on a write, and has not been restarted"))
            };
            match if awaits_restart { stalled() } else { self.resume(client, unflushed) } {
                Ok(true) => {
                    tracing::warn!("connected to {uri} again");
                    return Ok(());
                }
                Ok(false) => {
                    return Err("the server is back with an older copy of the store, another disk, or one \
                                that someone else has written to, so nothing was sent; check it, and open the volume again".into());
                }
                Err(error) => why = error.to_string(),
            }
            thread::sleep(PAUSE);
        }
        Err(format!(
            "the connection is lost, and could not be made again in time ({why}); open the volume again once the server is back"
        ))
    }

    /// False if the store is not the one that was left.
    fn resume(&self, old: &mut Client, unflushed: &Mutex<Unflushed>) -> io::Result<bool> {
        let client = Client::connect(&self.route, self.mode)?;
        let explains = |at, bytes: &[u8]| unflushed.lock().explains(at, bytes);
        if client.size_bytes()? < old.announced_bytes() || !read_start(&client, explains)? {
            return Ok(false);
        }
        let (witness, mut block) = (unflushed.lock().witness_offset(), [0; BLOCK_BYTES as usize]);
        if let Some(at) = witness
            && !client.read_at(at, &mut block).map(|()| explains(at, &block))?
        {
            return Ok(false);
        }
        // One at a time where they overlap, since a server may reorder what is in flight.
        let (writes, mut batch) = (unflushed.lock().writes(), Vec::<(u64, &[u8])>::new());
        for (at, data) in &writes {
            let overlaps = |(start, other): &(u64, &[u8])| {
                *start < at + data.len() as u64 && *at < start + other.len() as u64
            };
            if batch.len() == 128 || batch.iter().any(overlaps) {
                client.write_many(&std::mem::take(&mut batch))?;
            }
            batch.push((*at, data));
        }
        if !batch.is_empty() {
            client.write_many(&batch)?;
        }
        *old = client;
        Ok(true)
    }

    /// Each change is a range of bytes with its data, if it has any.
    fn change<'a>(
        &self,
        changes: impl Iterator<Item = (u64, u64, Option<&'a [u8]>)>,
        request: impl FnMut(&Client) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(unflushed) = &self.unflushed else { return self.run(request) };
        if unflushed.lock().bytes() > MAX_UNFLUSHED_BYTES {
            self.sync()?;
        }
        let copies: Vec<_> =
            changes.map(|(at, length, data)| (at..at + length, data.map(Into::into))).collect();
        let numbers: Vec<_> =
            copies.into_iter().map(|(bytes, data)| unflushed.lock().add(bytes, data)).collect();
        let outcome = self.run(request);
        numbers.into_iter().for_each(|number| unflushed.lock().answer(number, outcome.is_ok()));
        outcome
    }
}

impl BlockDevice for Export {
    fn size_bytes(&self) -> io::Result<u64> {
        self.run(Client::size_bytes)
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_many(&mut [(offset_bytes, buffer)])
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.write_many(&[(offset_bytes, data)])
    }

    fn sync(&self) -> io::Result<()> {
        let outcome = self.run(|client| {
            let covered = self.unflushed.as_ref().map(|it| (it, it.lock().answered()));
            client
                .sync()
                .map(|()| covered.into_iter().for_each(|(it, numbers)| it.lock().flushed(numbers)))
        });
        let is_hidden = outcome.is_err() && self.unflushed.is_some();
        match self.has_flush_failed.fetch_or(is_hidden, Relaxed) {
            true => outcome.and(Err(io::Error::other("an earlier flush failed"))),
            false => outcome,
        }
    }

    fn discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        let change = [(offset_bytes, length_bytes, None)].into_iter();
        self.change(change, |client| client.discard(offset_bytes, length_bytes))
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        self.run(|client| client.read_many(reads))
    }

    fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        let changes = writes.iter().map(|&(at, data)| (at, data.len() as u64, Some(data)));
        self.change(changes, |client| client.write_many(writes))
    }
}
