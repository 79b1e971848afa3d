//! One root, with everything that is needed to act on it. A view never changes: a checkpoint makes
//! a new one.

use std::ops::Range;
use std::sync::Arc;

use super::page_cache::PageCache;
use super::{Region, Store};
use crate::crypto::VolumeKey;
use crate::format::{Geometry, RegionRoot, RegionState, Root, SNAPSHOT_AREA, Sealer};
use crate::sealing::FlakeSealer;
use crate::units::{Nugget, RegionId, StoreId};
use crate::{Crypt, Host};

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
    pub fn new(
        host: &dyn Host,
        (root, geometry): (Root, Geometry),
        (key, metadata_crypt): (Arc<VolumeKey>, Arc<dyn Crypt>),
        stores: [Option<Arc<Store>>; 2],
        cache_bytes: u64,
    ) -> Self {
        let crypts = root.crypt_names.iter().map(|name| host.crypt(name)).collect();
        let cache = Arc::new(PageCache::new(cache_bytes));
        Self { root, geometry, key, metadata_crypt, crypts, stores, cache }
    }

    /// The nuggets that clients see.
    pub fn nuggets(&self) -> Range<Nugget> {
        Nugget(0)..self.geometry.end_nugget(self.root.size_bytes)
    }

    /// The nuggets that the regions are laid out for.
    pub fn spanned_nuggets(&self) -> Range<Nugget> {
        Nugget(0)..self.geometry.end_nugget(self.root.span_bytes)
    }

    /// Those and the snapshot area, with the gap between them, in which nothing is ever written.
    pub fn all_nuggets(&self) -> Range<Nugget> {
        self.root.snapshots.map_or_else(|| self.spanned_nuggets(), |_| Nugget(0)..SNAPSHOT_AREA.end)
    }

    /// What a sweep of everything covers.
    pub fn swept_nuggets(&self) -> Range<Nugget> {
        self.root.snapshots.map_or_else(|| self.nuggets(), |_| self.all_nuggets())
    }

    /// The indices of a nugget that lie in the volume or in the snapshot area.
    pub fn run_of(&self, nugget: Nugget) -> Range<usize> {
        match self.root.snapshot_nuggets().contains(&nugget) {
            true => 0..self.geometry.nugget_flakes(),
            false => self.geometry.clip_to_size(nugget, self.root.size_bytes),
        }
    }

    pub fn sealer(&self) -> Sealer<'_> {
        Sealer { key: &self.key, crypt: &*self.metadata_crypt }
    }

    pub fn flake_sealer<'a>(&'a self, region: &'a RegionRoot) -> FlakeSealer<'a> {
        FlakeSealer { geometry: &self.geometry, root: &self.root, region, crypts: &self.crypts }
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
        let complete = |id| self.region(id).filter(|region| region.root.is_complete());
        complete(id).or_else(|| complete(id.other())).unwrap_or_else(|| {
            // This view is from before the mirror was complete, and its store has failed since.
            let root = self.root.primary_region();
            let store = self.stores[root.store.index()].as_deref();
            let store = store.expect("a volume opens only with a complete region");
            Region { id, root, view: self, store }
        })
    }

    /// Whether another store than this one holds a complete region.
    pub fn can_do_without(&self, store: StoreId) -> bool {
        self.regions().any(|region| region.root.store != store && region.root.is_complete())
    }

    pub fn regions(&self) -> impl Iterator<Item = Region<'_>> {
        RegionId::ALL.into_iter().filter_map(|id| self.region(id))
    }
}
