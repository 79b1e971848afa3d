//! Which blocks a write goes to. Nothing here does I/O.
//!
//! One rule: never write a block that recovery, a reader or the running checkpoint could need.
//! Three routes keep it:
//!
//! | Flakes | Go | Data written |
//! |---|---|---|
//! | unwritten, and untouched since the tree's root | straight home | once |
//! | most of a nugget, or the next part of a stream | to a spare slot, which becomes home | once |
//! | any others | to the journal, and home at the checkpoint | twice |
//!
//! A block is given out once in a generation, and comes back only when that is checkpointed.

use std::ops::Range;

use super::{Delta, Journal};
use crate::format::{Entry, SNAPSHOT_AREA};
use crate::units::{Block, FlakeSet, Nugget, RegionId, Slot};

/// Flakes of one nugget that need blocks.
pub(crate) struct PlacementRequest {
    pub region: RegionId,
    pub nugget: Nugget,
    pub flakes: FlakeSet,
    /// What the tree under the overlay knows of the nugget.
    pub entry: Entry,
    /// The bytes that its records have beyond the usual, all together.
    pub extra_bytes: usize,
}

/// How one request is served.
pub(super) struct Route {
    pub moves: bool,
    /// The flakes that do not go through the journal.
    direct: FlakeSet,
    /// For a nugget that the generation has not touched yet: its vacant flakes.
    vacant: FlakeSet,
}

/// Consecutive flakes that go to consecutive blocks.
pub(crate) struct Run {
    pub flakes: Range<usize>,
    pub block: Block,
}

impl Route {
    /// The flakes that go through the journal.
    pub fn journalled(&self, request: &PlacementRequest) -> FlakeSet {
        request.flakes - self.direct
    }

    pub fn run_count(&self, request: &PlacementRequest) -> usize {
        self.direct.runs().count() + (request.flakes - self.direct).runs().count()
    }
}

impl Journal {
    /// Routes all the requests of one transaction, or gives `None` if the active generation has no
    /// room for them. No two requests name the same nugget of the same region.
    pub(super) fn route(
        &self,
        requests: &[PlacementRequest],
        may_move: bool,
        has_snapshot_area: bool,
    ) -> Option<Vec<Route>> {
        let Self { geometry, active, .. } = self;
        let limits = geometry.journal();
        let mut used = RegionId::ALL.map(|id| {
            let overlay = active.region(id);
            (overlay.journal_blocks as usize, overlay.taken.len())
        });
        let mut routes = Vec::with_capacity(requests.len());
        for request in requests {
            let delta = active.delta(request.region, request.nugget);
            let vacant = delta.map_or_else(|| self.vacant_at_first(request), |delta| delta.vacant);
            let overwritten = request.flakes - vacant;
            let (journal_blocks, slots) = &mut used[request.region.index()];

            let mut moves = may_move
                && !(has_snapshot_area && SNAPSHOT_AREA.contains(&request.nugget))
                && !overwritten.is_empty()
                && delta.is_none_or(|delta| delta.moved_to.is_none())
                && (overwritten.len() * 4 >= geometry.nugget_flakes() * 3
                // A sweep rewrites a nugget at once, which a tiny journal could never take.
                || overwritten.len() > limits.data_blocks as usize
                || self.continues_stream(request));
            if moves && *slots >= limits.spare_slots as usize {
                // The next generation has slots again, unless this one transaction needs them all.
                if !active.region(request.region).taken.is_empty() {
                    return None;
                }
                moves = false;
            }
            if moves {
                *slots += 1;
            } else {
                *journal_blocks += overwritten.len();
            }
            if *journal_blocks > limits.data_blocks as usize {
                return None;
            }
            let direct = if moves { request.flakes } else { request.flakes & vacant };
            routes.push(Route { moves, direct, vacant });
        }
        Some(routes)
    }

    /// The tree must not hold the flake, and the running checkpoint must not write or discard it.
    fn vacant_at_first(&self, request: &PlacementRequest) -> FlakeSet {
        let (geometry, frozen) = (&self.geometry, self.frozen.as_deref());
        let unwritten = geometry.all_flakes() - request.entry.written;
        let Some(frozen) = frozen.filter(|_| !unwritten.is_empty()) else { return unwritten };
        let busy = match frozen.delta(request.region, request.nugget) {
            Some(Delta { moved_to: Some(_), .. }) => geometry.all_flakes(),
            Some(delta) => delta.claimed,
            None => FlakeSet::EMPTY,
        };
        unwritten - busy - frozen.trimmed(geometry, request.nugget)
    }

    /// Whether the nugget before was just overwritten and this write looks like what comes next. Then
    /// the rest of this nugget will probably follow. A wrong guess costs one nugget's copying.
    fn continues_stream(&self, request: &PlacementRequest) -> bool {
        let nugget_flakes = self.geometry.nugget_flakes();
        let Some(before) = request.nugget.0.checked_sub(1).map(Nugget) else { return false };
        // Pipelined writes arrive a little out of order, so a long one need not be the first.
        if !request.flakes.contains(0) && request.flakes.len() * 4 < nugget_flakes.max(8) {
            return false;
        }
        let recent = (self.generations())
            .filter_map(|generation| generation.delta(request.region, before))
            .fold(FlakeSet::EMPTY, |set, delta| set | delta.claimed);
        recent.len() * 4 >= nugget_flakes * 3
    }

    /// Takes the blocks of a route. `slot` is the spare slot of a route that moves.
    pub(super) fn place(
        &mut self,
        request: &PlacementRequest,
        route: &Route,
        slot: Option<Slot>,
    ) -> Vec<Run> {
        let Self { geometry, active, .. } = self;
        let journal = geometry.journal_start(active.number);
        let overlay = active.region_mut(request.region);
        let delta = overlay.deltas.entry(request.nugget).or_default();
        if let Some(slot) = slot {
            (delta.home, delta.vacant) = (slot, geometry.all_flakes());
        } else if delta.claimed.is_empty() {
            (delta.home, delta.vacant) =
                (request.entry.home(geometry, request.nugget), route.vacant);
        }
        delta.claimed |= request.flakes;
        delta.vacant = delta.vacant - request.flakes;

        let home = geometry.slot_start(delta.home);
        let direct = route.direct.runs().map(|flakes| Run { block: home + flakes.start, flakes });
        let journalled = (request.flakes - route.direct).runs().map(|flakes| {
            let block = journal + overlay.journal_blocks as usize;
            overlay.journal_blocks += flakes.len() as u32;
            Run { flakes, block }
        });
        let mut runs: Vec<_> = direct.chain(journalled).collect();
        runs.sort_unstable_by_key(|run| run.flakes.start);
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_flakes_go_home_a_few_overwrites_to_the_journal_and_many_to_a_spare_slot() {
        let journal = crate::journal::tests::empty_journal();
        let (region, nugget, of) = (RegionId::ALL[0], Nugget(0), FlakeSet::of);
        for (written, flakes, may_move, moves, journalled) in [
            (0..0, 0..128, true, false, 0..0),
            (0..4, 2..6, true, false, 2..4),
            (0..128, 0..96, true, true, 0..0),
            (0..128, 0..96, false, false, 0..96),
        ] {
            let entry = Entry { written: of(written), ..Entry::default() };
            let requests =
                [PlacementRequest { region, nugget, flakes: of(flakes), entry, extra_bytes: 0 }];
            let route = &journal.route(&requests, may_move, false).unwrap()[0];
            assert_eq!((route.moves, route.journalled(&requests[0])), (moves, of(journalled)));
        }
    }
}
