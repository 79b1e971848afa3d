//! Reading a region's Merkle tree. A page is verified against its parent's entry when it is loaded,
//! and then kept in a bounded cache.

use std::ops::Range;

use crate::format::{Entry, Leaf, PageId, Record, TOP_LEVEL};
use crate::store::{Page, Region};
use crate::units::{BLOCK_BYTES, FlakeRanges, Nugget, within};
use crate::{Error, Message, Result};

impl Region<'_> {
    /// Reads and verifies one copy of a page, past the cache. `None` means that it was read,
    /// and is not authentic.
    pub fn load_copy(self, id: PageId, entry: &Entry, copy: usize) -> Result<Option<Page>> {
        let start = self.geometry().page_start(id, entry.place, copy);
        self.verify(id, entry, |bytes| self.read_patiently(start, bytes))
    }

    /// The length of the page that `entry` describes.
    pub fn page_bytes(self, entry: &Entry) -> usize {
        BLOCK_BYTES * if entry.long { self.geometry().long_leaf_blocks() } else { 1 }
    }

    /// Verifies and caches a leaf that the caller has read.
    pub fn admit_leaf(self, nugget: Nugget, entry: &Entry, sealed: &[u8]) -> Option<Leaf<Page>> {
        let verified = self.verify(PageId::above(nugget, 0), entry, |bytes| {
            bytes.copy_from_slice(sealed);
            Ok(())
        });
        verified.ok()?.inspect(|page| self.view.cache.insert(entry, page.clone())).map(Leaf)
    }

    /// Brings leaves into the cache with their reads overlapped. Whoever needs one that fails here
    /// will find out why.
    pub fn prefetch_leaves(self, mut leaves: Vec<(Nugget, Entry)>) {
        leaves.retain(|(_, entry)| entry.has_leaf() && self.view.cache.get(entry).is_none());
        if leaves.len() < 2 {
            return;
        }
        let mut sealed: Vec<_> = leaves.iter().map(|it| vec![0; self.page_bytes(&it.1)]).collect();
        let reads = leaves.iter().zip(&mut sealed).map(|((nugget, entry), bytes)| {
            (self.geometry().page_start(PageId::above(*nugget, 0), entry.place, 0), &mut bytes[..])
        });
        if self.read_many(reads).is_ok() {
            for ((nugget, entry), bytes) in leaves.iter().zip(&sealed) {
                self.admit_leaf(*nugget, entry, bytes);
            }
        }
    }

    fn verify(
        self,
        id: PageId,
        entry: &Entry,
        fetch: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Option<Page>> {
        let Some(key) = self.root.key_of(entry.key_generation) else { return Ok(None) };
        self.store.count_integrity(self.page_bytes(entry), 0);
        let (page, is_good) =
            self.view.cache.new_page(self.page_bytes(entry), |bytes| -> Result<bool> {
                fetch(bytes)?;
                let message = Message::new(entry.nonce, bytes, &mut []).with_tag(entry.tag);
                let key = key.page_key(id.level, id.index);
                Ok(self.view.metadata_crypt.open(key.expose(), &mut [message]).is_ok())
            });
        Ok(is_good?.then_some(page))
    }

    /// The page that `entry` describes, or `None` if every copy is bad.
    fn page(self, id: PageId, entry: &Entry) -> Result<Option<Page>> {
        if let Some(page) = self.view.cache.get(entry) {
            return Ok(Some(page));
        }
        let mut unreadable = None;
        for copy in 0..id.copies() {
            match self.load_copy(id, entry, copy) {
                Ok(Some(page)) => {
                    self.view.cache.insert(entry, page.clone());
                    return Ok(Some(page));
                }
                Ok(None) => {}
                Err(error) if error.is_unreadable() => unreadable = Some(error),
                Err(error) => return Err(error),
            }
        }
        unreadable.map_or(Ok(None), Err)
    }

    /// Whether the store holds the top page that the root names, past the cache. That page is the
    /// last that a checkpoint writes, so a store that has it has the whole tree.
    pub fn holds_top(self) -> Result<bool> {
        let holds = |copy| self.load_copy(PageId::TOP, &self.root.top, copy).map(|it| it.is_some());
        match holds(0) {
            Ok(true) => Ok(true),
            first => Ok(holds(1)? || first?),
        }
    }

    /// The branch that a touched `entry` describes.
    pub fn branch(self, id: PageId, entry: &Entry) -> Result<Page> {
        self.page(id, entry)?.ok_or_else(|| {
            let start_bytes = self.geometry().flake_at(id.nuggets().start, 0).start().0;
            Error::damaged(format!(
                "both copies of an index block are damaged, from byte {start_bytes} of the \
                 volume on; run `flexcrypt check --repair`"
            ))
        })
    }

    /// The leaf of a nugget that has written flakes, or `None` if it is bad.
    pub fn leaf(self, nugget: Nugget, entry: &Entry) -> Result<Option<Leaf<Page>>> {
        if entry.intervals.is_none() {
            return Ok(self.page(PageId::above(nugget, 0), entry)?.map(Leaf));
        }
        let mut leaf = Leaf::blank();
        for index in entry.written.iter() {
            leaf.set(self.geometry(), index, &entry.record(index).unwrap_or(Record::Lost));
        }
        Ok(Some(Leaf(leaf.0.into())))
    }

    /// What the parent of a page knows of it.
    pub fn entry_of(self, id: PageId) -> Result<Entry> {
        self.descend(id, |id, entry| self.branch(id, entry))
    }

    /// What the tree knows of a nugget, short of its leaf.
    pub fn entry(self, nugget: Nugget) -> Result<Entry> {
        self.entry_of(PageId::above(nugget, 0))
    }

    /// The same, if it takes no I/O.
    pub fn cached_entry(self, nugget: Nugget) -> Option<Entry> {
        self.descend(PageId::above(nugget, 0), |_, entry| self.view.cache.get(entry).ok_or(())).ok()
    }

    fn descend<E>(
        self,
        id: PageId,
        branch: impl Fn(PageId, &Entry) -> Result<Page, E>,
    ) -> Result<Entry, E> {
        let nugget = id.nuggets().start;
        let mut entry = self.root.top;
        for level in (id.level + 1..=TOP_LEVEL).rev() {
            if !entry.touched {
                break;
            }
            let branch = branch(PageId::above(nugget, level), &entry)?;
            entry = Entry::in_branch(&branch, PageId::above(nugget, level - 1).position());
        }
        if id.level == 0 {
            entry.written = entry.written & self.geometry().all_flakes();
        }
        Ok(entry)
    }

    /// The first of `nuggets` that has written flakes and is touched by `trims`.
    pub fn next_trimmed(
        self,
        trims: &FlakeRanges,
        nuggets: Range<Nugget>,
    ) -> Result<Option<Nugget>> {
        let start_of = |nugget| self.geometry().flake_at(nugget, 0);
        for flakes in within(trims, start_of(nuggets.start)..start_of(nuggets.end)) {
            if let Some(nugget) = self.next_written(&self.geometry().nuggets_of(&flakes))? {
                return Ok(Some(nugget));
            }
        }
        Ok(None)
    }

    /// The first of `nuggets` that has written flakes. Empty subtrees cost nothing to skip. What
    /// lies under a branch that cannot be had may be written, so it counts as that.
    pub fn next_written(self, nuggets: &Range<Nugget>) -> Result<Option<Nugget>> {
        self.first_under(PageId::TOP, &self.root.top, nuggets, |entry| !entry.written.is_empty())
    }

    /// The same for nuggets that were ever written.
    pub fn next_touched(self, nuggets: &Range<Nugget>) -> Result<Option<Nugget>> {
        self.first_under(PageId::TOP, &self.root.top, nuggets, |entry| entry.touched)
    }

    fn first_under(
        self,
        id: PageId,
        entry: &Entry,
        nuggets: &Range<Nugget>,
        wanted: fn(&Entry) -> bool,
    ) -> Result<Option<Nugget>> {
        let (first, end) =
            (id.nuggets().start.max(nuggets.start), id.nuggets().end.min(nuggets.end));
        if first >= end || !wanted(entry) {
            return Ok(None);
        }
        let branch = match (id.level > 0).then(|| self.page(id, entry)) {
            Some(Err(error)) if error.is_unreadable() => None,
            branch => branch.transpose()?.flatten(),
        };
        let Some(branch) = branch else { return Ok(Some(first)) };
        let position = |nugget| PageId::above(nugget, id.level - 1).position();
        for position in position(first)..=position(Nugget(end.0 - 1)) {
            let child = Entry::in_branch(&branch, position);
            if let Some(found) = self.first_under(id.child(position), &child, nuggets, wanted)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
