//! Giving back the versions that no snapshot needs any more.
//!
//! A version serves the snapshots after the one under which its flake's version before is filed, up to
//! its own. One pass over the index finds those that serve none. After a crash it starts again.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use super::area::Edit;
use super::{Loaded, Snapshots};
use crate::Result;
use crate::engine::range_lock::RangeGuard;
use crate::format::snapshots::{IndexKey, IndexValue, SnapshotId, Version};
use crate::units::{Flake, FlakeSet, Nugget};

/// A step ends after so many, so that its transaction fits any log.
const MAX_TRIMS: usize = 128;

/// A pass over the index. What is filed behind it meanwhile only makes later versions seem more needed.
#[derive(Clone)]
pub(super) struct Walk {
    pub next: Option<IndexKey>,
    nugget: Nugget,
    /// For each flake of that nugget, the snapshot of its last version so far.
    filed_under: [SnapshotId; 128],
}

impl Default for Walk {
    fn default() -> Self {
        Self { next: Some(IndexKey::default()), nugget: Nugget(0), filed_under: [SnapshotId(0); _] }
    }
}

impl Walk {
    /// Passes an item, and sorts its flakes by the range of `ids` that they serve.
    pub fn pass(
        &mut self,
        ids: &[SnapshotId],
        key: IndexKey,
        mut flakes: FlakeSet,
    ) -> Vec<(Range<usize>, FlakeSet)> {
        if std::mem::replace(&mut self.nugget, key.nugget) != key.nugget {
            self.filed_under.fill(SnapshotId(0));
        }
        let (after, mut groups) = (|id| ids.partition_point(|&other| other <= id), Vec::new());
        while let Some(before) = flakes.iter().next().map(|index| self.filed_under[index]) {
            let alike: FlakeSet =
                flakes.iter().filter(|&it| self.filed_under[it] == before).collect();
            alike.iter().for_each(|index| self.filed_under[index] = key.snapshot);
            groups.push((after(before)..after(key.snapshot), alike));
            flakes = flakes - alike;
        }
        groups
    }
}

/// Where some flakes of an item lie, given where its first does.
pub(super) fn places(
    key: IndexKey,
    first: Flake,
    flakes: FlakeSet,
) -> impl Iterator<Item = Range<Flake>> {
    let place = move |index: usize| first + (index - usize::from(key.first));
    flakes.runs().map(move |run| place(run.start)..place(run.end))
}

impl Snapshots {
    /// Cleans one page of the index.
    pub fn collect_some(&self, _: &RangeGuard<'_>) -> Result<()> {
        self.with(|Loaded { area, index, list, collection, .. }| {
            let Some((mut walk, from)) =
                collection.clone().and_then(|it| it.next.map(|key| (it, key)))
            else {
                list.note_collected(area)?;
                *collection = None;
                self.has_garbage.store(false, SeqCst);
                return Ok(());
            };
            let (path, mut edit) = (index.path(area, from)?, Edit::default());
            let mut items = path.leaf.items.to_vec();
            walk.next = path.next;
            for (key, value) in items.iter_mut().filter(|item| item.0 >= from) {
                let IndexValue::Kept(version, flakes) = value else { continue };
                if edit.trims.len() >= MAX_TRIMS {
                    walk.next = Some(*key);
                    break;
                }
                for (_, unneeded) in
                    walk.pass(list.ids(), *key, *flakes).into_iter().filter(|it| it.0.is_empty())
                {
                    *flakes = *flakes - unneeded;
                    if let Version::At(first) = *version {
                        edit.trims.extend(places(*key, first, unneeded));
                    }
                }
            }
            items.retain(|item| !matches!(item.1, IndexValue::Kept(_, FlakeSet::EMPTY)));
            if *items != *path.leaf.items {
                index.replace(area, &path, items, edit)?;
            }
            *collection = Some(walk);
            Ok(())
        })
    }
}
