//! Exclusive locks on ranges of flakes, granted in the order asked so that no wide one starves.
//!
//! Only writers take them. They keep a read-modify-write from undoing another write.

use std::ops::Range;

use crate::locks::{Condvar, Held, LockGroup, Mutex, Rank};
use crate::units::Flake;

pub(crate) struct RangeLock {
    group: LockGroup,
    queue: Mutex<Queue>,
    released: Condvar,
}

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    /// Held and wanted ranges, oldest first. There is at most one per thread.
    tickets: Vec<(u64, Range<Flake>)>,
}

pub(crate) struct RangeGuard<'a> {
    lock: &'a RangeLock,
    ticket: u64,
    _held: Held,
}

impl RangeLock {
    pub fn new(group: LockGroup) -> Self {
        Self { group, queue: Mutex::default(), released: Condvar::default() }
    }

    pub fn lock(&self, flakes: Range<Flake>) -> RangeGuard<'_> {
        let _held = self.group.enter(Rank::Ranges);
        let mut queue = self.queue.lock();
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.tickets.push((ticket, flakes.clone()));
        self.released.wait_while(&mut queue, |queue| {
            let mut earlier = queue.tickets.iter().take_while(|(other, _)| *other != ticket);
            earlier.any(|(_, held)| held.start < flakes.end && flakes.start < held.end)
        });
        RangeGuard { lock: self, ticket, _held }
    }

    /// Waits for every writer, and keeps new ones out.
    pub fn lock_all(&self) -> RangeGuard<'_> {
        self.lock(Flake::ALL)
    }
}

impl Drop for RangeGuard<'_> {
    fn drop(&mut self) {
        self.lock.queue.lock().tickets.retain(|(ticket, _)| *ticket != self.ticket);
        self.lock.released.notify_all();
    }
}
