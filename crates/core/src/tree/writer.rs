//! Building the next version of a tree, in one pass over rising nuggets and in fixed memory.
//!
//! Every page goes to the place that its old entry does not name, so the old tree stays whole
//! until a root replaces it, and an abandoned pass harms nothing.

use std::ops::Range;

use crate::crypto::Keycounts;
use crate::format::{ENTRY_BYTES, Entry, FAN_OUT, Leaf, PageId, TOP_LEVEL};
use crate::store::Region;
use crate::units::{BLOCK_BYTES, Block, FlakeSet, Nugget, Slot};
use crate::{Message, Result};

/// Where the entries of the snapshot area begin in the top page.
const AREA_IN_TOP_BYTES: usize = BLOCK_BYTES / 2;

struct OpenBranch {
    id: PageId,
    old: Entry,
    bytes: Vec<u8>,
}

pub(crate) struct TreeWriter {
    top: Entry,
    /// The branches from the top down to the last nugget that was put.
    path: Vec<OpenBranch>,
    keycounts: Keycounts,
    sealed: Vec<(Block, Vec<u8>)>,
}

impl TreeWriter {
    pub fn new(region: Region<'_>, keycounts: Keycounts) -> Self {
        Self { top: region.root.top, path: Vec::new(), keycounts, sealed: Vec::new() }
    }

    /// Replaces a nugget's records, and says by how much that changes the number of leaves. `nugget`
    /// is above every one put before.
    pub fn put(
        &mut self,
        region: Region<'_>,
        nugget: Nugget,
        (slot, written): (Slot, FlakeSet),
        mut leaf: Leaf<Vec<u8>>,
    ) -> Result<i64> {
        let id = PageId::above(nugget, 0);
        self.open_path_to(region, nugget, &[])?;
        let old = self.entry_of(id);
        let (mut first, mut alike, mut tagless, mut has_extra) = (None, 0, 0, false);
        for kind in leaf.kinds() {
            alike += usize::from(*first.get_or_insert(kind.crypt) == kind.crypt);
            tagless += u8::from(kind.tagless);
            has_extra |= kind.has_extra;
        }
        let leafless = if written.is_empty() {
            Some(Entry { touched: true, ..Entry::default() })
        } else {
            Entry::in_place_of(&leaf, region.geometry(), written)
        };
        let mut entry = if let Some(entry) = leafless {
            region.view.cache.forget(&old);
            // The place is kept: the old leaf is needed until the new root is durable.
            Entry { place: old.place, ..entry }
        } else {
            if !has_extra {
                leaf.0.truncate(BLOCK_BYTES);
            }
            self.seal(region, id, &old, leaf.0)
        };
        (entry.sole_crypt, entry.tagless) = (first.filter(|_| alike == written.len()), tagless);
        (entry.slot, entry.written) = (slot, written);
        self.set_entry(id, &entry);
        Ok(i64::from(entry.has_leaf()) - i64::from(old.has_leaf()))
    }

    /// Records the flakes of a nugget under a dead branch as lost. The entry names no leaf that
    /// could open, which says just that. `dead` has the nuggets of each dead branch.
    pub fn put_lost(
        &mut self,
        region: Region<'_>,
        dead: &[Range<Nugget>],
        (nugget, slot): (Nugget, Slot),
        written: FlakeSet,
    ) -> Result<()> {
        self.open_path_to(region, nugget, dead)?;
        let entry = Entry { touched: true, written, slot, ..Entry::default() };
        self.set_entry(PageId::above(nugget, 0), &entry);
        self.write_out(region)
    }

    /// Forgets every nugget after `last`, as if it had never been written, but for any snapshot area.
    pub fn cut_after(&mut self, region: Region<'_>, last: Nugget) -> Result<()> {
        self.open_path_to(region, last, &[])?;
        for OpenBranch { id, bytes, .. } in &mut self.path {
            let has_area = *id == PageId::TOP && region.view.root.snapshots.is_some();
            let end = if has_area { AREA_IN_TOP_BYTES } else { BLOCK_BYTES };
            bytes[(PageId::above(last, id.level - 1).position() + 1) * ENTRY_BYTES..end].fill(0);
        }
        Ok(())
    }

    /// Forgets the snapshot area. Nothing was put before.
    pub fn cut_snapshot_area(&mut self, region: Region<'_>) -> Result<()> {
        if self.top.touched {
            let mut bytes = region.branch(PageId::TOP, &self.top)?.to_vec();
            bytes[AREA_IN_TOP_BYTES..].fill(0);
            self.path.push(OpenBranch { id: PageId::TOP, old: self.top, bytes });
        }
        Ok(())
    }

