//! Giving a transaction its blocks, and publishing it once they are written.

use std::ops::Range;

use super::placement::{Route, Run};
use super::{Journal, Need, PlacementRequest, Update};
use crate::format::{Change, Record, Root, commit};
use crate::units::{Block, Flake, FlakeSet, Nugget, RegionId};
use crate::{FLAKE_BYTES, Result};

/// Bounds the overlay's memory where writes go straight home and so fill no journal.
const MAX_ITEMS: usize = 40_000;

/// Log blocks that writes leave free, for trims and settings while the journal cannot be emptied.
pub(crate) const LOG_RESERVE_BLOCKS: u32 = 8;

/// Those of them that trims leave free too.
const SETTINGS_RESERVE_BLOCKS: u32 = 2;

/// Sealed flakes of one nugget of one region.
pub(crate) struct Piece<'a> {
    pub region: RegionId,
    pub nugget: Nugget,
    pub flakes: FlakeSet,
    /// One for each member of `flakes`, rising.
    pub records: Vec<Record>,
    /// A flake for each record, end to end.
    pub data: &'a [u8],
}

/// Blocks of the active generation, which cannot be frozen until this is given back.
pub(crate) struct Claim {
    /// For each piece.
    runs: Vec<Vec<Run>>,
    log_blocks: u32,
    /// Where the checkpoint will copy journalled flakes, unless that is known to be allocated.
    homes: Vec<(RegionId, Run)>,
}

/// Why a transaction has no claim yet.
pub(crate) enum ClaimError {
    /// The active generation has no room for it.
    Full,
    /// These must be allocated first.
    Needs(Vec<Need>),
}

impl Claim {
    /// The blocks of a region that must be allocated before the transaction is published.
    pub fn homes_in(&self, region: RegionId) -> impl Iterator<Item = (Block, u64)> {
        let own = self.homes.iter().filter(move |(id, _)| *id == region);
        own.map(|(_, home)| (home.block, home.flakes.len() as u64))
    }

    /// The runs of the request with this number: where each goes, and its bytes among the request's.
    pub fn runs_of(&self, number: usize) -> impl Iterator<Item = (Block, Range<usize>)> {
        self.runs[number].iter().scan(0, |end, run| {
            let start = std::mem::replace(end, *end + run.flakes.len() * FLAKE_BYTES);
            Some((run.block, start..*end))
        })
    }

    /// What publishing `pieces`, then `trims`, changes.
    pub fn update(&self, pieces: Vec<Piece<'_>>, trims: &[Range<Flake>]) -> Update {
        let written = pieces.into_iter().zip(&self.runs).flat_map(|(piece, runs)| {
            let Piece { region, nugget, mut records, .. } = piece;
            runs.iter().map(move |Run { flakes, block }| {
                let rest = records.split_off(flakes.len());
                let records = std::mem::replace(&mut records, rest);
                Change::Flakes { region, nugget, first: flakes.start, block: *block, records }
            })
        });
        Update::of(written.chain(trims.iter().cloned().map(Change::Trim)))
    }
}

impl Journal {
    /// Takes the blocks and the log room for a transaction, if the active generation has them. An
    /// empty generation always has. Unless the caller `may_allocate`, the claim has no homes.
    pub fn claim(
        &mut self,
        root: &Root,
        (requests, trims): (&[PlacementRequest], usize),
        may_move: bool,
        may_allocate: bool,
    ) -> Result<Claim, ClaimError> {
        let routes =
            self.route(requests, may_move, root.snapshots.is_some()).ok_or(ClaimError::Full)?;
        let mut change_bytes = trims * Change::TRIM_BYTES;
        for (request, route) in requests.iter().zip(&routes) {
            change_bytes += request.flakes.len() * Change::RECORD_BYTES
                + request.extra_bytes
                + route.run_count(request) * Change::RUN_BYTES
                + usize::from(route.moves) * Change::MOVE_BYTES;
        }
        // Moves are recorded now and flakes later, so a commit may come between them.
        let log_blocks = commit::blocks_for(change_bytes);
        let moves_any = routes.iter().any(|route| route.moves);
        if self.log_lacks(log_blocks + u32::from(moves_any) + LOG_RESERVE_BLOCKS)
            || self.active.items() >= MAX_ITEMS
        {
            return Err(ClaimError::Full);
        }
        let needs = if root.preallocated { Vec::new() } else { self.needs(requests, &routes) };
        if !needs.is_empty() {
            return Err(ClaimError::Needs(needs));
        }

        let homes = requests.iter().zip(&routes).flat_map(|(request, route)| {
            self.unallocated_homes(request, route.journalled(request))
        });
        let homes: Vec<_> = homes.collect();
        if !(may_allocate || homes.is_empty()) {
            return Err(ClaimError::Needs(needs));
        }
        let runs = requests.iter().zip(&routes).map(|(request, route)| {
            let PlacementRequest { region, nugget, .. } = *request;
            let slot = route.moves.then(|| {
                self.free_slots[region.index()]
                    .pop()
                    .expect("each generation has half the spare slots")
            });
            if let Some(slot) = slot {
                self.allocated.take_slot(region, slot);
                self.record(Update::of([Change::Move { region, nugget, slot }]));
            }
            self.place(request, route, slot)
        });
        let runs = runs.collect();
        Ok(self.hold(runs, log_blocks, homes))
    }

