//! The memory that one client's requests hold, from their arrival until their reply has left.
//!
//! Each client has a little to itself, and borrows more from what the server's clients share. It never
//! waits for that, only for its own requests to end. So a client that stalls can cost the others
//! some depth of queue, but cannot hold them up.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Notify;

use crate::context::ServerContext;

/// The most that a client is sure to get. A larger request may have to be served in such pieces.
pub(super) const PIECE_BYTES: usize = 1 << 20;
/// What a request counts for at least, which bounds their number.
const LEAST_BYTES: usize = 4096;
/// The most that a client holds, and the same once it has made a request of several pieces.
const MAX_HELD_BYTES: [usize; 2] = [12 << 20, 40 << 20];

pub(super) struct Budget {
    server: Arc<ServerContext>,
    held_bytes: Cell<usize>,
    released: Notify,
}

/// A part of the budget, which goes back when this is dropped.
pub(super) struct Lease(Rc<Budget>, usize);

impl Budget {
    pub(super) fn new(server: Arc<ServerContext>) -> Rc<Self> {
        Rc::new(Self { server, held_bytes: Cell::new(0), released: Notify::new() })
    }

    /// A request that `is_large` leaves a third of the shared memory to the smaller ones.
    pub(super) fn try_lease(self: &Rc<Self>, length: usize, is_large: bool) -> Option<Lease> {
        let (held, length) = (self.held_bytes.get(), length.max(LEAST_BYTES));
        let borrowed = borrowed_bytes(held + length) - borrowed_bytes(held);
        if borrowed > 0 {
            let limit = self.server.limits.buffer_bytes / 3 * if is_large { 2 } else { 3 };
            let lend = |lent| Some(lent + borrowed).filter(|&lent| lent <= limit);
            (held + length <= MAX_HELD_BYTES[usize::from(is_large)]).then_some(())?;
            self.server.lent_bytes.try_update(Relaxed, Relaxed, lend).ok()?;
        }
        self.held_bytes.set(held + length);
        Some(Lease(self.clone(), length))
    }

    /// Waits for the client's other requests, apart from `kept_bytes` of leases that the caller has.
    /// Gives nothing if even that was not enough.
    pub(super) async fn lease(
        self: &Rc<Self>,
        length: usize,
        is_large: bool,
        kept_bytes: usize,
    ) -> Option<Lease> {
        loop {
            let lease = self.try_lease(length, is_large);
            if lease.is_some() || self.held_bytes.get() == kept_bytes {
                return lease;
            }
            self.released.notified().await;
        }
    }

    /// Returns once every request has ended, and its reply has left or was given up.
    pub(super) async fn until_idle(&self) {
        while self.held_bytes.get() > 0 {
            self.released.notified().await;
        }
    }
}

impl Lease {
    pub(super) fn bytes(&self) -> usize {
        self.1
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Self(budget, length) = self;
        let held = budget.held_bytes.replace(budget.held_bytes.get() - *length);
        let borrowed = borrowed_bytes(held) - borrowed_bytes(held - *length);
        if borrowed > 0 {
            budget.server.lent_bytes.fetch_sub(borrowed, Relaxed);
        }
        budget.released.notify_waiters();
    }
}

fn borrowed_bytes(held_bytes: usize) -> usize {
    held_bytes.saturating_sub(PIECE_BYTES)
}
