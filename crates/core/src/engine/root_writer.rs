//! Writing the header and the root. Every view but the first comes from here.

use std::sync::Arc;

use super::tree_lock::TreeGuard;
use super::{Base, CommitLog, Failover, RollbackGuard};
use crate::Result;
use crate::crypto::{RegionKey, VolumeKey};
use crate::format::{HEADER_BLOCKS, KeyedHeader, ROOT_BLOCKS, RegionRoot, RegionState};
use crate::locks::Mutex;
use crate::store::{View, copies};
use crate::units::StoreId;

/// A view that may replace the present one. Only this file can make one.
pub(super) struct NextView {
    view: View,
    is_erased: bool,
}

impl NextView {
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The view, and the size that clients see under it.
    pub fn into_parts(self) -> (View, u64) {
        let visible_bytes = if self.is_erased { 0 } else { self.view.root.size_bytes };
        (self.view, visible_bytes)
    }
}

/// The owner of the header, and the only writer of roots in an open volume.
pub(crate) struct RootWriter {
    base: Arc<Base>,
    failover: Arc<Failover>,
    log: Arc<CommitLog>,
    rollback: Arc<RollbackGuard>,
    header: Mutex<KeyedHeader>,
}

impl RootWriter {
    pub fn new(
        base: Arc<Base>,
        failover: Arc<Failover>,
        log: Arc<CommitLog>,
        rollback: Arc<RollbackGuard>,
        header: KeyedHeader,
    ) -> Self {
        Self { header: Mutex::new(header), base, failover, log, rollback }
    }

    pub fn header(&self) -> KeyedHeader {
        self.header.lock().clone()
    }

    /// The volume key that the header holds.
    pub fn key(&self) -> Arc<VolumeKey> {
        Arc::clone(&self.header.lock().key)
    }

    /// Makes a change of the settings durable, and then visible.
    pub fn replace(&self, change: impl FnOnce(&mut View) -> Result<()>) -> Result<()> {
        self.replace_locked(&self.base.tree.lock(), change)
    }

    pub fn replace_locked(
        &self,
        tree: &TreeGuard<'_>,
        change: impl FnOnce(&mut View) -> Result<()>,
    ) -> Result<()> {
        self.base.gate.check()?;
        self.failover.leave_vanished_store();
        let mut view = View::clone(&self.base.view());
        let on_disk = view.root.sweep.clone();
        // A new sweep builds on the root's cursor and not the live one, which a crash could undo.
        change(&mut view)?;
        let restarted = view.root.sweep != on_disk;
        let [mark, _, committed] = view.root.marks;
        view.root.marks = [mark, mark, committed];
        self.base.host.fill_random(&mut view.root.marks[0])?;
        self.base.current.replace_view(self.write(tree, view)?, |journal, root| {
            if restarted {
                journal.set_sweep(root.sweep.clone());
            }
            journal.adopt(root);
        });
        Ok(())
    }

    /// Makes everything written so far durable, and then the root of `view`.
    pub(super) fn write(&self, _: &TreeGuard<'_>, mut view: View) -> Result<NextView> {
        view.root.stamp = view.root.stamp.next(&*self.base.host)?;
        self.failover.sync(&view)?;
        view.store_down().into_iter().for_each(|store| view.root.mark_stale(store));
        view.root.review_missed(&self.base.view().root);
        // Only now: a store can go down at any moment, and the primary must not be the stale one.
        view.root.primary = view.primary().id;
        view.root.note_replaced_tops(&self.base.view().root);
        let log = self.log.lock();
        self.rollback.remember_in(&log, &mut view.root);
        view.root.marks[2] = log.mark().unwrap_or(view.root.marks[2]);
        drop(log);
        let sealed = copies::seal_root(&*self.base.host, &view)?;

        // A store that is being dropped loses the key first. One that is being added comes last,
        // so that it never knows more than the store that has the data.
        let mut stores: Vec<_> = view.stores().collect();
        stores.sort_by_key(|&(id, _)| (view.root.uses(id), id != view.root.primary_region().store));
        // A root whose write failed may have landed, and a second try would overwrite its pages.
        self.base.gate.or_stop(stores.into_iter().try_for_each(|(id, store)| {
            self.failover.or_leave(id, store, copies::write_in_turn(store, ROOT_BLOCKS, &sealed))
        }))?;
        Ok(NextView { view, is_erased: false })
    }

    /// Has the root say so, if a store went down since it was written. Pairing looks only at roots,
    /// so until then the other store could be taken for the newer one.
    pub fn record_staleness(&self) -> Result<()> {
        let view = self.base.view();
        let is_unmarked = |region: &RegionRoot| {
            Some(region.store) == view.store_down() && region.state != RegionState::Stale
        };
        if view.root.regions().any(is_unmarked) {
            self.replace(|_| Ok(()))?;
        }
        Ok(())
    }

    /// Writes a new header to every store. The caller holds the admin lock.
    pub fn replace_header(
        &self,
        change: impl FnOnce(&mut KeyedHeader) -> Result<()>,
    ) -> Result<()> {
        self.base.gate.check()?;
        let (view, mut keyed) = (self.base.view(), self.header());
        if Arc::ptr_eq(&keyed.key, &view.key) {
            (keyed.old_key, keyed.header.old_key) = (None, None);
        }
        keyed.header.size_bytes = view.root.size_bytes;
        keyed.header.stamp = keyed.header.stamp.next(&*self.base.host)?;
        keyed.header.based_on = view.root.header;
        change(&mut keyed)?;
        // After a failure nobody knows which header the next open will find.
        self.base.gate.or_stop(self.failover.on_each_store(&view, |id, store| {
            copies::write_in_turn(store, HEADER_BLOCKS, &keyed.block_for(id))
        }))?;
        if view.store_down().is_some() {
            tracing::warn!("the store that is out of use keeps its old key slots");
        }
        *self.header.lock() = keyed;
        Ok(())
    }

    /// Lets go of a store that the root no longer names.
    pub fn detach_store(&self, id: StoreId) {
        let (_tree, _log) = (self.base.tree.lock(), self.log.lock());
        let mut view = View::clone(&self.base.view());
        view.stores[id.index()] = None;
        self.base.current.replace_view(NextView { view, is_erased: false }, |_, _| ());
    }

    /// Ends all reads. The keys of the data leave memory with the last of those under way.
    pub fn forget_keys(&self, _: &TreeGuard<'_>) {
        let mut view = View::clone(&self.base.view());
        for region in view.root.regions.iter_mut().flatten() {
            (region.key, region.old_key) = (Arc::new(RegionKey::from_bytes(&[0; 32])), None);
        }
        self.base.current.replace_view(NextView { view, is_erased: true }, |_, _| ());
    }
}
