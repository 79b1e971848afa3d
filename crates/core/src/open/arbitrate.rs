//! Which of two different roots in one store is the store's own, and the later?
//!
//! Opening for writing overwrites the loser. Ids and versions prove nothing, since blocks of another
//! volume or of a fork may have been copied in, and may open with the same secret. So a root wins
//! only if it provably succeeds the other, or leads to this store's data where the other does not.
//! Otherwise the verdict is in doubt, and nothing may be written.

use std::sync::Arc;

use super::decisions::{Evidence, Pick, by_evidence};
use super::replay;
use crate::format::{Head, KeyedHeader, PageId, Root};
use crate::store::{Region, RootCopy, Store, View, closed_note};
use crate::units::StoreId;
use crate::{Crypt, Host, Point, Result};

/// An authentic root, ready to be tried on the store that it was found in.
pub(super) struct Candidate {
    pub copy: RootCopy,
    volume_id: [u8; 16],
    view: View,
}

pub(super) struct Verdict {
    pub winner: Candidate,
    pub is_sure: bool,
}

impl Candidate {
    pub fn new(
        copy: RootCopy,
        header: &KeyedHeader,
        (number, store): (StoreId, &Arc<Store>),
        (host, metadata_crypt): (&dyn Host, &Arc<dyn Crypt>),
    ) -> Self {
        let keys = (Arc::clone(&copy.key), Arc::clone(metadata_crypt));
        let stores = StoreId::ALL.map(|id| (id == number).then(|| Arc::clone(store)));
        let view = View::new(host, (copy.root.clone(), header.header.geometry), keys, stores, 0);
        Self { copy, volume_id: header.header.volume_id, view }
    }

    fn trees(&self) -> impl Iterator<Item = Region<'_>> {
        self.view.regions().filter(|region| region.root.top.touched)
    }

    /// Whether the store holds every tree that the root says it does.
    pub fn has_its_trees(&self) -> Result<bool> {
        self.trees().try_fold(true, |all, region| Ok(all && region.holds_top()?))
    }

    pub fn evidence(&self) -> Result<Evidence> {
        if self.trees().next().is_none() {
            let has_data = replay::leads_to_data(&self.view)?;
            return Ok(if has_data { Evidence::For } else { Evidence::Absent });
        }
        let any = self.trees().try_fold(false, |any, region| Ok(any || region.holds_top()?));
        any.map(|any| if any { Evidence::For } else { Evidence::Against })
    }

    /// Stricter, for a root whose rival cannot be examined. One copy of the top page lies right
    /// after the log, and may have been copied in along with the root; this asks for the other.
    pub fn is_shown_to_be_own(&self) -> Result<bool> {
        let far_copy = |region: Region<'_>| region.load_copy(PageId::TOP, &region.root.top, 0);
        match self.trees().next() {
            Some(region) => Ok(far_copy(region)?.is_some()),
            None => replay::leads_to_data(&self.view),
        }
    }

    /// Whether this and `later`, which has no lower version, cannot lie on one line of history.
    pub fn has_forked_from(&self, later: &Root) -> bool {
        let earlier = &self.copy.root;
        let goes_back = |from: Head, to: Head| {
            to.version < from.version || (to.version == from.version && to != from)
        };
        let never_opened = |point| later.history.rules_out(later.head, point);
        let cut = Point::of(earlier.head);
        goes_back(earlier.stamp, later.stamp)
            || goes_back(earlier.header, later.header)
            || goes_back(earlier.head, later.head)
            || later.generation < earlier.generation
            || (later.generation == earlier.generation && later.head != earlier.head)
            || later.history.contradicts(cut)
            || earlier.history.last().is_some_and(never_opened)
            // Whatever went on from a closed volume opened it first.
            || (never_opened(cut) && closed_note::names(&self.view, earlier.head))
    }

    /// Whether a crash between the writes of the two copies explains them.
    fn is_succeeded_by(&self, later: &Root) -> Result<bool> {
        let root = &self.copy.root;
        Ok(later.stamp.version == root.stamp.version + 1
            && later.marks[..2].contains(&root.marks[0])
            && (later.head == root.head || replay::heads(&self.view)?.contains(&later.head)))
    }

    /// Whether this has commits that `later`, which claims to have come further, knows nothing of.
    fn has_commits_apart_from(&self, later: &Root) -> Result<bool> {
        let heads = replay::heads(&self.view)?;
        Ok(!heads.is_empty() && later.head != self.copy.root.head && !heads.contains(&later.head))
    }

    /// Whether this root's tree replaced that of `other`, in some region of this store.
    fn replaced_tree_of(&self, other: &Root) -> bool {
        self.trees().any(|region| {
            other.region(region.id).is_some_and(|theirs| {
                theirs.is_complete()
                    && self.copy.root.replaced_tops[region.id.index()] == theirs.top.nonce
            })
        })
    }

    /// Whether `later` has another tree for a region of this store, and cannot show it to be newer.
    fn may_have_newer_tree_than(&self, later: &Root) -> bool {
        self.trees().any(|region| {
            later.region(region.id).is_some_and(|theirs| {
                theirs.is_complete()
                    && theirs.top != region.root.top
                    && later.replaced_tops[region.id.index()] != region.root.top.nonce
            })
        })
    }
}

/// Picks among the roots that a store's two places hold, if either holds one.
pub(super) fn arbitrate(places: [Option<Candidate>; 2]) -> Result<Option<Verdict>> {
    let verdict = |winner, is_sure| Ok(Some(Verdict { winner, is_sure }));
    let (earlier, later) = match places {
        [None, None] => return Ok(None),
        [Some(first), Some(second)] if first.copy.sealed == second.copy.sealed => {
            return verdict(first, true);
        }
        [Some(only), None] | [None, Some(only)] => {
            let is_sure = only.trees().next().is_none() || only.evidence()? == Evidence::For;
            return verdict(only, is_sure);
        }
        [Some(first), Some(second)] => {
            let version = |candidate: &Candidate| candidate.copy.root.stamp.version;
            if version(&second) > version(&first) { (first, second) } else { (second, first) }
        }
    };
    let new = &later.copy.root;
    let is_same_volume = earlier.volume_id == later.volume_id;
    let succeeds = is_same_volume && earlier.is_succeeded_by(new)?;
    let pick = match by_evidence(earlier.evidence()?, later.evidence()?, is_same_volume, succeeds) {
        Some(pick) => pick,
        // A refill begins by giving a stale store the root that says so.
        None if later.view.regions().next().is_none() => Pick::later(!earlier.has_forked_from(new)),
        None if earlier.replaced_tree_of(new) => Pick::earlier(true),
        None => Pick::later(
            !earlier.has_forked_from(new)
                && !earlier.may_have_newer_tree_than(new)
                && !earlier.has_commits_apart_from(new)?,
        ),
    };
    verdict(if pick.is_later { later } else { earlier }, pick.is_sure)
}
