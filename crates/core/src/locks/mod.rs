//! The engine's locks, whose order is checked in debug builds.
//!
//! A thread takes ranked locks in the order of [`Rank`]. An unranked lock is held around no other
//! lock of its volume.

#[cfg(feature = "shuttle")]
#[path = "shuttle.rs"]
mod primitives;

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[cfg(not(feature = "shuttle"))]
use parking_lot as primitives;
#[cfg(feature = "shuttle")]
use shuttle::thread_local;

/// The ranked locks, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Admin,
    Ranges,
    Snapshots,
    Tree,
    Log,
    Rollback,
    DamageNote,
    Failover,
    Journal,
}

/// The locks of one volume. A store may itself lie in another volume, whose locks are unrelated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LockGroup(usize);

impl LockGroup {
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    pub fn mutex<T>(self, rank: Rank, value: T) -> Mutex<T> {
        Mutex { place: Some((self, rank)), ..Mutex::new(value) }
    }

    /// Notes that this thread is about to take the lock of `rank`.
    pub fn enter(self, rank: Rank) -> Held {
        if cfg!(debug_assertions) {
            HELD.with(|held| {
                let later = held.borrow().iter().copied().find(|it| it.0 == self && it.1 >= rank);
                assert_eq!(later.map(|it| it.1), None, "{rank:?} is locked out of order");
                held.borrow_mut().push((self, rank));
            });
        }
        Held((self, rank))
    }
}

thread_local!(static HELD: RefCell<Vec<(LockGroup, Rank)>> = RefCell::default());

/// A ranked lock that this thread holds.
pub(crate) struct Held((LockGroup, Rank));

impl Drop for Held {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD.with(|held| held.borrow_mut().retain(|&place| place != self.0));
        }
    }
}

#[derive(Default)]
pub(crate) struct Mutex<T> {
    place: Option<(LockGroup, Rank)>,
    inner: primitives::Mutex<T>,
}

impl<T> Mutex<T> {
    /// An unranked lock.
    pub fn new(value: T) -> Self {
        Self { place: None, inner: primitives::Mutex::new(value) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let _held = self.place.map(|(group, rank)| group.enter(rank));
        MutexGuard { inner: self.inner.lock(), _held }
    }

    pub fn is_locked(&self) -> bool {
        self.inner.is_locked()
    }
}

pub(crate) struct MutexGuard<'a, T> {
    inner: primitives::MutexGuard<'a, T>,
    _held: Option<Held>,
}

impl<T> MutexGuard<'_, T> {
    /// Hands the lock to a waiting thread, even if this one comes straight back for it.
    pub fn unlock_fair(self) {
        primitives::MutexGuard::unlock_fair(self.inner);
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

#[derive(Default)]
pub(crate) struct Condvar(primitives::Condvar);

impl Condvar {
    pub fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, waits: impl FnMut(&mut T) -> bool) {
        self.0.wait_while(&mut guard.inner, waits);
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "Tree is locked out of order"]
    fn the_order_is_checked_within_one_volume_only() {
        let (own, other) = (LockGroup::new(), LockGroup::new());
        let _log = own.enter(Rank::Log);
        drop(other.enter(Rank::Admin));
        own.enter(Rank::Tree);
    }
}
