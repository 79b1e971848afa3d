//! Authenticated reads and compare-and-swap.
//!
//! - A read is believed only if it is signed and echoes a fresh nonce and the address.
//! - A write is signed for a counter value that was read *before* the block. Every write moves the
//!   counter, so ours can land only on the content that we saw, however late it is delivered.
//! - The reply to a write has no nonce and does not cover the data, so it could as well answer a
//!   frame that was withheld before a crash. Only reading the block back settles a write.
//! - Signing is deterministic: while the counter stands still, a retry is the identical frame.

use std::thread;
use std::time::Duration;

use crate::frame::{Block, Frame, RequestType, outcome};
use crate::{Error, Key, Result, Transport};

/// How often one request may fail.
const ATTEMPTS: u32 = 10;
/// How often one swap may be overtaken by writes to other blocks.
const RACES: u32 = 200;

/// The chip's count of all writes ever made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteCounter {
    /// Writes so far, of at most [`u32::MAX`].
    pub value: u32,
    /// Whether the chip will never take another.
    pub expired: bool,
}

/// A chip and its key.
pub struct RpmbClient<T> {
    transport: T,
    key: Key,
}

impl<T: Transport> RpmbClient<T> {
    /// Sends nothing yet.
    pub fn new(transport: T, key: Key) -> Self {
        Self { transport, key }
    }

    /// The write counter, authentic and fresh.
    pub(crate) fn write_counter(&mut self) -> Result<WriteCounter> {
        read_counter(&mut self.transport, &self.key)
    }

    /// The content of a block, authentic and fresh.
    ///
    /// # Errors
    /// [`Error::NoKey`], [`Error::ForeignKey`], or whatever spoiled the last of ten attempts.
    pub fn read(&mut self, address: u16) -> Result<Block> {
        retry(|| {
            let request = Frame::read(address, &nonce()?);
            let reply = query(&mut self.transport, &request, RequestType::Read)?;
            authenticate(&reply, &self.key)?;
            check_address(&reply, address)?;
            Ok(reply.data())
        })
    }

    /// Replaces `expected` by `new` atomically, and says whether the block now holds `new`.
    ///
    /// # Errors
    /// If the outcome is not known. Repeating the call is safe, and settles it.
    pub fn swap(&mut self, address: u16, expected: &Block, new: &Block) -> Result<bool> {
        self.swap_if(address, new, |held| Ok(held == expected))
    }

    /// Like [`swap`](Self::swap), where `is_expected` judges the present content.
    pub(crate) fn swap_if(
        &mut self,
        address: u16,
        new: &Block,
        is_expected: impl Fn(&Block) -> Result<bool>,
    ) -> Result<bool> {
        self.transport.begin_turn();
        let result = self.swap_in_turn(address, new, is_expected);
        self.transport.end_turn();
        result
    }

    fn swap_in_turn(
        &mut self,
        address: u16,
        new: &Block,
        is_expected: impl Fn(&Block) -> Result<bool>,
    ) -> Result<bool> {
        let (mut failures, mut races) = (0, 0);
        let mut unsettled: Option<(u32, Error)> = None;
        loop {
            let counter = self.write_counter()?;
            let held = self.read(address)?;
            if held == *new {
                return Ok(true);
            }
            if !is_expected(&held)? {
                return Ok(false);
            }
            if counter.expired {
                return Err(Error::Expired);
            }
            match unsettled.take() {
                Some((signed_for, error)) if signed_for == counter.value => {
                    failures += 1;
                    if failures == ATTEMPTS {
                        return Err(error);
                    }
                    back_off(failures);
                }
                Some(_) if races == RACES => return Err(Error::Busy),
                Some(_) => races += 1,
                None => {}
            }
            let error = match self.write(counter.value, address, new, failures > 0) {
                Ok(()) if self.read(address)? == *new => return Ok(true),
                Ok(()) => Error::BadReply("confirms a write that did not happen"),
                Err(error) => error,
            };
            unsettled = Some((counter.value, error));
        }
    }

    fn write(&mut self, counter: u32, address: u16, data: &Block, pause: bool) -> Result<()> {
        let request = Frame::write(&self.key, counter, address, data);
        let reply = (self.transport.write(&request, pause))
            .map_err(|cause| Error::io("write to the chip", cause))?;
        check_outcome(&reply, RequestType::Write)?;
        if !reply.is_signed_by(&self.key) {
            return Err(Error::BadReply("to a write is not authentic"));
        }
        check_address(&reply, address)?;
        if counter.checked_add(1) != Some(reply.counter()) {
            return Err(Error::BadReply("is about another write"));
        }
        Ok(())
    }
}

pub(crate) fn read_counter(transport: &mut impl Transport, key: &Key) -> Result<WriteCounter> {
    retry(|| {
        let reply = query(transport, &Frame::read_counter(&nonce()?), RequestType::ReadCounter)?;
        authenticate(&reply, key)?;
        let value = reply.counter();
        Ok(WriteCounter { value, expired: reply.is_expired() || value == u32::MAX })
    })
}

/// A successful reply to this very request, not yet authenticated.
fn query(transport: &mut impl Transport, request: &Frame, kind: RequestType) -> Result<Frame> {
    let reply = transport.query(request).map_err(|cause| Error::io("read from the chip", cause))?;
    check_outcome(&reply, kind)?;
    if reply.nonce() != request.nonce() {
        return Err(Error::BadReply("answers an earlier request"));
    }
    Ok(reply)
}

pub(crate) fn check_outcome(reply: &Frame, request: RequestType) -> Result<()> {
    match reply.outcome() {
        outcome::OK if reply.answers(request) => Ok(()),
        outcome::OK => Err(Error::BadReply("is of the wrong type")),
        outcome::NO_KEY => Err(Error::NoKey),
        code => Err(Error::Refused(code)),
    }
}

fn authenticate(reply: &Frame, key: &Key) -> Result<()> {
    if reply.is_signed_by(key) { Ok(()) } else { Err(Error::ForeignKey) }
}

fn check_address(reply: &Frame, address: u16) -> Result<()> {
    if reply.address() == address { Ok(()) } else { Err(Error::BadReply("is about another block")) }
}

/// No failure is authentic, so none is final: a glitch can look like a blank chip or another key.
fn retry<V>(mut attempt: impl FnMut() -> Result<V>) -> Result<V> {
    for failures in 1..ATTEMPTS {
        if let Ok(value) = attempt() {
            return Ok(value);
        }
        back_off(failures);
    }
    attempt()
}

fn back_off(failures: u32) {
    if !cfg!(feature = "fuzzing") {
        thread::sleep(Duration::from_millis(u64::from(failures - 1)));
    }
}

fn nonce() -> Result<[u8; 16]> {
    let mut nonce = [0; 16];
    getrandom::fill(&mut nonce).map_err(|cause| Error::io("get random bytes", cause))?;
    Ok(nonce)
}
