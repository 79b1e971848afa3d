//! Bytes that have come from the client and wait to be served.
//!
//! One system call brings in many pipelined requests. The data of a large write bypasses the inbox
//! as far as possible. Every wait for the client is here, and comes after all that was received has
//! been passed on.

use std::io;
use std::time::{Duration, Instant};

use flexcrypt_blockdev::dispatch::BusyPoll;
use flexcrypt_nbd_wire::transmission::NbdRequest;
use tokio::io::Interest;

use super::Exchange;
use super::link::ClientLink;

const CAPACITY_BYTES: usize = 128 << 10;
/// How long a client that always has more to say may keep the thread from its other tasks.
const TURN: Duration = Duration::from_micros(200);

pub(super) struct Inbox<'a> {
    source: Source<'a>,
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
    /// After one large write the next is likely, and reading ahead would mean copying its data.
    expect_large: bool,
}

struct Source<'a> {
    link: &'a ClientLink,
    exchange: &'a Exchange,
    busy_poll: BusyPoll,
    turn_began: Instant,
}

impl<'a> Inbox<'a> {
    pub(super) fn new(link: &'a ClientLink, exchange: &'a Exchange) -> Self {
        let source =
            Source { link, exchange, busy_poll: BusyPoll::default(), turn_began: Instant::now() };
        Self {
            source,
            bytes: vec![0; CAPACITY_BYTES].into(),
            start: 0,
            end: 0,
            expect_large: false,
        }
    }

    /// Consumes `length` bytes, which is at most half the capacity.
    pub(super) async fn take(&mut self, length: usize) -> io::Result<&[u8]> {
        if self.end - self.start < length {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            let limit = match std::mem::take(&mut self.expect_large) {
                true => length.max(NbdRequest::BYTES),
                false => CAPACITY_BYTES,
            };
            while self.end < length {
                self.end += self.source.receive(&mut self.bytes[self.end..limit]).await?;
            }
        }
        self.start += length;
        Ok(&self.bytes[self.start - length..self.start])
    }

    /// Fills `data`.
    pub(super) async fn receive_into(&mut self, mut data: &mut [u8]) -> io::Result<()> {
        if data.len() <= CAPACITY_BYTES / 2 {
            let length = data.len();
            data.copy_from_slice(self.take(length).await?);
            return Ok(());
        }
        let here = data.split_off_mut(..data.len().min(self.end - self.start)).unwrap_or_default();
        here.copy_from_slice(self.take(here.len()).await?);
        self.expect_large = true;
        while !data.is_empty() {
            let count = self.source.receive(data).await?;
            data = &mut data[count..];
        }
        Ok(())
    }

    /// Discards `length` bytes.
    pub(super) async fn skip(&mut self, length: usize) -> io::Result<()> {
        for start in (0..length).step_by(CAPACITY_BYTES / 2) {
            self.take((length - start).min(CAPACITY_BYTES / 2)).await?;
        }
        Ok(())
    }
}

impl Source<'_> {
    /// Waits for at least one byte, for as long as it takes.
    async fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.exchange.advance() {
                // The client is about to answer that.
                self.busy_poll.end_wait();
            }
            if self.turn_began.elapsed() > TURN {
                tokio::task::yield_now().await;
                self.turn_began = Instant::now();
            }
            if let Some(count) = self.link.try_receive(buffer)? {
                self.busy_poll.end_wait();
                return Ok(count);
            }
            if !self.busy_poll.keeps_polling(self.exchange.awaits_disk()) {
                self.link.wait(Interest::READABLE).await?;
                self.turn_began = Instant::now();
            }
        }
    }
}
