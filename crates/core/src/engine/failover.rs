//! Going on without one store of two.

use std::sync::Arc;

use super::Base;
use crate::format::DamageLevel;
use crate::locks::{Mutex, Rank};
use crate::store::{Region, Store, View};
use crate::units::{RegionId, StoreId};
use crate::{Error, ErrorKind, Incident, Result};

/// Decides when a failing store is left behind, and acts on all the stores that are not.
pub(crate) struct Failover {
    base: Arc<Base>,
    /// A region that is being dropped, and so can no longer stand in for the other.
    leaving: Mutex<Option<RegionId>>,
}

impl Failover {
    pub fn new(base: Arc<Base>) -> Self {
        Self { leaving: base.locks.mutex(Rank::Failover, None), base }
    }

    pub fn set_leaving(&self, region: Option<RegionId>) {
        *self.leaving.lock() = region;
    }

    /// Lets the volume go on without a failing store, if another holds a complete copy that is not
    /// known to lack anything. Otherwise gives the error back. Every later commit and root says that
    /// the store's region is stale.
    pub fn fail_over(&self, number: StoreId, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Io {
            return Err(error);
        }
        self.go_on_without(number, error)
    }

    /// The same for a write, which a dead branch in one store would otherwise stop for good.
    pub fn fail_over_for_write(&self, number: StoreId, error: Error) -> Result<()> {
        if error.is_damage() {
            self.go_on_without(number, error)
        } else {
            self.fail_over(number, error)
        }
    }

    /// Runs a lookup for a write in one region. It gives `None` if the region is left behind.
    pub fn look_for_write<T>(
        &self,
        id: RegionId,
        mut look: impl FnMut(Region<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut store = StoreId::default();
        let found = self.base.tree.retry_without_checkpoint(|| {
            let view = self.base.view();
            let region = view.region(id).inspect(|region| store = region.root.store);
            region.map(&mut look).transpose()
        });
        found.or_else(|error| self.fail_over_for_write(store, error).map(|()| None))
    }

    /// Does something to every store in use. One that fails is left behind if the other can carry on.
    pub fn on_each_store(
        &self,
        view: &View,
        mut act: impl FnMut(StoreId, &Store) -> Result<()>,
    ) -> Result<()> {
        view.stores().try_for_each(|(id, store)| self.or_leave(id, store, act(id, store)))
    }

    /// [`fail_over`](Self::fail_over), for a store that may be too new for the volume's view to have it.
    pub fn or_leave(&self, id: StoreId, store: &Store, outcome: Result<()>) -> Result<()> {
        outcome.or_else(|error| self.fail_over(id, error).map(|()| store.mark_down()))
    }

    /// Leaves behind a store of two that has vanished while nothing was written, so that work which
    /// depends on the stores' sizes can go on.
    pub fn leave_vanished_store(&self) {
        let view = self.base.view();
        if view.stores().count() > 1 {
            let _ = self.on_each_store(&view, |_, store| store.end().map(drop));
        }
    }

    /// After a failed sync nobody knows what is durable, and a retry that succeeds proves nothing.
    pub fn sync(&self, view: &View) -> Result<()> {
        self.base.gate.or_stop(self.on_each_store(view, |_, store| store.sync()))
    }

    fn go_on_without(&self, number: StoreId, error: Error) -> Result<()> {
        // Under the lock, so that two failing stores cannot each count on the other.
        let leaving = self.leaving.lock();
        let view = self.base.view();
        let covered = (view.regions()).any(|region| {
            region.root.store != number
                && region.root.is_complete()
                && *leaving != Some(region.id)
                && self.base.damage.level(region.id) != DamageLevel::Unhealed
        });
        if !covered {
            return Err(error);
        }
        if let Some(store) = view.store(number) {
            store.mark_down();
            let address = &view.root.addresses[number.index()];
            self.base.host.report(Incident::Failover((number.index(), address), &error));
        }
        Ok(())
    }
}
