//! What snapshots store: their list, and the index of the versions of flakes that they keep.
//!
//! All of it lies in flakes of its own, in the *snapshot area* far past the volume's end. So it is
//! sealed, mirrored, rekeyed and committed like any data. Each page here is stored in two nuggets,
//! and a page that was never written is a valid, empty one.

use std::ops::Range;

use bytes::{Buf, BufMut};
use zerocopy::little_endian::{U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::wire::{put_bytes, put_list, take, take_flag, take_list, take_text};
use super::{Geometry, SNAPSHOT_AREA};
use crate::FLAKE_BYTES;
use crate::units::{Flake, FlakeSet, Nugget};

pub(crate) const MAX_NAME_BYTES: usize = 255;
/// So many fit the pages of the list, however long their names are.
pub(crate) const MAX_SNAPSHOTS: usize = 3000;
const MAX_LIST_PAGES: usize = 240;
/// So many fit the head beside those pages.
const MAX_LOSSES: usize = 16;
pub(crate) const MAX_ITEMS: usize = (FLAKE_BYTES - 2) / size_of::<StoredItem>();

/// Rises with each snapshot, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SnapshotId(pub u32);

/// What the root says of the area.
#[derive(Clone, Copy, Default)]
pub(crate) struct SnapshotRoot {
    /// How many of its nuggets the regions have room for.
    pub nuggets: u32,
    /// The volume's content is this snapshot's, and is still being copied from there.
    pub reverting: Option<SnapshotId>,
}

/// The two flakes that hold a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PagePlace(pub [Flake; 2]);

impl PagePlace {
    /// How many flakes the fixed pages take at the start of each of the area's first two nuggets.
    pub const FIXED_FLAKES: usize = 2;

    pub fn of_list_head(geometry: &Geometry) -> Self {
        Self([0, 1].map(|copy| geometry.flake_at(SNAPSHOT_AREA.start + copy, 0)))
    }

    pub fn of_index_root(geometry: &Geometry) -> Self {
        Self(Self::of_list_head(geometry).0.map(|flake| flake + 1))
    }

    fn new(geometry: &Geometry, flakes: [u64; 2]) -> Option<Self> {
        let flakes = flakes.map(Flake);
        flakes.iter().all(|it| geometry.snapshot_flakes().contains(it)).then_some(Self(flakes))
    }
}

/// The first page of the list.
#[derive(Clone, Default)]
pub(crate) struct ListHead {
    /// No snapshot has had a higher id since the area was made.
    pub last_id: SnapshotId,
    /// The index may have versions that no snapshot needs.
    pub has_garbage: bool,
    /// Repairs gave up parts of the index: snapshots up to this one have lost these nuggets.
    pub lost: Vec<(SnapshotId, Range<Nugget>)>,
    pub pages: Vec<PagePlace>,
}

impl ListHead {
    /// Records that every snapshot so far has lost these nuggets. If there is no room for that, the
    /// two closest losses become one, with all that lies between them.
    pub fn add_loss(&mut self, nuggets: Range<Nugget>) {
        self.lost.push((self.last_id, nuggets));
        self.lost.sort_by_key(|it| it.1.start);
        if self.lost.len() > MAX_LOSSES {
            let gap =
                |at: &usize| self.lost[at + 1].1.start.0.saturating_sub(self.lost[*at].1.end.0);
            let at = (0..MAX_LOSSES).min_by_key(gap).unwrap_or_default();
            let ((id, next), kept) = (self.lost.remove(at + 1), &mut self.lost[at]);
            (kept.0, kept.1.end) = (kept.0.max(id), kept.1.end.max(next.end));
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = self.last_id.0.to_le_bytes().to_vec();
        out.put_u8(self.has_garbage.into());
        out.put_u8(self.lost.len() as u8);
        for (id, nuggets) in &self.lost {
            out.put_slice([id.0, nuggets.start.0, nuggets.end.0].map(U32::new).as_bytes());
        }
        put_list(&mut out, &self.pages, |place, out| {
            place.0.iter().for_each(|it| out.put_u64_le(it.0))
        });
        out
    }

    pub fn decode(mut page: &[u8], geometry: &Geometry) -> Option<Self> {
        let input = &mut page;
        Some(Self {
            last_id: SnapshotId(input.try_get_u32_le().ok()?),
            has_garbage: take_flag(input)?,
            lost: (0..input.try_get_u8().ok().filter(|&count| usize::from(count) <= MAX_LOSSES)?)
                .map(|_| {
                    let [id, start, end] = take::<[U32; 3]>(input)?.map(U32::get);
                    Some((SnapshotId(id), Nugget(start)..Nugget(end)))
                })
                .collect::<Option<_>>()?,
            pages: take_list(input, MAX_LIST_PAGES, |input| {
                PagePlace::new(geometry, take::<[U64; 2]>(input)?.map(U64::get))
            })?,
        })
    }
}

/// One snapshot, in a later page of the list.
#[derive(Clone)]
pub(crate) struct Listed {
    pub id: SnapshotId,
    pub unix_seconds: u64,
    pub size_bytes: u64,
    pub name: String,
}

impl Listed {
    /// The result may be too long for a page.
    pub fn encode_all(all: &[Self]) -> Vec<u8> {
        let mut out = Vec::new();
        put_list(&mut out, all, |it, out| {
            out.put_u32_le(it.id.0);
            out.put_slice([it.unix_seconds, it.size_bytes].map(U64::new).as_bytes());
            put_bytes(out, &it.name);
        });
        out
    }

    pub fn decode_all(mut page: &[u8], geometry: &Geometry) -> Option<Vec<Self>> {
        take_list(&mut page, MAX_SNAPSHOTS, |input| {
            let id = SnapshotId(input.try_get_u32_le().ok()?);
            let [unix_seconds, size_bytes] = take::<[U64; 2]>(input)?.map(U64::get);
            geometry.check_size(size_bytes).ok()?;
            Some(Self { id, unix_seconds, size_bytes, name: take_text(input, MAX_NAME_BYTES)? })
        })
    }
}

/// The order of the index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct IndexKey {
    pub nugget: Nugget,
    /// The newest snapshot when the flakes were first changed.
    pub snapshot: SnapshotId,
    /// No flake of the item has a lower index in the nugget.
    pub first: u8,
}

/// What some flakes held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Unwritten,
    Lost,
    /// The key's first flake is kept here, and the later ones follow, all in one nugget.
    At(Flake),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexValue {
    /// The page with the keys from this one on. The first child also has all lower ones.
    Child(PagePlace),
    Kept(Version, FlakeSet),
}

pub(crate) type IndexItem = (IndexKey, IndexValue);

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct StoredItem {
    nugget: U32,
    snapshot: U32,
    first: u8,
    kind: u8,
    flake: [u8; 6],
    /// Of a child, its second flake.
    flakes: U128,
}

pub(crate) fn encode_index_page(items: &[IndexItem]) -> Vec<u8> {
    let mut out = Vec::with_capacity(FLAKE_BYTES);
    put_list(&mut out, items, |&(key, value), out| {
        let (kind, Flake(flake), flakes) = match value {
            IndexValue::Kept(Version::Unwritten, flakes) => (0, Flake(0), flakes.0),
            IndexValue::Kept(Version::At(flake), flakes) => (1, flake, flakes.0),
            IndexValue::Kept(Version::Lost, flakes) => (2, Flake(0), flakes.0),
            IndexValue::Child(PagePlace([first, second])) => (3, first, second.0.into()),
        };
        let [flake @ .., _, _] = flake.to_le_bytes();
        let (nugget, snapshot) = (key.nugget.0.into(), key.snapshot.0.into());
        let stored =
            StoredItem { nugget, snapshot, first: key.first, kind, flake, flakes: flakes.into() };
        out.put_slice(stored.as_bytes());
    });
    out
}

/// Its items rise, and are all children or none.
pub(crate) fn decode_index_page(mut page: &[u8], geometry: &Geometry) -> Option<Vec<IndexItem>> {
    let items = take_list(&mut page, MAX_ITEMS, |input| {
        let stored: &StoredItem = take(input)?;
        let (nugget, snapshot) = (Nugget(stored.nugget.get()), SnapshotId(stored.snapshot.get()));
        let (flake, flakes) =
            (stored.flake.as_slice().get_uint_le(6), FlakeSet(stored.flakes.get()));
        let (first, count) = (usize::from(stored.first), geometry.nugget_flakes());
        let (version, room) = match stored.kind {
            0 => (Version::Unwritten, count),
            1 if geometry.snapshot_flakes().contains(&Flake(flake)) => {
                (Version::At(Flake(flake)), count - geometry.place_of(Flake(flake)).1)
            }
            2 => (Version::Lost, count),
            3 => {
                let place = PagePlace::new(geometry, [flake, flakes.0.try_into().ok()?])?;
                return Some((
                    IndexKey { nugget, snapshot, first: stored.first },
                    IndexValue::Child(place),
                ));
            }
            _ => return None,
        };
        let fits = (flakes - FlakeSet::of(first..count.min(first + room))).is_empty();
        let key = IndexKey { nugget, snapshot, first: stored.first };
        (fits && nugget < SNAPSHOT_AREA.start).then_some((key, IndexValue::Kept(version, flakes)))
    })?;
    let is_child = |item: &IndexItem| matches!(item.1, IndexValue::Child(_));
    // The first child's key is no bound, and may be higher than that of a later split.
    let bounds = &items[usize::from(items.first().is_some_and(is_child))..];
    let is_sound = bounds.is_sorted_by(|left, right| left.0 < right.0)
        && items.iter().all(|item| is_child(item) == is_child(&items[0]));
    is_sound.then_some(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_stay_apart_while_the_head_has_room_and_none_is_forgotten() {
        let geometry = crate::Format::new(1 << 20, "x").geometry().unwrap();
        let pages = vec![PagePlace::of_list_head(&geometry); MAX_LIST_PAGES];
        let mut head = ListHead { pages, ..ListHead::default() };
        for start in (0..MAX_LOSSES as u32).map(|it| it * 1000).chain([5020]) {
            head.last_id.0 += 1;
            head.add_loss(Nugget(start)..Nugget(start + 10));
        }
        let page = head.encode();
        let lost = ListHead::decode(&page, &geometry).unwrap().lost;
        assert!(page.len() <= FLAKE_BYTES && lost.len() == MAX_LOSSES);
        assert_eq!(lost[4], (SnapshotId(5), Nugget(4000)..Nugget(4010)));
        assert_eq!(lost[5], (SnapshotId(17), Nugget(5000)..Nugget(5030)));
    }
}
