//! Verified pages of the tree, within a budget.
//!
//! A page is filed under its nonce. That names one version of one page, so nothing here is ever
//! stale.

use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use quick_cache::{Lifecycle, OptionsBuilder, Weighter};
use rustc_hash::FxBuildHasher;

use crate::NONCE_BYTES;
use crate::format::Entry;
use crate::units::BLOCK_BYTES;

/// Verified plaintext.
pub(crate) type Page = Arc<[u8]>;

/// What the allocator and the cache spend on a page, besides its bytes.
const PAGE_OVERHEAD_BYTES: u64 = 160;
const MAX_SPARE_PAGES: usize = 256;

#[derive(Clone)]
struct ByBytes;

impl Weighter<u128, Page> for ByBytes {
    fn weight(&self, _: &u128, page: &Page) -> u64 {
        page.len() as u64 + PAGE_OVERHEAD_BYTES
    }
}

/// The buffers of evicted pages. Allocators keep a heap for each thread, and pages that one thread
/// frees while another allocates would grow every heap to the whole budget.
///
/// The cache evicts under a lock of its own, so this lock is not one from `locks`: a scheduler that
/// stands in for those must never switch threads there.
#[derive(Clone, Default)]
struct SparePages(Arc<Mutex<Vec<Page>>>);

impl SparePages {
    fn keep(&self, mut page: Page) {
        if page.len() == BLOCK_BYTES && Arc::get_mut(&mut page).is_some() {
            let mut spares = self.0.lock();
            if spares.len() < MAX_SPARE_PAGES {
                spares.push(page);
            }
        }
    }
}

impl Lifecycle<u128, Page> for SparePages {
    type RequestState = ();

    fn on_evict(&self, (): &mut (), _: u128, page: Page) {
        self.keep(page);
    }
}

pub(crate) struct PageCache {
    pages: Cache<u128, Page, ByBytes, FxBuildHasher, SparePages>,
    spares: SparePages,
}

impl PageCache {
    pub fn new(budget_bytes: u64) -> Self {
        // The table is sized by this estimate, so a huge budget must not be taken at its word.
        let pages = (budget_bytes / BLOCK_BYTES as u64).clamp(1, 1 << 20) as usize;
        let options = OptionsBuilder::new()
            .shards(16)
            .weight_capacity(budget_bytes)
            .estimated_items_capacity(pages)
            .build()
            .expect("both required options are set");
        let spares = SparePages::default();
        Self { pages: Cache::with_options(options, ByBytes, FxBuildHasher, spares.clone()), spares }
    }

    /// Makes a page of `length` bytes, which `fill` must overwrite.
    pub fn new_page<T>(&self, length: usize, fill: impl FnOnce(&mut [u8]) -> T) -> (Page, T) {
        let spare = (length == BLOCK_BYTES).then(|| self.spares.0.lock().pop()).flatten();
        let mut page = spare.unwrap_or_else(|| std::iter::repeat_n(0, length).collect());
        let outcome =
            fill(Arc::get_mut(&mut page).expect("nothing else holds a new or spare page"));
        (page, outcome)
    }

    pub fn get(&self, entry: &Entry) -> Option<Page> {
        self.pages.get(&Self::key(entry))
    }

    pub fn insert(&self, entry: &Entry, page: Page) {
        self.pages.insert(Self::key(entry), page);
    }

    pub fn forget(&self, entry: &Entry) {
        if let Some((_, page)) = self.pages.remove(&Self::key(entry)) {
            self.spares.keep(page);
        }
    }

    fn key(entry: &Entry) -> u128 {
        let mut bytes = [0; 16];
        bytes[..NONCE_BYTES].copy_from_slice(&entry.nonce);
        u128::from_le_bytes(bytes)
    }
}
