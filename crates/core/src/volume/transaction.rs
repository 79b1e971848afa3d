//! The path of every change: claim blocks, write them, then publish all at once.
//!
//! Until it is published a transaction has touched only blocks that nothing refers to, so a failure
//! or a crash leaves no trace of it.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::room::{Need, home_after};
use super::{State, Volume};
use crate::format::commit::{self, Change};
use crate::{ErrorKind, Result};

use crate::format::record::Record;
use crate::placement::{self, Request, Route, Run};
use crate::units::{FLAKE_BYTES, FlakeSet, Nugget, RegionId};
use crate::view::View;

/// Bounds the overlay's memory where writes go straight home and so fill no journal.
const MAX_ITEMS: usize = 16384;
/// Log blocks that writes leave free, for trims and settings while the journal cannot be emptied.
pub(super) const LOG_RESERVE_BLOCKS: u32 = 8;
/// Those of them that trims leave free too.
const SETTINGS_RESERVE_BLOCKS: u32 = 2;

/// Sealed flakes of one nugget of one region.
pub(super) struct Piece<'a> {
    pub region: RegionId,
    pub nugget: Nugget,
    pub flakes: FlakeSet,
    /// One for each member of `flakes`, rising.
    pub records: Vec<Record>,
    /// A flake for each record, end to end.
    pub data: &'a [u8],
}

/// Blocks of the active generation, which cannot be frozen until this is given back.
struct Claim {
    view: Arc<View>,
    /// For each piece.
    runs: Vec<Vec<Run>>,
    log_blocks: u32,
    /// Where the checkpoint will copy journalled flakes, unless that is known to be allocated.
    homes: Vec<(RegionId, Run)>,
}

/// Why a transaction has no claim yet.
enum Refusal {
    /// The active generation has no room for it.
    Full,
    /// These must be allocated first.
    Needs(Vec<Need>),
}

impl Volume {
    /// Applies `pieces`, then `trim`, as one atomic change. The caller holds the lock on their
    /// flakes, and no two pieces name the same nugget of the same region.
    pub(super) fn transact(
        &self,
        mut pieces: Vec<Piece<'_>>,
        trim: Option<Range<u64>>,
    ) -> Result<()> {
        let claim = self.claim(&mut pieces)?;
        let written = self.write_flakes(&claim, &pieces);

        let mut state = self.state.lock();
        state.in_flight -= 1;
        state.promised_log_blocks -= claim.log_blocks;
        if state.in_flight == 0 && state.freezing {
            self.settled.notify_all();
        }
        written?;
        for (Piece { region, nugget, mut records, .. }, runs) in pieces.into_iter().zip(claim.runs)
        {
            for Run { flakes, block } in runs {
                let rest = records.split_off(flakes.len());
                let records = std::mem::replace(&mut records, rest);
                state.record(Change::Flakes {
                    region,
                    nugget,
                    first: flakes.start,
                    block,
                    records,
                });
            }
        }
        if let Some(flakes) = trim {
            state.record(Change::Trim(flakes));
        }
        // One that only has pages rewritten leaves nothing to commit.
        if !state.open_batch.is_empty() {
            state.published += 1;
        }
        // Helping means waiting for any thread that is at it already, so that one gets more time.
        let lead = if self.checkpoint.is_locked() { 0.6 } else { 0.25 };
        let lagging = state.frozen.is_some()
            && state.folded < 1.0
            && state.fill() > lead + (1.0 - lead) * state.folded;
        drop(state);

        // Helping a checkpoint a little at a time spares this writer one long wait at the end.
        // If that fails, the writer who really needs the room will say so.
        if lagging && let Err(error) = self.fold_some() {
            tracing::debug!("a checkpoint failed: {error}");
        }
        Ok(())
    }

    /// Drops the pieces of a region that is no longer in use.
    fn claim(&self, pieces: &mut Vec<Piece<'_>>) -> Result<Claim> {
        let mut may_move = true;
        loop {
            let view = self.view();
            let requests = self.requests(&view, pieces)?;
            let mut state = self.state.lock();
            self.settled.wait_while(&mut state, |state| state.freezing);
            state.check_writable()?;
            if !Arc::ptr_eq(&view, &state.view) {
                continue;
            }
            match state.claim(pieces, &requests, may_move) {
                Ok(claim) => return Ok(claim),
                Err(Refusal::Needs(needs)) => {
                    drop(state);
                    may_move &= self.allocate_for(&view, &requests, needs)?;
                }
                Err(Refusal::Full) if state.frozen.is_none() => self.freeze(state),
                Err(Refusal::Full) => {
                    drop(state);
                    if let Err(error) = self.fold_some() {
                        // A trim may be just what frees the checkpoint.
                        let claim = pieces.is_empty().then(|| self.claim_reserve());
                        return claim.flatten().ok_or(error);
                    }
                }
            }
        }
    }

