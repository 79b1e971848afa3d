//! The one or two stores that an open volume holds locked.

mod claiming;
mod partner;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::store::file::FileDevice;
use crate::store::heartbeat::Heartbeat;
use crate::store::remote::RemoteDevice;
use crate::store::{LockedStore, StoreIdentity};
use crate::{Error, Location, Result};

struct HeldStore {
    location: Location,
    store: LockedStore,
    /// What the volume calls it, while there are two.
    address: Option<String>,
    /// Its file is lost, and the volume goes on in the other store.
    is_given_up: bool,
    heartbeat: Option<Arc<Heartbeat>>,
}

#[derive(Default)]
pub(crate) struct StoreSet {
    /// The one that was opened by name comes first. Empty for an embedder's own device.
    held: Mutex<Vec<HeldStore>>,
    /// Where the user says that the other store is now.
    other: Option<Location>,
    bypasses_page_cache: AtomicBool,
    /// Each store is claimed before it is written.
    is_multi_host: AtomicBool,
    /// A claim that has gone silent is no obstacle.
    takes_over: AtomicBool,
    /// What [`take_secure_discards`](Self::take_secure_discards) is yet to say of released stores.
    secure_discards: Mutex<Vec<(Location, bool)>>,
}

impl StoreSet {
    pub fn new(other: Option<Location>) -> Self {
        Self { other, ..Self::default() }
    }

    pub fn add(&self, location: &Location, store: &LockedStore, address: Option<&str>) {
        let (location, store, address) =
            (location.clone(), store.clone(), address.map(str::to_owned));
        self.held.lock().push(HeldStore {
            location,
            store,
            address,
            is_given_up: false,
            heartbeat: None,
        });
        if self.bypasses_page_cache.load(Relaxed) {
            self.bypass_page_cache();
        }
    }

    pub fn location_of(&self, address: &str) -> Option<Location> {
        let held = self.held.lock();
        held.iter()
            .find(|held| held.address.as_deref() == Some(address))
            .map(|held| held.location.clone())
    }

    /// Follows a volume that has learnt where its stores are now.
    pub fn rename(&self) {
        self.held.lock().iter_mut().for_each(|held| held.address = held.location.address().ok());
    }

    pub fn all(&self) -> Vec<LockedStore> {
        self.held.lock().iter().map(|held| held.store.clone()).collect()
    }

    /// Moves the stores, and any added later, to direct I/O where that works. Says whether any moved.
    pub fn bypass_page_cache(&self) -> bool {
        self.bypasses_page_cache.store(true, Relaxed);
        let moves = |HeldStore { location, store, .. }: &&HeldStore| match store {
            LockedStore::Local(file) => (file.bypass_page_cache())
                .inspect_err(|error| tracing::info!("{location} uses the page cache: {error}"))
                .is_ok(),
            LockedStore::Remote(_) => false,
        };
        self.held.lock().iter().filter(moves).count() > 0
    }

    /// Gives each file the time of modification that it had when it was opened.
    pub fn restore_times(&self) {
        self.held
            .lock()
            .iter()
            .filter_map(|held| held.store.as_file())
            .for_each(FileDevice::restore_time);
    }

    pub fn locations(&self) -> Vec<Location> {
        self.held.lock().iter().map(|held| held.location.clone()).collect()
    }

    pub fn identities(&self) -> Vec<StoreIdentity> {
        self.held.lock().iter().flat_map(|held| held.store.identities()).collect()
    }

    pub fn remotes(&self) -> Vec<Arc<RemoteDevice>> {
        let remote = |held: &HeldStore| match &held.store {
            LockedStore::Remote(remote) => Some(remote.clone()),
            LockedStore::Local(_) => None,
        };
        self.held.lock().iter().filter_map(remote).collect()
    }

    /// Records what the volume calls the first store.
    pub fn name_first(&self, address: &str) {
        if let Some(first) = self.held.lock().first_mut() {
            first.address = Some(address.to_owned());
        }
    }

    /// Fails if a store's file is lost, unless there are two and `go_on` succeeds without it.
    pub fn check_not_lost(&self, go_on: impl Fn() -> Result<()>) -> Result<()> {
        let held = self.held.lock();
        let has_two = held.len() > 1;
        let in_use = held.iter().filter(|held| !held.is_given_up);
        let in_use: Vec<_> =
            in_use.map(|held| (held.location.clone(), held.store.clone())).collect();
        drop(held);
        for (location, store) in in_use {
            let Some(Err(loss)) = store.as_file().map(FileDevice::check_not_lost) else { continue };
            // The other store may have been dropped, and so released, since the list was made.
            if !self.locations().contains(&location) {
                continue;
            }
            if !has_two || go_on().is_err() {
                return Err(Error::io("save the volume", loss));
            }
            let mut held = self.held.lock();
            held.iter_mut().for_each(|held| held.is_given_up |= held.location == location);
        }
        Ok(())
    }

    /// Lets go of a store that is no longer part of the volume.
    pub fn release(&self, address: &str) {
        let mut held = self.held.lock();
        held.extract_if(.., |held| held.address.as_deref() == Some(address))
            .for_each(|held| self.let_go(&held));
    }

    pub fn release_all(&self) {
        self.held.lock().drain(..).for_each(|held| self.let_go(&held));
    }

    pub fn take_secure_discards(&self) -> Vec<(Location, bool)> {
        self.held.lock().iter().for_each(|held| self.note_secure_discard(held));
        std::mem::take(&mut self.secure_discards.lock())
    }

    fn let_go(&self, held: &HeldStore) {
        self.note_secure_discard(held);
        held.heartbeat.iter().for_each(|heartbeat| heartbeat.end());
        held.store.release();
    }

    fn note_secure_discard(&self, HeldStore { location, store, .. }: &HeldStore) {
        if let LockedStore::Local(device) = store {
            let outcome = device.take_secure_discard();
            self.secure_discards.lock().extend(outcome.map(|had| (location.clone(), had)));
        }
    }
}
