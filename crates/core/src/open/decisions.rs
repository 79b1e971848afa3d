//! What opening concludes from what it has read. These functions do no I/O.

use crate::crypto::Digest;
use crate::format::Head;

/// What the store says of a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// The store holds its tree, or with no tree yet, data of its commits.
    For,
    /// It names no data in this store.
    Absent,
    /// The store lacks its tree.
    Against,
}

/// Which of two roots wins, and whether the other may be overwritten.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Pick {
    pub is_later: bool,
    pub is_sure: bool,
}

impl Pick {
    pub fn earlier(is_sure: bool) -> Self {
        Self { is_later: false, is_sure }
    }

    pub fn later(is_sure: bool) -> Self {
        Self { is_later: true, is_sure }
    }
}

/// Picks between two roots in one store, unless only their histories can tell. `succeeds` says that a
/// crash between their writes explains them.
pub(super) fn by_evidence(
    earlier: Evidence,
    later: Evidence,
    is_same_volume: bool,
    succeeds: bool,
) -> Option<Pick> {
    Some(match (earlier, later) {
        (Evidence::For, Evidence::Against) => Pick::earlier(true),
        (_, Evidence::Against) => Pick::earlier(succeeds),
        (Evidence::Against, Evidence::For) => Pick::later(true),
        _ if succeeds => Pick::later(true),
        (Evidence::For, Evidence::Absent) if !is_same_volume => Pick::earlier(true),
        _ if !is_same_volume || earlier == Evidence::Against => {
            Pick::later(later == Evidence::For && earlier != Evidence::For)
        }
        _ => return None,
    })
}

/// How the roots of a volume's two stores stand to each other.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// Their version against ours, unless the two are the same root.
    pub order: Option<std::cmp::Ordering>,
    /// Each says whether a root counts on that store for a region that has missed nothing.
    pub we_trust_them: bool,
    pub they_trust_us: bool,
    pub they_trust_themselves: bool,
    pub forked: bool,
}

/// Whether the other store's root is the one to use. `None` means that each has writes of its own.
pub(super) fn takes_theirs(standing: Standing) -> Option<bool> {
    let Some(order) = standing.order else { return Some(false) };
    match (standing.we_trust_them, standing.they_trust_us) {
        (false, true) if order.is_le() => Some(false),
        (true, false) if order.is_ge() => Some(true),
        // A stale region's own store says so too, once it has been given the newer root.
        (false, true) if !standing.they_trust_themselves => Some(true),
        (true, true) if !standing.forked => Some(order.is_gt()),
        _ => None,
    }
}

/// What one complete region has of the last commit's flakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Landing {
    /// Some flake was read, and is not authentic.
    Torn,
    /// Some flake would not read.
    Unknown,
    Whole,
}

/// What the regions together have. A commit that `was_durable` stands whatever its flakes are now.
pub(super) fn fate_of_last(was_durable: bool, regions: impl Iterator<Item = Landing>) -> Landing {
    if was_durable { Landing::Whole } else { regions.max().unwrap_or(Landing::Torn) }
}

/// The newest commit that is known to have been made, if the chain that ends at `end` is damaged
/// and not just cut off by a crash. A crash leaves no authentic stray beyond the next commit.
pub(super) fn newest_beyond_break(
    end: u64,
    strays: impl Iterator<Item = u64>,
    closed_at: u64,
) -> Option<u64> {
    strays.filter(|&stray| stray > end + 1).chain((closed_at > end).then_some(closed_at)).max()
}

/// Whether the root that the last commit has `named` is this one, or one that this follows from.
pub(super) fn names_root(named: Head, stamp: Head, marks: &[Digest]) -> bool {
    named.version <= stamp.version && marks.contains(&named.digest)
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering::{Greater, Less};

    use super::Evidence::{Absent, Against, For};
    use super::Landing::{Torn, Unknown, Whole};
    use super::*;

    #[test]
    fn a_root_wins_for_sure_only_with_proof() {
        for (earlier, later, is_same_volume, succeeds, expected) in [
            (For, For, true, true, Some(Pick::later(true))),
            (For, For, true, false, None),
            (For, Against, true, true, Some(Pick::earlier(true))),
            (Against, For, false, false, Some(Pick::later(true))),
            (Absent, Against, true, false, Some(Pick::earlier(false))),
            (For, Absent, false, false, Some(Pick::earlier(true))),
            (For, For, false, false, Some(Pick::later(false))),
            (Absent, Absent, false, false, Some(Pick::later(false))),
        ] {
            assert_eq!(by_evidence(earlier, later, is_same_volume, succeeds), expected);
        }
    }

    #[test]
    fn stores_that_each_went_their_own_way_are_never_merged() {
        for (order, we_trust_them, they_trust_us, forked, expected) in [
            (None, true, true, false, Some(false)),
            (Some(Greater), true, true, false, Some(true)),
            (Some(Greater), true, true, true, None),
            (Some(Less), false, true, false, Some(false)),
            (Some(Greater), false, true, false, None),
            (Some(Greater), true, false, false, Some(true)),
            (Some(Less), false, false, false, None),
        ] {
            let they_trust_themselves = true;
            let standing =
                Standing { order, we_trust_them, they_trust_us, they_trust_themselves, forked };
            assert_eq!(takes_theirs(standing), expected);
        }
    }

    #[test]
    fn a_log_is_broken_only_where_no_crash_explains_its_end() {
        for (strays, closed_at, expected) in
            [([3, 6], 5, None), ([7, 6], 0, Some(7)), ([3, 6], 6, Some(6)), ([9, 7], 8, Some(9))]
        {
            assert_eq!(newest_beyond_break(5, strays.into_iter(), closed_at), expected);
        }
    }

    #[test]
    fn the_last_commit_must_name_a_mark_of_a_root_that_is_no_older() {
        let stamp = Head { version: 5, digest: [0; 32] };
        for (version, mark, expected) in [(5, 1, true), (4, 2, true), (6, 1, false), (5, 3, false)]
        {
            let named = Head { version, digest: [mark; 32] };
            assert_eq!(names_root(named, stamp, &[[1; 32], [2; 32]]), expected);
        }
    }

    #[test]
    fn the_last_commit_is_dropped_only_if_every_region_shows_it_torn() {
        for (was_durable, regions, expected) in [
            (false, [Torn, Torn], Torn),
            (false, [Torn, Unknown], Unknown),
            (false, [Unknown, Whole], Whole),
            (true, [Torn, Torn], Whole),
        ] {
            assert_eq!(fate_of_last(was_durable, regions.into_iter()), expected);
        }
    }
}