    /// Takes room for one trim from the log's reserve.
    fn claim_reserve(&self) -> Option<Claim> {
        let mut state = self.state.lock();
        self.settled.wait_while(&mut state, |state| state.freezing);
        let needed = state.log_blocks_spoken_for() + 1 + SETTINGS_RESERVE_BLOCKS;
        (state.stop.is_none() && needed <= self.geometry.journal().log_blocks)
            .then(|| state.hold(Vec::new(), 1, Vec::new()))
    }

    fn requests(&self, view: &View, pieces: &mut Vec<Piece<'_>>) -> Result<Vec<Request>> {
        let mut requests = Vec::with_capacity(pieces.len());
        while let Some(&Piece { region: id, nugget, flakes, .. }) = pieces.get(requests.len()) {
            let entry = match view.region(id).map(|region| region.entry(nugget)).transpose() {
                // If that finds it in a later view, the caller starts again.
                Err(_) => self.look_for_write(id, |region| region.entry(nugget))?,
                Ok(entry) => entry,
            };
            match entry {
                Some(entry) => requests.push(Request { region: id, nugget, flakes, entry }),
                None => drop(pieces.remove(requests.len())),
            }
        }
        Ok(requests)
    }

    /// Allocates what a claim needs, and says whether nuggets may still move. On a full host an
    /// overwrite goes through the journal, which needs no new space.
    fn allocate_for(
        &self,
        view: &Arc<View>,
        requests: &[Request],
        needs: Vec<Need>,
    ) -> Result<bool> {
        let journal_flakes = self.geometry.journal().data_blocks as usize;
        let fits_journal = requests.iter().all(|request| request.flakes.len() <= journal_flakes);
        // Some hosts refuse to allocate when full, even where they have the blocks already.
        let is_overwrite = requests.iter().all(|it| (it.flakes - it.entry.written).is_empty());
        for &need in &needs {
            let Some(region) = view.region(need.region()) else { continue };
            match (need.reserve(region), need) {
                (Ok(()), _) => {}
                (Err(error), _) if error.kind() != ErrorKind::NoSpace => {
                    self.excuse(region.root.store, error)?;
                }
                (Err(_), Need::Slot(..)) if fits_journal => return Ok(false),
                (Err(_), Need::Page(..)) if is_overwrite => {}
                (Err(error), _) => return Err(error),
            }
        }
        let mut state = self.state.lock();
        if Arc::ptr_eq(view, &state.view) {
            state.room.grant(needs);
        }
        Ok(true)
    }

