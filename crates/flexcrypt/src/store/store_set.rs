//! The one or two stores that an open volume holds locked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flexcrypt_core::HeaderClaims;
use parking_lot::Mutex;

use crate::store::file::FileDevice;
use crate::store::heartbeat::Heartbeat;
use crate::store::remote::RemoteDevice;
use crate::store::{Intent, LockedStore, StoreIdentity};
use crate::{BlockDevice, Error, ErrorKind, Location, Result};

type HeaderReader = fn(&LockedStore) -> Option<HeaderClaims>;

fn id_at(location: &Location, header_of: HeaderReader) -> Option<[u8; 16]> {
    Some(header_of(&LockedStore::open(location, Intent::Peek).ok()?)?.volume_id)
}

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

    /// Opens afresh a store that the volume goes without, if it holds the volume with this id again.
    pub fn reopen(
        &self,
        address: &str,
        volume_id: &[u8; 16],
        header_of: HeaderReader,
    ) -> Result<Arc<dyn BlockDevice>> {
        let location =
            self.location_of(address).or(self.other.clone()).map_or_else(|| address.parse(), Ok)?;
        let is_old = |held: &HeldStore| held.address.as_deref() == Some(address);
        // It stays listed, so that commands still find the volume by its name.
        let old = self
            .held
            .lock()
            .iter_mut()
            .find(|held| is_old(held))
            .map(|held| (held.store.clone(), held.heartbeat.take()));
        let let_go = || {
            if let Some((store, heartbeat)) = &old {
                heartbeat.iter().for_each(|heartbeat| heartbeat.end());
                store.release();
            }
        };
        // A server may take only one client. A file stays locked until it can be read again.
        if location.as_path().is_none() {
            let_go();
        }
        if id_at(&location, header_of) != Some(*volume_id) {
            return Err(Error::new(ErrorKind::NotAVolume, format!("{location} is not back")));
        }
        let_go();
        let store = LockedStore::open_for_recovery(&location, false)?;
        self.held.lock().retain(|held| !is_old(held));
        self.add(&location, &store, Some(address));
        self.claim(&location, &store)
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

    /// Opens and locks the other store of the volume in the first.
    pub fn open_other(
        &self,
        address: &str,
        own_address: &str,
        read_only: bool,
        header_of: HeaderReader,
    ) -> Result<Arc<dyn BlockDevice>> {
        let location = match &self.other {
            Some(location) => location.clone(),
            None => self.locate_other(address, own_address, header_of)?,
        };
        self.name_first(own_address);
        let store = LockedStore::open_for_recovery(&location, read_only)?;
        self.add(&location, &store, Some(address));
        let first = self.locations().into_iter().zip(self.all()).next().filter(|_| !read_only);
        let Some((own, own_store)) = first else { return Ok(store.device()) };
        // Whatever else lies there now must get no claim written into it.
        let is_ours = |it: &HeaderClaims| {
            header_of(&own_store).is_some_and(|own| own.volume_id == it.volume_id)
        };
        let Some(header) = header_of(&store).filter(is_ours) else { return Ok(store.device()) };
        // The first store was away when heartbeats were turned on.
        if header.is_multi_host && !self.is_multi_host.swap(true, Relaxed) {
            self.claim(&own, &own_store)?;
        }
        self.claim(&location, &store)
    }

    fn locate_other(
        &self,
        address: &str,
        own_address: &str,
        header_of: HeaderReader,
    ) -> Result<Location> {
        let id_of = |location| id_at(location, header_of);
        let (other, recorded): (Location, Location) = (address.parse()?, own_address.parse()?);
        let Some(own) = self.locations().into_iter().next() else { return Ok(other) };
        let is_own = |location: &Location| location.identity().ok() == own.identity().ok();
        if is_own(&other) {
            // Two disks have changed names with each other.
            return Ok(recorded);
        }
        if !is_own(&recorded) && id_of(&recorded).is_some_and(|id| Some(id) == id_of(&own)) {
            let problem = format!("it belongs with {recorded}, of which this is a copy");
            return Err(Error::new(ErrorKind::InUse, problem));
        }
        Ok(other)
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
