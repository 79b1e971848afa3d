//! The index of kept versions: a B+ tree whose pages are overwritten where they are.
//!
//! A full page is split on the way down, in a transaction of its own, so none has more than three
//! pages. Pages are never merged, and go only when they are empty. So removing needs no new room.

use std::ops::Range;
use std::sync::Arc;

use quick_cache::unsync::Cache;

use super::area::{Area, Edit, damaged_page};
use crate::Result;
use crate::format::snapshots::{
    IndexItem, IndexKey, IndexValue, MAX_ITEMS, PagePlace, SnapshotId, Version, decode_index_page,
    encode_index_page,
};
use crate::format::{Geometry, SNAPSHOT_AREA};
use crate::units::{FlakeSet, Nugget};

/// About 8 MiB.
const CACHED_PAGES: usize = 1024;
/// Deeper than any sound index.
const MAX_DEPTH: usize = 40;

/// A page on the way from the root to a leaf.
#[derive(Clone)]
pub(super) struct Step {
    pub place: PagePlace,
    pub items: Arc<[IndexItem]>,
    /// Which of its children is the next step.
    position: usize,
}

/// The way to the leaf that a key belongs in.
pub(super) struct Path {
    pub branches: Vec<Step>,
    pub leaf: Step,
    /// Both copies of that page are damaged, so it counts as empty here. It may have been a branch.
    pub is_dead: bool,
    /// The lowest key that the leaf is for, and that of the next leaf.
    pub start: IndexKey,
    pub next: Option<IndexKey>,
}

impl Path {
    /// The leaf's versions from `key` on.
    pub fn versions_from(
        &self,
        key: IndexKey,
    ) -> impl Iterator<Item = (IndexKey, Version, FlakeSet)> {
        let items = &self.leaf.items[self.leaf.items.partition_point(|item| item.0 < key)..];
        items.iter().filter_map(|&(key, value)| match value {
            IndexValue::Kept(version, flakes) => Some((key, version, flakes)),
            IndexValue::Child(_) => None,
        })
    }

    /// The nuggets that the leaf can speak of.
    pub fn nuggets(&self) -> Range<Nugget> {
        self.start.nugget..self.next.map_or(SNAPSHOT_AREA.start, |next| next.nugget + 1)
    }

    fn alive(self) -> Result<Self> {
        if self.is_dead { Err(damaged_page()) } else { Ok(self) }
    }
}

pub(super) struct Index {
    root: PagePlace,
    /// A tiny journal gets tiny pages, so that tests reach every depth.
    most_items: usize,
    cache: Cache<PagePlace, Arc<[IndexItem]>>,
}

impl Index {
    pub fn new(geometry: &Geometry) -> Self {
        let most_items = (geometry.journal().data_blocks as usize / 2).min(MAX_ITEMS);
        Self {
            root: PagePlace::of_index_root(geometry),
            most_items,
            cache: Cache::new(CACHED_PAGES),
        }
    }

    pub fn path(&mut self, area: &Area, key: IndexKey) -> Result<Path> {
        let (mut branches, mut place) = (Vec::new(), self.root);
        let (mut start, mut next) = (IndexKey::default(), None);
        loop {
            let items = match self.page(area, place) {
                Err(error) if error.is_damage() => None,
                items => Some(items?).filter(|_| branches.len() < MAX_DEPTH),
            };
            let (is_dead, items) = (items.is_none(), items.unwrap_or_default());
            let position = items.get(1..).unwrap_or_default().partition_point(|item| item.0 <= key);
            let step = Step { place, items, position };
            let Some(&(own, IndexValue::Child(child))) = step.items.get(position) else {
                return Ok(Path { branches, leaf: step, is_dead, start, next });
            };
            start = if position > 0 { own } else { start };
            (place, next) = (child, step.items.get(position + 1).map(|item| item.0).or(next));
            branches.push(step);
        }
    }

