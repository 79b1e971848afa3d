//! Going on without one store of two.

use super::Volume;
use crate::format::root::{RegionRoot, RegionState};
use crate::units::StoreId;
use crate::{Error, ErrorKind, Result};

impl Volume {
    /// Lets the volume go on without a failing store, if another holds a complete copy. Otherwise
    /// gives the error back. Every later commit and root says that the store's region is stale.
    pub(super) fn excuse(&self, number: StoreId, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Io {
            return Err(error);
        }
        // Under the lock, so that two failing stores cannot excuse each other.
        let state = self.state.lock();
        let covered = (state.view.regions()).any(|region| {
            region.root.store != number
                && region.root.state == RegionState::Complete
                && state.leaving != Some(region.id)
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