    /// Writes the pages that are sealed so far.
    pub fn write_out(&mut self, region: Region<'_>) -> Result<()> {
        // Neighbours go out as one write.
        self.sealed.sort_by_key(|&(start, _)| start);
        self.sealed.dedup_by(|(start, bytes), (earlier_start, earlier)| {
            let adjacent = *earlier_start + earlier.len() / BLOCK_BYTES == *start;
            if adjacent {
                earlier.append(bytes);
            }
            adjacent
        });
        region.store.count_integrity(0, self.sealed.iter().map(|(_, bytes)| bytes.len()).sum());
        region.write_many(self.sealed.iter().map(|(start, bytes)| (*start, &bytes[..])))?;
        self.sealed.clear();
        Ok(())
    }

    /// Writes what is left, and gives the entry of the new top page.
    pub fn finish(&mut self, region: Region<'_>) -> Result<Entry> {
        while !self.path.is_empty() {
            self.close_lowest(region);
        }
        self.write_out(region)?;
        Ok(self.top)
    }

    fn open_path_to(
        &mut self,
        region: Region<'_>,
        nugget: Nugget,
        dead: &[Range<Nugget>],
    ) -> Result<()> {
        while self.path.last().is_some_and(|open| !open.id.nuggets().contains(&nugget)) {
            self.close_lowest(region);
        }
        for level in (1..=TOP_LEVEL - self.path.len() as u8).rev() {
            let id = PageId::above(nugget, level);
            let old = self.entry_of(id);
            // A branch that fails only now has children that the caller will not put back.
            let Range { start, end } = id.nuggets();
            let is_dead = || dead.contains(&(start..end.min(region.view.all_nuggets().end)));
            let bytes = match old.touched.then(|| region.branch(id, &old)) {
                Some(Ok(page)) => page.to_vec(),
                Some(Err(error)) if !(error.is_local() && is_dead()) => return Err(error),
                _ => vec![0; BLOCK_BYTES],
            };
            self.path.push(OpenBranch { id, old, bytes });
        }
        Ok(())
    }

    fn close_lowest(&mut self, region: Region<'_>) {
        let Some(OpenBranch { id, old, bytes }) = self.path.pop() else { return };
        // Only a cut leaves such a branch. Kept, it would stay under a key that a sweep retires,
        // since sweeps find branches by way of their nuggets.
        if bytes.iter().all(|&byte| byte == 0) {
            return self.set_entry(id, &Entry::default());
        }
        let written = (0..FAN_OUT as usize)
            .filter(|&position| !Entry::in_branch(&bytes, position).written.is_empty())
            .collect();
        let entry = Entry { written, ..self.seal(region, id, &old, bytes) };
        self.set_entry(id, &entry);
    }

    /// The entry of a child of the lowest open branch, or of the top page if none is open.
    fn entry_of(&self, id: PageId) -> Entry {
        self.path.last().map_or(self.top, |parent| Entry::in_branch(&parent.bytes, id.position()))
    }

    fn set_entry(&mut self, id: PageId, entry: &Entry) {
        match self.path.last_mut() {
            Some(parent) => entry.put_in_branch(&mut parent.bytes, id.position()),
            None => self.top = *entry,
        }
    }

    fn seal(&mut self, region: Region<'_>, id: PageId, old: &Entry, mut bytes: Vec<u8>) -> Entry {
        let mut entry = Entry {
            touched: true,
            place: old.touched && !old.place,
            long: bytes.len() > BLOCK_BYTES,
            key_generation: region.root.key_generation,
            nonce: self.keycounts.take(),
            ..Entry::default()
        };
        // Readers need old branches until the root changes; those age out of the cache later.
        if id.level == 0 {
            region.view.cache.forget(old);
        }
        let (page, ()) =
            region.view.cache.new_page(bytes.len(), |page| page.copy_from_slice(&bytes));
        region.view.cache.insert(&entry, page);

        let mut batch = [Message::new(entry.nonce, &mut bytes, &mut [])];
        let key = region.root.key.page_key(id.level, id.index);
        region.view.metadata_crypt.seal(key.expose(), &mut batch);
        entry.tag = batch[0].tag;
        for copy in 1..id.copies() {
            self.sealed.push((region.geometry().page_start(id, entry.place, copy), bytes.clone()));
        }
        self.sealed.push((region.geometry().page_start(id, entry.place, 0), bytes));
        entry
    }
}