    /// Gives `visit` the versions from `key` on, for as long as it says yes and they are of `nuggets`.
    pub fn visit(
        &mut self,
        area: &Area,
        (nuggets, snapshot): (Range<Nugget>, SnapshotId),
        mut visit: impl FnMut(IndexKey, Version, FlakeSet) -> bool,
    ) -> Result<()> {
        let mut next = Some(IndexKey { nugget: nuggets.start, snapshot, first: 0 });
        while let Some(from) = next.filter(|key| key.nugget < nuggets.end) {
            let path = self.path(area, from)?.alive()?;
            let goes_on = |(key, version, flakes): (IndexKey, _, _)| {
                key.nugget < nuggets.end && visit(key, version, flakes)
            };
            next = if path.versions_from(from).all(goes_on) { path.next } else { None };
        }
        Ok(())
    }

    /// The way to a leaf that has room for `key`.
    pub fn make_room(&mut self, area: &mut Area, key: IndexKey) -> Result<Path> {
        loop {
            let path = self.path(area, key)?.alive()?;
            let steps: Vec<_> = path.branches.iter().chain([&path.leaf]).collect();
            let Some(depth) = steps.iter().position(|step| step.items.len() >= self.most_items)
            else {
                return Ok(path);
            };
            let (full, mut edit) = (steps[depth], Edit::default());
            let (left, right) = full.items.split_at(full.items.len() / 2);
            let right_place = area.take_page(&mut edit)?;
            let new = (right[0].0, IndexValue::Child(right_place));
            let (left_place, parent) = match depth.checked_sub(1).map(|above| steps[above]) {
                Some(Step { place, items, position }) => {
                    let (before, after) = items.split_at(position + 1);
                    (full.place, (*place, [before, &[new], after].concat()))
                }
                None => {
                    let place = area.take_page(&mut edit)?;
                    (place, (self.root, vec![(IndexKey::default(), IndexValue::Child(place)), new]))
                }
            };
            self.apply(
                area,
                edit,
                [parent, (left_place, left.into()), (right_place, right.into())],
            )?;
        }
    }

    /// Adds an item to the leaf of `path`, which has room for it, together with `edit`.
    pub fn insert(
        &mut self,
        area: &mut Area,
        path: &Path,
        item: IndexItem,
        edit: Edit<'_>,
    ) -> Result<()> {
        let items = &path.leaf.items;
        let (before, after) = items.split_at(items.partition_point(|other| other.0 < item.0));
        self.apply(area, edit, [(path.leaf.place, [before, &[item], after].concat())])
    }

    /// Gives the leaf of `path` other items, no more than it had, together with `edit`.
    pub fn replace(
        &mut self,
        area: &mut Area,
        path: &Path,
        items: Vec<IndexItem>,
        mut edit: Edit<'_>,
    ) -> Result<()> {
        let mut page = (path.leaf.place, items);
        for parent in path.branches.iter().rev() {
            if !page.1.is_empty() {
                break;
            }
            edit.free_page(page.0);
            self.cache.remove(&page.0);
            page = (parent.place, parent.items.to_vec());
            page.1.remove(parent.position);
        }
        self.apply(area, edit, [page])
    }

    pub fn apply<const N: usize>(
        &mut self,
        area: &mut Area,
        mut edit: Edit<'_>,
        pages: [(PagePlace, Vec<IndexItem>); N],
    ) -> Result<()> {
        pages.iter().for_each(|(place, items)| edit.write_page(*place, encode_index_page(items)));
        area.apply(edit)?;
        pages.into_iter().for_each(|(place, items)| self.cache.insert(place, items.into()));
        Ok(())
    }

    fn page(&mut self, area: &Area, place: PagePlace) -> Result<Arc<[IndexItem]>> {
        if let Some(items) = self.cache.get(&place) {
            return Ok(items.clone());
        }
        let items: Arc<[_]> =
            area.read_page(place, |it| decode_index_page(it, area.geometry()))?.into();
        self.cache.insert(place, items.clone());
        Ok(items)
    }
}
