//! The present content of a volume: a view of its root, and the journal over that.
//!
//! The two share one lock, so that a request sees them as of one moment. It is the only lock on the
//! path of every request, and is never held across I/O or a cipher. Only the engine can take it, and
//! only the root writer can make a view that replaces the present one.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::root_writer::NextView;
use crate::Host;
use crate::crypto::Keycounts;
use crate::format::{Root, Sweep};
use crate::journal::Journal;
use crate::locks::{Condvar, LockGroup, Mutex, MutexGuard, Rank};
use crate::store::View;

pub(crate) struct Current {
    pair: Mutex<ViewAndJournal>,
    /// Signals that the last claim before a freeze has ended, or that the freeze has.
    settled: Condvar,
    size_bytes: AtomicU64,
}

pub(super) struct ViewAndJournal {
    view: Arc<View>,
    pub journal: Journal,
}

pub(super) type CurrentGuard<'a> = MutexGuard<'a, ViewAndJournal>;

impl ViewAndJournal {
    pub fn view(&self) -> &Arc<View> {
        &self.view
    }
}

impl Current {
    pub fn new(group: LockGroup, view: View, journal: Journal) -> Self {
        Self {
            size_bytes: view.root.size_bytes.into(),
            pair: group.mutex(Rank::Journal, ViewAndJournal { view: Arc::new(view), journal }),
            settled: Condvar::default(),
        }
    }

    /// The size that clients see.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes.load(Relaxed)
    }

    pub fn view(&self) -> Arc<View> {
        Arc::clone(&self.lock().view)
    }

    /// How many transactions have become visible.
    pub fn published(&self) -> u64 {
        self.lock().journal.published()
    }

    /// The sweep with its cursor as of now, and the view that it belongs to.
    pub fn sweep(&self) -> (Option<Sweep>, Arc<View>) {
        let current = self.lock();
        (current.journal.sweep().cloned(), Arc::clone(&current.view))
    }

    pub fn advance_sweep(&self, sweep: Sweep) {
        self.lock().journal.set_sweep(Some(sweep));
    }

    /// The view to seal `count` flakes under, and their nonces.
    pub fn take_keycounts(&self, count: usize) -> (Arc<View>, Keycounts) {
        let mut current = self.lock();
        (Arc::clone(&current.view), current.journal.take_keycounts(count))
    }

    pub(super) fn lock(&self) -> CurrentGuard<'_> {
        self.pair.lock()
    }

    /// Locks once no freeze is under way.
    pub(super) fn lock_settled(&self) -> CurrentGuard<'_> {
        let mut current = self.lock();
        self.settled.wait_while(&mut current, |current| current.journal.is_freezing());
        current
    }

    /// Wakes a freeze that was waiting for the claim which the caller has just ended.
    pub(super) fn claim_ended(&self, current: &CurrentGuard<'_>) {
        if current.journal.is_freezing() && !current.journal.has_claims() {
            self.settled.notify_all();
        }
    }

    /// Ends the active generation. There is no frozen one, and nobody else is freezing.
    pub(super) fn freeze(&self, mut current: CurrentGuard<'_>, host: &dyn Host) {
        current.journal.begin_freeze();
        self.settled.wait_while(&mut current, |current| current.journal.has_claims());
        current.journal.freeze();
        drop(current);
        self.settled.notify_all();
        host.work_ready();
    }

    /// Replaces the view, and at the same moment has `update` bring the journal up to it.
    pub(super) fn replace_view(&self, next: NextView, update: impl FnOnce(&mut Journal, &Root)) {
        let (view, visible_bytes) = next.into_parts();
        let mut current = self.lock();
        update(&mut current.journal, &view.root);
        self.size_bytes.store(visible_bytes, Relaxed);
        current.view = Arc::new(view);
    }
}
