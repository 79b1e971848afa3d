//! The path of every change: claim blocks, write them, then publish all at once.
//!
//! Until it is published a transaction has touched only blocks that nothing refers to, so a failure
//! or a crash leaves no trace of it.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{State, Volume};
use crate::Result;
use crate::format::commit::{self, Change};

use crate::format::record::Record;
use crate::placement::{self, Request, Run};
use crate::units::{FLAKE_BYTES, FlakeSet, Nugget, RegionId};
use crate::view::View;

/// Bounds the overlay's memory where writes go straight home and so fill no journal.
const MAX_ITEMS: usize = 16384;
/// Log blocks that transactions leave free, so that a full volume can still record an open.
pub(super) const LOG_RESERVE_BLOCKS: u32 = 8;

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
        loop {
            let (view, requests) = self.steadily(|| {
                let view = self.view();
                let requests = self.requests(&view, pieces)?;
                Ok((view, requests))
            })?;
            let mut state = self.state.lock();
            self.settled.wait_while(&mut state, |state| state.freezing);
            state.check_writable()?;
            if !Arc::ptr_eq(&view, &state.view) {
                continue;
            }
            if let Some((runs, log_blocks)) = state.claim(pieces, &requests) {
                return Ok(Claim { view, runs, log_blocks });
            }
            if state.frozen.is_none() {
                self.freeze(state);
            } else {
                drop(state);
                self.fold_some()?;
            }
        }
    }

    fn requests(&self, view: &View, pieces: &mut Vec<Piece<'_>>) -> Result<Vec<Request>> {
        let mut requests = Vec::with_capacity(pieces.len());
        while let Some(&Piece { region: id, nugget, flakes, .. }) = pieces.get(requests.len()) {
            match view.region(id).map(|region| (region.root.store, region.entry(nugget))) {
                Some((_, Ok(entry))) => {
                    requests.push(Request { region: id, nugget, flakes, entry })
                }
                Some((store, Err(error))) => {
                    self.excuse(store, error)?;
                    pieces.remove(requests.len());
                }
                None => drop(pieces.remove(requests.len())),
            }
        }
        Ok(requests)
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
            region.write_many(writes).or_else(|error| self.excuse(region.root.store, error))?;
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
    ) -> Option<(Vec<Vec<Run>>, u32)> {
        let geometry = self.view.geometry;
        let routes = placement::route(&geometry, &self.active, self.frozen.as_deref(), requests)?;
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
            return None;
        }

        self.in_flight += 1;
        self.promised_log_blocks += log_blocks;
        let runs = requests.iter().zip(&routes).map(|(request, route)| {
            let Request { region, nugget, .. } = *request;
            let slot = route.moves.then(|| {
                self.free_slots[region.index()]
                    .pop()
                    .expect("each generation has half the spare slots")
            });
            if let Some(slot) = slot {
                self.record(Change::Move { region, nugget, slot });
            }
            placement::claim(&geometry, &mut self.active, request, route, slot)
        });
        Some((runs.collect(), log_blocks))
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