    /// Takes room for one trim from the log's reserve.
    pub fn claim_reserve(&mut self) -> Option<Claim> {
        (!self.log_lacks(1 + SETTINGS_RESERVE_BLOCKS)).then(|| self.hold(Vec::new(), 1, Vec::new()))
    }

    /// Ends a claim whose blocks could not be written.
    pub fn abandon(&mut self, claim: &Claim) {
        self.in_flight -= 1;
        self.promised_log_blocks -= claim.log_blocks;
    }

    /// Ends a claim by making all of its changes visible at once.
    pub fn publish(&mut self, claim: &Claim, update: Update) {
        self.abandon(claim);
        self.record(update);
        // One that only has pages rewritten leaves nothing to commit.
        if !self.open_batch.changes().is_empty() {
            self.published += 1;
        }
    }

    /// Publishes moves to spare slots, which need no blocks written.
    pub fn publish_moves(&mut self, root: &Root, moves: Vec<Change>) {
        self.record(Update::of(moves));
        self.published += 1;
        self.recount_free_slots(root);
    }

    /// Notes that what a refusal asked for is allocated.
    pub fn grant(&mut self, needs: impl IntoIterator<Item = Need>) {
        self.allocated.grant(needs);
    }

    /// Whether writers are so far ahead of the checkpoint that they should help it. Helping means
    /// waiting for any thread that `is_folding` already, so that one gets more time.
    pub fn outruns_checkpoint(&self, root: &Root, is_folding: bool) -> bool {
        let lead = if is_folding { 0.6 } else { 0.25 };
        self.frozen.is_some()
            && self.folded < 1.0
            && self.fill(root) > lead + (1.0 - lead) * self.folded
    }

    fn hold(&mut self, runs: Vec<Vec<Run>>, log_blocks: u32, homes: Vec<(RegionId, Run)>) -> Claim {
        self.in_flight += 1;
        self.promised_log_blocks += log_blocks;
        Claim { runs, log_blocks, homes }
    }

    /// The pages and slots of a transaction that may not be allocated. A claim leaves work for the
    /// checkpoint even if its write fails, so these come before it.
    fn needs(&self, requests: &[PlacementRequest], routes: &[Route]) -> Vec<Need> {
        let mut needs = Vec::new();
        let mut slots = self.free_slots.each_ref().map(|free| free.iter().rev());
        for (request, route) in requests.iter().zip(routes) {
            self.allocated.add_pages(&self.geometry, request, &mut needs);
            let slot = route.moves.then(|| slots[request.region.index()].next()).flatten();
            let need = slot.map(|&slot| Need::Slot(request.region, slot));
            needs.extend(need.filter(|&need| !self.allocated.has(need)));
        }
        needs
    }

    /// The homes of those `journalled` flakes that hold nothing now, or that the checkpoint of the
    /// frozen generation may hand back.
    fn unallocated_homes(
        &self,
        &PlacementRequest { region, nugget, ref entry, .. }: &PlacementRequest,
        journalled: FlakeSet,
    ) -> impl Iterator<Item = (RegionId, Run)> + use<> {
        let geometry = &self.geometry;
        let (mut flakes, mut home) = (journalled, entry.home(geometry, nugget));
        match self.frozen.as_deref().filter(|_| !journalled.is_empty()) {
            Some(frozen) => {
                flakes = flakes - frozen.written(geometry, region, nugget, entry.written);
                home = frozen.home_after(geometry, (region, nugget), entry);
            }
            None => flakes = flakes - entry.written,
        }
        if !flakes.is_empty()
            && let Some(delta) = self.active.delta(region, nugget)
        {
            flakes = flakes - delta.present();
            home = delta.moved_to.unwrap_or(home);
        }
        let start = geometry.slot_start(home);
        flakes.runs().map(move |flakes| (region, Run { block: start + flakes.start, flakes }))
    }

    /// How much of its scarcest resource the active generation has used, from 0 to 1.
    fn fill(&self, root: &Root) -> f32 {
        let limits = self.geometry.journal();
        let overlay = self.active.region(root.primary);
        let shares = [
            overlay.journal_blocks as f32 / limits.data_blocks as f32,
            overlay.taken.len() as f32 / limits.spare_slots as f32,
            self.log_blocks_spoken_for() as f32 / limits.log_blocks as f32,
            self.active.items() as f32 / MAX_ITEMS as f32,
        ];
        shares.into_iter().fold(0.0, f32::max)
    }
}
