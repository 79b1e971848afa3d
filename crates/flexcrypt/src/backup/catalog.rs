//! The chunks of the backup that is being taken, by nugget.

use std::collections::BTreeMap;
use std::ops::Range;

use super::folder::group_of;
use super::manifest::ChunkFile;

pub(super) struct CatalogItem {
    pub fingerprint: [u8; 32],
    /// It has only its nugget while the file is being written.
    pub entry: ChunkFile,
    pub lost_bytes: u32,
    /// This run wrote it, so the previous backup does not need it.
    pub is_new: bool,
}

/// Short sorted lists, which take half the memory of one map.
#[derive(Default)]
pub(super) struct Catalog(BTreeMap<u32, Vec<CatalogItem>>);

fn find(items: &[CatalogItem], nugget: u32) -> Result<usize, usize> {
    items.binary_search_by_key(&nugget, |item| item.entry.nugget)
}

impl Catalog {
    pub fn get(&self, nugget: u32) -> Option<&CatalogItem> {
        let items = self.0.get(&group_of(nugget))?;
        items.get(find(items, nugget).ok()?)
    }

    /// Gives the item that this replaces.
    pub fn put(&mut self, item: CatalogItem) -> Option<CatalogItem> {
        let items = self.0.entry(group_of(item.entry.nugget)).or_default();
        match find(items, item.entry.nugget) {
            Ok(at) => Some(std::mem::replace(&mut items[at], item)),
            Err(at) => {
                items.insert(at, item);
                None
            }
        }
    }

    /// Notes where a chunk was stored, unless its nugget has changed since.
    pub fn complete(&mut self, fingerprint: &[u8; 32], entry: ChunkFile) {
        if let Some(items) = self.0.get_mut(&group_of(entry.nugget))
            && let Ok(at) = find(items, entry.nugget)
            && items[at].fingerprint == *fingerprint
        {
            items[at].entry = entry;
        }
    }

    pub fn forget(&mut self, nuggets: Range<u32>) {
        if !nuggets.is_empty() {
            for (_, items) in self.0.range_mut(group_of(nuggets.start)..=group_of(nuggets.end)) {
                items.retain(|item| !nuggets.contains(&item.entry.nugget));
            }
        }
    }

    /// By rising nugget.
    pub fn items(&self) -> impl Iterator<Item = &CatalogItem> {
        self.0.values().flatten()
    }
}
