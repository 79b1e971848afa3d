//! The present content of a volume: a view of its root, and the journal over that.
//!
//! The two share one lock, so that a request sees them as of one moment. A write takes it twice, and
//! a read only if its nugget was written lately. It is never held across I/O or a cipher. Only the
//! engine can take it, and only the root writer can make a view that replaces the present one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use arc_swap::ArcSwap;

use super::root_writer::NextView;
use crate::Host;
use crate::crypto::Keycounts;
use crate::format::{Root, Sweep};
use crate::journal::{Journal, Placed, RecentChanges};
use crate::locks::{Condvar, LockGroup, Mutex, MutexGuard, Rank};
use crate::store::View;
use crate::units::{FlakeSet, Nugget, RegionId};

pub(crate) struct Current {
    pair: Mutex<ViewAndJournal>,
    /// Signals that the last claim before a freeze has ended, or that the freeze has.
    settled: Condvar,
    /// These follow the pair, for those who do not lock it.
    size_bytes: AtomicU64,
    view: ArcSwap<View>,
    recent: Arc<RecentChanges>,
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
        let view = Arc::new(view);
        Self {
            size_bytes: view.root.size_bytes.into(),
            view: view.clone().into(),
            recent: journal.recent(),
            pair: group.mutex(Rank::Journal, ViewAndJournal { view, journal }),
            settled: Condvar::default(),
        }
    }

    /// The size that clients see.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes.load(SeqCst)
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// Fills in `placed` for the flakes of `run` that were written lately, by default in the region
    /// that serves reads. Gives that region, and the flakes that only its tree in the view knows of.
    pub fn look_up(
        &self,
        region: Option<RegionId>,
        (nugget, run): (Nugget, Range<usize>),
        placed: &mut [Placed],
    ) -> (Arc<View>, RegionId, FlakeSet) {
        let view = self.view();
        if self.recent.is_settled(&view.root, nugget) {
            let id = region.unwrap_or_else(|| view.primary().id);
            return (view, id, FlakeSet::of(run));
        }
        let current = self.lock();
        let id = region.unwrap_or_else(|| current.view.primary().id);
        (Arc::clone(&current.view), id, current.journal.look_up((id, nugget), run, placed))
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
        // Whoever looks meanwhile must find a size that both views cover.
        self.size_bytes.fetch_min(visible_bytes, SeqCst);
        current.view = Arc::new(view);
        self.view.store(current.view.clone());
        self.size_bytes.store(visible_bytes, SeqCst);
    }
}
