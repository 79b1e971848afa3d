//! Finding and opening the other store of two, as the volume opens or when that store returns.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flexcrypt_core::HeaderClaims;

use super::{HeldStore, StoreSet};
use crate::store::{Intent, LockedStore};
use crate::{BlockDevice, Error, ErrorKind, Location, Result};

type HeaderReader = fn(&LockedStore) -> Option<HeaderClaims>;

fn id_at(location: &Location, header_of: HeaderReader) -> Option<[u8; 16]> {
    Some(header_of(&LockedStore::open(location, Intent::Peek).ok()?)?.volume_id)
}

impl StoreSet {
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
}
