//! Giving each store a heartbeat before it is written, on a volume that several machines can reach.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::StoreSet;
use crate::store::LockedStore;
use crate::store::heartbeat::Heartbeat;
use crate::{BlockDevice, Error, Location, Result};

impl StoreSet {
    pub fn turn_on_heartbeats(&self) {
        self.is_multi_host.store(true, Relaxed);
    }

    /// Taking over is a step of opening, and no licence for later.
    pub fn allow_take_over(&self, takes_over: bool) {
        self.takes_over.store(takes_over, Relaxed);
    }

    /// The device through which to write a store that has been added, with a heartbeat if those are on.
    pub fn claim(&self, location: &Location, store: &LockedStore) -> Result<Arc<dyn BlockDevice>> {
        if !self.is_multi_host.load(Relaxed) {
            return Ok(store.device());
        }
        let heartbeat = Heartbeat::start(store, location, self.takes_over.load(Relaxed))?;
        // The last holder may have written since the store was opened.
        store.settle(location)?;
        if let LockedStore::Remote(remote) = store {
            remote
                .take_stock()
                .map_err(|error| Error::io(format_args!("read {location}"), error))?;
        }
        let mut held = self.held.lock();
        held.iter_mut().rfind(|held| held.location == *location).expect("it was added").heartbeat =
            Some(heartbeat.clone());
        Ok(heartbeat)
    }

    /// The same for a store that is about to be given a volume, and may be an empty file yet.
    pub fn claim_new(
        &self,
        location: &Location,
        store: &LockedStore,
    ) -> Result<Arc<dyn BlockDevice>> {
        if self.is_multi_host.load(Relaxed) {
            let blank =
                store.device().write_at(flexcrypt_core::Volume::HEARTBEAT_OFFSET, &[0; 4096]);
            blank.map_err(|error| Error::io(format_args!("prepare {location}"), error))?;
        }
        self.claim(location, store)
    }
}
