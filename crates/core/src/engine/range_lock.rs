//! Exclusive locks on ranges of flakes, granted in the order asked so that no wide one starves.
//!
//! Only writers take them. They keep a read-modify-write from undoing another write. The volume is
//! dealt out to shards in stripes, so that writers in different places seldom share a queue. A range
//! takes its shards in rising order.

use std::ops::Range;

use crate::locks::{Condvar, Held, LockGroup, Mutex, Rank};
use crate::units::{Flake, FlakeSet};

const SHARDS: u64 = 8;
const STRIPE_FLAKES: u64 = 1024;

pub(crate) struct RangeLock {
    group: LockGroup,
    shards: [Shard; SHARDS as usize],
}

/// Each has cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Shard {
    queue: Mutex<Queue>,
    released: Condvar,
}

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    /// Held and wanted ranges, oldest first.
    tickets: Vec<(u64, Range<Flake>)>,
}

/// A locked range that belongs to no thread. It must be given to [`RangeLock::unlock`].
#[must_use]
#[derive(Default)]
pub(super) struct Tickets([Option<u64>; SHARDS as usize]);

pub(crate) struct RangeGuard<'a> {
    lock: &'a RangeLock,
    tickets: Tickets,
    _held: Held,
}

impl Queue {
    fn join(&mut self, flakes: &Range<Flake>) -> u64 {
        self.next_ticket += 1;
        self.tickets.push((self.next_ticket, flakes.clone()));
        self.next_ticket
    }

    fn blocks(&self, ticket: u64, flakes: &Range<Flake>) -> bool {
        let mut earlier = self.tickets.iter().take_while(|(other, _)| *other < ticket);
        earlier.any(|(_, held)| held.start < flakes.end && flakes.start < held.end)
    }
}

impl RangeLock {
    pub fn new(group: LockGroup) -> Self {
        Self { group, shards: Default::default() }
    }

    pub fn lock(&self, flakes: Range<Flake>) -> RangeGuard<'_> {
        let (_held, mut tickets) = (self.group.enter(Rank::Ranges), Tickets::default());
        for index in shards_of(&flakes) {
            let Shard { queue, released } = &self.shards[index];
            let mut queue = queue.lock();
            let ticket = *tickets.0[index].insert(queue.join(&flakes));
            released.wait_while(&mut queue, |queue| queue.blocks(ticket, &flakes));
        }
        RangeGuard { lock: self, tickets, _held }
    }

    /// Waits for every writer, and keeps new ones out.
    pub fn lock_all(&self) -> RangeGuard<'_> {
        self.lock(Flake::ALL)
    }

    /// Whether somebody has called [`lock_all`](Self::lock_all), and not let go.
    pub fn is_all_wanted(&self) -> bool {
        self.shards[0].queue.lock().tickets.iter().any(|(_, flakes)| *flakes == Flake::ALL)
    }

    /// Locks a range, unless that would mean waiting.
    pub(super) fn try_lock(&self, flakes: &Range<Flake>) -> Option<Tickets> {
        let mut tickets = Tickets::default();
        for index in shards_of(flakes) {
            let mut queue = self.shards[index].queue.lock();
            if queue.blocks(u64::MAX, flakes) {
                drop(queue);
                self.unlock(&mut tickets);
                return None;
            }
            tickets.0[index] = Some(queue.join(flakes));
        }
        Some(tickets)
    }

    pub(super) fn unlock(&self, tickets: &mut Tickets) {
        for (shard, ticket) in self.shards.iter().zip(&mut tickets.0) {
            if let Some(ticket) = ticket.take() {
                shard.queue.lock().tickets.retain(|(other, _)| *other != ticket);
                shard.released.notify_all();
            }
        }
    }
}

fn shards_of(flakes: &Range<Flake>) -> impl Iterator<Item = usize> + use<> {
    let stripes = flakes.start.0 / STRIPE_FLAKES..=flakes.end.0.saturating_sub(1) / STRIPE_FLAKES;
    let shards = stripes.take(SHARDS as usize).map(|stripe| (stripe % SHARDS) as usize);
    shards.collect::<FlakeSet>().iter()
}

impl Drop for RangeGuard<'_> {
    fn drop(&mut self) {
        self.lock.unlock(&mut self.tickets);
    }
}

#[cfg(all(test, not(feature = "shuttle")))]
mod tests {
    use super::*;

    #[test]
    fn ranges_conflict_exactly_if_they_overlap_whatever_their_shards() {
        let edges = [0, 1, 1023, 1024, 1025, 8191, 8192, 8193, 20_000].map(Flake);
        let ranges = edges.iter().flat_map(|&start| edges.map(|end| start..end));
        let ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
        let lock = RangeLock::new(LockGroup::new());
        for (held, wanted) in ranges.iter().flat_map(|it| ranges.iter().map(move |to| (it, to))) {
            let _guard = lock.lock(held.clone());
            let got = lock.try_lock(wanted).map(|mut tickets| lock.unlock(&mut tickets));
            assert_eq!(got.is_none(), held.start < wanted.end && wanted.start < held.end);
        }
        assert!(lock.shards.iter().all(|shard| shard.queue.lock().tickets.is_empty()));
    }
}
