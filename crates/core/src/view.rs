//! One root, with everything that is needed to act on it. A view never changes: a checkpoint makes
//! a new one.

use std::sync::Arc;

use crate::format::envelope::Sealer;
use crate::format::header::is_crypt_name;
use crate::format::layout::Geometry;
use crate::format::root::{RegionState, Root};
use crate::keys::VolumeKey;
use crate::page_cache::PageCache;
use crate::region::Region;
use crate::store::Store;
use crate::units::{CryptId, RegionId, StoreId};
use crate::{Crypt, Error, ErrorKind, Host, Result};

#[derive(Clone)]
pub(crate) struct View {
    pub root: Root,
    pub geometry: Geometry,
    pub key: Arc<VolumeKey>,
    pub metadata_crypt: Arc<dyn Crypt>,
    /// Indexed like the root's names. `None` stands for a crypt that this program lacks.
    pub crypts: Vec<Option<Arc<dyn Crypt>>>,
    /// `None` for a store that the volume does not have, or that could not be opened.
    pub stores: [Option<Arc<Store>>; 2],
    pub cache: Arc<PageCache>,
}

impl View {
    pub fn sealer(&self) -> Sealer<'_> {
        Sealer { key: &self.key, crypt: &*self.metadata_crypt }
    }

    /// A store that is in use.
    pub fn store(&self, id: StoreId) -> Option<&Store> {
        self.stores[id.index()].as_deref().filter(|store| !store.is_down())
    }

    pub fn stores(&self) -> impl Iterator<Item = (StoreId, &Store)> {
        StoreId::ALL.into_iter().filter_map(|id| Some((id, self.store(id)?)))
    }

    /// The store that the root names and the volume goes without, if there is one.
    pub fn store_down(&self) -> Option<StoreId> {
        StoreId::ALL.into_iter().find(|&id| self.root.uses(id) && self.store(id).is_none())
    }

    /// A region that is in use. One whose store goes down stops being so at that moment.
    pub fn region(&self, id: RegionId) -> Option<Region<'_>> {
        let root = self.root.region(id).filter(|root| root.state != RegionState::Stale)?;
        Some(Region { id, root, view: self, store: self.store(root.store)? })
    }

    /// The region that serves reads.
    pub fn primary(&self) -> Region<'_> {
        let id = self.root.primary;
        let complete =
            |id| self.region(id).filter(|region| region.root.state == RegionState::Complete);
        complete(id).or_else(|| complete(id.other())).unwrap_or_else(|| {
            // This view is from before the mirror was complete, and its store has failed since.
            let root = self.root.primary_region();
            let store = self.stores[root.store.index()].as_deref();
            Region {
                id,
                root,
                view: self,
                store: store.expect("a volume opens only with a complete region"),
            }
        })
    }

    pub fn regions(&self) -> impl Iterator<Item = Region<'_>> {
        RegionId::ALL.into_iter().filter_map(|id| self.region(id))
    }

    pub fn crypt_name(&self, id: CryptId) -> &str {
        self.root.crypt_names.get(usize::from(id.0)).map_or("unknown", String::as_str)
    }

    pub fn crypt(&self, id: CryptId) -> Result<&dyn Crypt> {
        match self.crypts.get(usize::from(id.0)) {
            Some(Some(crypt)) => Ok(&**crypt),
            Some(None) => Err(missing_crypt(self.crypt_name(id))),
            None => Err(Error::damaged("a record names a cipher that the volume never had")),
        }
    }
}

pub(crate) fn missing_crypt(name: &str) -> Error {
    Error::new(
        ErrorKind::MissingCipher,
        format!(
            "the volume needs the cipher `{name}`; open it with a program that has that cipher"
        ),
    )
}

/// The crypt that a user asked for by `name`, if it fits `extra_room_bytes`.
pub(crate) fn requested_crypt(
    host: &dyn Host,
    name: &str,
    extra_room_bytes: usize,
) -> Result<Arc<dyn Crypt>> {
    if !is_crypt_name(name) {
        return Err(Error::invalid(format!(
            "{name:?} is no cipher name: those have 1 to 32 of a-z, 0-9 and -"
        )));
    }
    let crypt =
        host.crypt(name).ok_or_else(|| Error::invalid(format!("there is no cipher `{name}`")))?;
    if crypt.extra_bytes() > extra_room_bytes {
        return Err(Error::invalid(format!(
            "`{name}` stores {} extra bytes per flake and this volume has room for \
             {extra_room_bytes}; create a volume with --expansion, or pick another cipher",
            crypt.extra_bytes()
        )));
    }
    Ok(crypt)
}
