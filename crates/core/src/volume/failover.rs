//! Going on without one store of two.

use super::Volume;
use crate::format::damage_note::DamageLevel;
use crate::format::root::{RegionRoot, RegionState};
use crate::region::Region;
use crate::units::{RegionId, StoreId};
use crate::{Error, ErrorKind, Result};

impl Volume {
    /// Lets the volume go on without a failing store, if another holds a complete copy that
    /// is not known to lack anything. Otherwise gives the error back. Every later commit and root says that the store's region is stale.
    pub(super) fn excuse(&self, number: StoreId, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Io {
            return Err(error);
        }
        self.go_on_without(number, error)
    }

    /// The same for a write, which a dead branch in one store would otherwise stop for good.
    pub(super) fn excuse_from_write(&self, number: StoreId, error: Error) -> Result<()> {
        if error.is_damage() {
            self.go_on_without(number, error)
        } else {
            self.excuse(number, error)
        }
    }

    /// Runs a lookup for a write in one region. It gives `None` if the region is left behind.
    pub(super) fn look_for_write<T>(
        &self,
        id: RegionId,
        mut look: impl FnMut(Region<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut store = StoreId::default();
        let found = self.steadily(|| {
            let view = self.view();
            let region = view.region(id).inspect(|region| store = region.root.store);
            region.map(&mut look).transpose()
        });
        found.or_else(|error| self.excuse_from_write(store, error).map(|()| None))
    }

    fn go_on_without(&self, number: StoreId, error: Error) -> Result<()> {
        // Under the lock, so that two failing stores cannot excuse each other.
        let state = self.state.lock();
        let covered = (state.view.regions()).any(|region| {
            region.root.store != number
                && region.root.state == RegionState::Complete
                && state.leaving != Some(region.id)
                && self.damage.level(region.id) != DamageLevel::Unhealed
        });
        if !covered {
            return Err(error);
        }
        if let Some(store) = state.view.store(number) {
            store.mark_down();
            let address = &state.view.root.addresses[number.index()];
            tracing::error!("going on without the store {address:?}: {error}");
        }
        Ok(())
    }

    /// Has the root say so, if a store went down since it was written. Pairing looks only at roots,
    /// so until then the other store could be taken for the newer one.
    pub(super) fn record_staleness(&self) -> Result<()> {
        let view = self.view();
        let is_unmarked = |region: &RegionRoot| {
            Some(region.store) == view.store_down() && region.state != RegionState::Stale
        };
        if view.root.regions.iter().flatten().any(is_unmarked) {
            self.replace_root(|_| Ok(()))?;
        }
        Ok(())
    }
}
