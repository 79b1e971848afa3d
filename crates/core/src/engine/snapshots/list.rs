//! The snapshots that there are. A temporary one is listed only in memory, so a crash ends it.

use std::ops::Range;

use super::area::{Area, Edit};
use crate::format::snapshots::{ListHead, Listed, PagePlace, SnapshotId};
use crate::units::Nugget;
use crate::{Error, FLAKE_BYTES, Result};

pub(super) struct List {
    head: ListHead,
    /// The content of each of the head's pages.
    pages: Vec<Vec<Listed>>,
    temporary: Vec<SnapshotId>,
    /// Those of both kinds, rising.
    ids: Vec<SnapshotId>,
}

impl List {
    /// An empty list, whose ids go on from `last_id`.
    pub fn after(last_id: SnapshotId) -> Self {
        let head = ListHead { last_id, ..ListHead::default() };
        Self { head, pages: Vec::new(), temporary: Vec::new(), ids: Vec::new() }
    }

    pub fn read(area: &Area) -> Result<Self> {
        let geometry = area.geometry();
        let head =
            area.read_page(PagePlace::of_list_head(geometry), |it| ListHead::decode(it, geometry))?;
        let read = |&place| area.read_page(place, |page| Listed::decode_all(page, geometry));
        let pages: Vec<_> = head.pages.iter().map(read).collect::<Result<_>>()?;
        let mut ids: Vec<_> = pages.iter().flatten().map(|it| it.id).collect();
        ids.sort_unstable();
        Ok(Self { head, pages, temporary: Vec::new(), ids })
    }

    pub fn ids(&self) -> &[SnapshotId] {
        &self.ids
    }

    pub fn last_id(&self) -> SnapshotId {
        self.head.last_id
    }

    pub fn has_garbage(&self) -> bool {
        self.head.has_garbage
    }

    pub fn has_temporary(&self) -> bool {
        !self.temporary.is_empty()
    }

    /// The nuggets that a snapshot has lost with a part of the index.
    pub fn lost_by(&self, id: SnapshotId) -> impl Iterator<Item = &Range<Nugget>> {
        self.head.lost.iter().filter(move |(last, _)| id <= *last).map(|it| &it.1)
    }

    pub fn named(&self) -> Vec<Listed> {
        let mut named = self.pages.concat();
        named.sort_by_key(|it| it.id);
        named
    }

    pub fn find(&self, name: &str) -> Result<Listed> {
        let found = self.pages.iter().flatten().find(|it| it.name == name).cloned();
        found.ok_or_else(|| {
            Error::invalid(format!("there is no snapshot {name:?}; see `flexcrypt snapshot list`"))
        })
    }

    pub fn add(
        &mut self,
        area: &mut Area,
        named: Option<(&str, u64)>,
        size_bytes: u64,
    ) -> Result<SnapshotId> {
        let id = self.head.last_id.0.checked_add(1).map(SnapshotId);
        let id =
            id.ok_or_else(|| Error::invalid("snapshots have run out of numbers; delete them all"))?;
        let (mut head, mut edit) = (ListHead { last_id: id, ..self.head.clone() }, Edit::default());
        if let Some((name, unix_seconds)) = named {
            let new = [Listed { id, unix_seconds, size_bytes, name: name.to_owned() }];
            let mut longer =
                self.pages.iter().map(|page| [page, &new[..]].concat()).enumerate().rev();
            let fitting = longer.find(|(_, page)| Listed::encode_all(page).len() <= FLAKE_BYTES);
            let (number, page) = fitting.unwrap_or_else(|| (self.pages.len(), new.into()));
            if number == self.pages.len() {
                head.pages.push(area.take_page(&mut edit)?);
            }
            edit.write_page(head.pages[number], Listed::encode_all(&page));
            self.store(area, head, edit)?;
            self.pages.splice(number..self.pages.len().min(number + 1), [page]);
        } else {
            // What it keeps is garbage after a crash.
            self.store(area, ListHead { has_garbage: true, ..head }, edit)?;
            self.temporary.push(id);
        }
        self.ids.push(id);
        Ok(id)
    }

    /// It needs no new room.
    pub fn remove(&mut self, area: &mut Area, id: SnapshotId) -> Result<()> {
        let has_it = |page: &Vec<Listed>| page.iter().any(|it| it.id == id);
        let Some(number) = self.pages.iter().position(has_it) else { return Ok(()) };
        let page: Vec<_> = self.pages[number].iter().filter(|it| it.id != id).cloned().collect();
        let (mut head, mut edit) =
            (ListHead { has_garbage: true, ..self.head.clone() }, Edit::default());
        if page.is_empty() {
            edit.free_page(head.pages.remove(number));
        } else {
            edit.write_page(head.pages[number], Listed::encode_all(&page));
        }
        self.store(area, head, edit)?;
        self.pages.splice(number..=number, Some(page).filter(|page| !page.is_empty()));
        self.ids.retain(|&other| other != id);
        Ok(())
    }

    /// Removes one or all, and says whether there was any.
    pub fn remove_temporary(&mut self, only: Option<SnapshotId>) -> bool {
        let gone: Vec<_> =
            self.temporary.extract_if(.., |id| only.is_none_or(|it| it == *id)).collect();
        self.ids.retain(|id| !gone.contains(id));
        !gone.is_empty()
    }

    pub fn note_collected(&mut self, area: &mut Area) -> Result<()> {
        self.store(
            area,
            ListHead { has_garbage: self.has_temporary(), ..self.head.clone() },
            Edit::default(),
        )
    }

    /// Records that every snapshot so far has lost these nuggets.
    pub fn note_lost(&mut self, area: &mut Area, nuggets: Range<Nugget>) -> Result<()> {
        let mut head = self.head.clone();
        head.lost.retain(|(last, _)| self.ids.first().is_some_and(|oldest| oldest <= last));
        head.add_loss(nuggets);
        self.store(area, head, Edit::default())
    }

    /// Every page with its content.
    pub fn encoded_pages(&self, area: &Area) -> Vec<(PagePlace, Vec<u8>)> {
        let pages =
            self.head.pages.iter().copied().zip(self.pages.iter().map(|it| Listed::encode_all(it)));
        pages.chain([(PagePlace::of_list_head(area.geometry()), self.head.encode())]).collect()
    }

    fn store(&mut self, area: &mut Area, head: ListHead, mut edit: Edit<'_>) -> Result<()> {
        edit.write_page(PagePlace::of_list_head(area.geometry()), head.encode());
        area.apply(edit).map(|()| self.head = head)
    }
}