    fn write_flakes(&self, claim: &Claim, pieces: &[Piece<'_>]) -> Result<()> {
        for region in claim.view.regions() {
            let own = pieces.iter().zip(&claim.runs).filter(|(piece, _)| piece.region == region.id);
            let writes = own.flat_map(|(piece, runs)| {
                runs.iter().map(|run| {
                    let start = piece.flakes.rank(run.flakes.start) * FLAKE_BYTES;
                    (run.block, &piece.data[start..start + run.flakes.len() * FLAKE_BYTES])
                })
            });
            (claim.homes.iter().filter(|(id, _)| *id == region.id))
                .try_for_each(|(_, home)| region.reserve(home.block, home.flakes.len() as u64))
                .and_then(|()| region.write_many(writes))
                .or_else(|error| self.excuse(region.root.store, error))?;
        }
        Ok(())
    }

    /// Ends the active generation. There is no frozen one, and nobody else is freezing.
    pub(super) fn freeze(&self, mut state: MutexGuard<'_, State>) {
        state.freezing = true;
        self.settled.wait_while(&mut state, |state| state.in_flight > 0);
        state.close_batch();
        state.active.sweep = state.sweep.clone();
        let next = crate::overlay::Generation::new(state.active.number + 1);
        state.frozen = Some(Arc::new(std::mem::replace(&mut state.active, next)));
        (state.folded, state.freezing) = (0.0, false);
        drop(state);
        self.settled.notify_all();
        self.host.work_ready();
    }
}

impl State {
    /// Takes the blocks and the log room for a transaction, if the active generation has them. An
    /// empty generation always has.
    fn claim(
        &mut self,
        pieces: &[Piece<'_>],
        requests: &[Request],
        may_move: bool,
    ) -> Result<Claim, Refusal> {
        let (geometry, frozen) = (self.view.geometry, self.frozen.as_deref());
        let routes = placement::route(&geometry, &self.active, frozen, requests, may_move)
            .ok_or(Refusal::Full)?;
        let mut change_bytes = Change::TRIM_BYTES;
        for ((piece, request), route) in pieces.iter().zip(requests).zip(&routes) {
            change_bytes += Change::record_bytes(&piece.records)
                + route.run_count(request) * Change::RUN_BYTES
                + usize::from(route.moves) * Change::MOVE_BYTES;
        }
        // Moves are recorded now and flakes later, so a commit may come between them.
        let log_blocks = commit::blocks_for(change_bytes);
        let moves_any = routes.iter().any(|route| route.moves);
        let needed =
            self.log_blocks_spoken_for() + log_blocks + u32::from(moves_any) + LOG_RESERVE_BLOCKS;
        if needed > geometry.journal().log_blocks || self.active.items() >= MAX_ITEMS {
            return Err(Refusal::Full);
        }
        let needs = self.needs(pieces, requests, &routes);
        if !needs.is_empty() {
            return Err(Refusal::Needs(needs));
        }

        let homes = requests.iter().zip(&routes).flat_map(|(request, route)| {
            self.unallocated_homes(request, route.journalled(request))
        });
        let homes = homes.collect();
        let runs = requests.iter().zip(&routes).map(|(request, route)| {
            let Request { region, nugget, .. } = *request;
            let slot = route.moves.then(|| {
                self.free_slots[region.index()]
                    .pop()
                    .expect("each generation has half the spare slots")
            });
            if let Some(slot) = slot {
                self.room.take_slot(region, slot);
                self.record(Change::Move { region, nugget, slot });
            }
            placement::claim(&geometry, &mut self.active, request, route, slot)
        });
        let runs = runs.collect();
        Ok(self.hold(runs, log_blocks, homes))
    }

    fn hold(&mut self, runs: Vec<Vec<Run>>, log_blocks: u32, homes: Vec<(RegionId, Run)>) -> Claim {
        self.in_flight += 1;
        self.promised_log_blocks += log_blocks;
        Claim { view: Arc::clone(&self.view), runs, log_blocks, homes }
    }

    /// The pages and slots of a transaction that may not be allocated. A claim leaves work for the
    /// checkpoint even if its write fails, so these come before it.
    fn needs(&self, pieces: &[Piece<'_>], requests: &[Request], routes: &[Route]) -> Vec<Need> {
        let mut needs = Vec::new();
        if self.view.root.preallocated {
            return needs;
        }
        let mut slots = self.free_slots.each_ref().map(|free| free.iter().rev());
        for ((piece, request), route) in pieces.iter().zip(requests).zip(routes) {
            let is_long = piece.records.iter().any(|record| !record.extra().is_empty());
            self.room.add_pages(&self.view.geometry, request, is_long, &mut needs);
            let slot = route.moves.then(|| slots[request.region.index()].next()).flatten();
            let need = slot.map(|&slot| Need::Slot(request.region, slot));
            needs.extend(need.filter(|&need| !self.room.has(need)));
        }
        needs
    }

    /// The homes of those `journalled` flakes that hold nothing now, or that the checkpoint of the
    /// frozen generation may hand back.
    fn unallocated_homes(
        &self,
        &Request { region, nugget, ref entry, .. }: &Request,
        journalled: FlakeSet,
    ) -> impl Iterator<Item = (RegionId, Run)> + use<> {
        let geometry = &self.view.geometry;
        let (mut flakes, mut home) = (journalled, entry.home(geometry, nugget));
        match self.frozen.as_deref().filter(|_| !journalled.is_empty()) {
            Some(frozen) => {
                flakes = flakes - frozen.written(geometry, region, nugget, entry.written);
                home = home_after(geometry, frozen, (region, nugget), entry);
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
    fn fill(&self) -> f32 {
        let limits = self.view.geometry.journal();
        let overlay = self.active.region(self.view.root.primary);
        let shares = [
            overlay.journal_blocks as f32 / limits.data_blocks as f32,
            overlay.taken.len() as f32 / limits.spare_slots as f32,
            self.log_blocks_spoken_for() as f32 / limits.log_blocks as f32,
            self.active.items() as f32 / MAX_ITEMS as f32,
        ];
        shares.into_iter().fold(0.0, f32::max)
    }
}
