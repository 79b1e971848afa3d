//! The path of every change: claim blocks, write them, then publish all at once.
//!
//! Until it is published a transaction has touched only blocks that nothing refers to, so a failure
//! or a crash leaves no trace of it.

use std::ops::Range;
use std::sync::Arc;

use super::{Base, Checkpointer, Failover};
use crate::format::{Change, FAN_OUT, PageId, Root};
use crate::journal::{Claim, ClaimError, Need, Piece, PlacementRequest};
use crate::store::{Region, View};
use crate::units::{Flake, FlakeSet, Nugget, RegionId};
use crate::{ErrorKind, Result};

/// Carries out what the journal decides for each change.
pub(crate) struct Transactions {
    base: Arc<Base>,
    failover: Arc<Failover>,
    checkpointer: Arc<Checkpointer>,
}

impl Transactions {
    pub fn new(base: Arc<Base>, failover: Arc<Failover>, checkpointer: Arc<Checkpointer>) -> Self {
        Self { base, failover, checkpointer }
    }

    /// Applies `pieces`, then `trims`, as one atomic change. The caller holds the lock on their
    /// flakes, and no two pieces name the same nugget of the same region.
    pub fn apply(&self, mut pieces: Vec<Piece<'_>>, trims: &[Range<Flake>]) -> Result<()> {
        let (view, claim) = self.claim(&mut pieces, trims.len())?;
        let written = self.write_flakes(&view, &claim, &pieces);
        let update = claim.update(pieces, trims);

        let mut current = self.base.current.lock();
        match written {
            Ok(()) => current.journal.publish(&claim, update),
            Err(_) => current.journal.abandon(&claim),
        }
        self.base.current.claim_ended(&current);
        written?;
        let lags = current.journal.outruns_checkpoint(&view.root, self.base.tree.is_locked());
        drop(current);

        // Helping a checkpoint a little at a time spares this writer one long wait at the end.
        // If that fails, the writer who really needs the room will say so.
        if lags && let Err(error) = self.checkpointer.fold_some() {
            tracing::debug!("a checkpoint failed: {error}");
        }
        Ok(())
    }

    /// No checkpoint can fold a trim into a branch that has no good copy. Taking one would stop
    /// every later checkpoint, and with them all writes to the rest of the volume.
    pub fn check_branches_over(&self, flakes: &Range<Flake>) -> Result<()> {
        for id in RegionId::ALL {
            self.failover.look_for_write(id, |region| {
                let mut nuggets = self.base.geometry.nuggets_of(flakes);
                while let Some(nugget) = region.next_written(&nuggets)? {
                    region.entry(nugget)?;
                    nuggets.start = PageId::above(nugget, 1).nuggets().end;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Has the next checkpoint move nuggets to spare slots. The caller keeps all writers out.
    pub fn move_nuggets(&self, root: &Root, moves: Vec<Change>) {
        self.base.current.lock().journal.publish_moves(root, moves);
    }

    /// Drops the pieces of a region that is no longer in use.
    fn claim(&self, pieces: &mut Vec<Piece<'_>>, trims: usize) -> Result<(Arc<View>, Claim)> {
        let mut may_move = true;
        loop {
            let view = self.base.view();
            let requests = self.requests(&view, pieces)?;
            let mut current = self.base.current.lock_settled();
            self.base.gate.check()?;
            if !Arc::ptr_eq(&view, current.view()) {
                continue;
            }
            match current.journal.claim(&view.root, (&requests, trims), may_move, true) {
                Ok(claim) => return Ok((view, claim)),
                Err(ClaimError::Needs(needs)) => {
                    drop(current);
                    may_move &= self.allocate_for(&view, &requests, needs)?;
                }
                Err(ClaimError::Full) if current.journal.frozen().is_none() => {
                    self.base.current.freeze(current, &*self.base.host);
                }
                Err(ClaimError::Full) => {
                    drop(current);
                    if let Err(error) = self.checkpointer.fold_some() {
                        // A trim may be just what frees the checkpoint.
                        let is_trim = pieces.is_empty() && trims <= 1 && !self.base.gate.is_shut();
                        let claim = is_trim
                            .then(|| self.base.current.lock_settled().journal.claim_reserve());
                        return claim.flatten().map(|claim| (view, claim)).ok_or(error);
                    }
                }
            }
        }
    }

    fn requests(&self, view: &View, pieces: &mut Vec<Piece<'_>>) -> Result<Vec<PlacementRequest>> {
        let mut requests = Vec::with_capacity(pieces.len());
        while let Some(piece) = pieces.get(requests.len()) {
            let Piece { region: id, nugget, flakes, .. } = *piece;
            let extra_bytes = piece.records.iter().map(|record| record.extra().len()).sum();
            let entry = match view.region(id).map(|region| region.entry(nugget)).transpose() {
                // If that finds it in a later view, the caller starts again.
                Err(_) => self.failover.look_for_write(id, |region| region.entry(nugget))?,
                Ok(entry) => entry,
            };
            match entry {
                Some(entry) => requests.push(PlacementRequest {
                    region: id,
                    nugget,
                    flakes,
                    entry,
                    extra_bytes,
                }),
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
        requests: &[PlacementRequest],
        mut needs: Vec<Need>,
    ) -> Result<bool> {
        let journal_flakes = self.base.geometry.journal().data_blocks as usize;
        let fits_journal = requests.iter().all(|request| request.flakes.len() <= journal_flakes);
        // Some hosts refuse to allocate when full, even where they have the blocks already.
        let is_overwrite = requests.iter().all(|it| (it.flakes - it.entry.written).is_empty());
        for &need in &needs {
            let Some(region) = view.region(need.region()) else { continue };
            match (region.reserve_all(need.runs(&self.base.geometry)), need) {
                (Ok(()), _) => {}
                (Err(error), _) if error.kind() != ErrorKind::NoSpace => {
                    self.failover.fail_over(region.root.store, error)?;
                }
                (Err(_), Need::Slot(..)) if fits_journal => return Ok(false),
                (Err(_), Need::Page(..)) if is_overwrite => {}
                (Err(error), _) => return Err(error),
            }
        }
        for request in requests {
            let need = Need::Leaves(request.region, PageId::above(request.nugget, 1));
            if let Some(region) = view.region(request.region)
                && !needs.contains(&need)
                && needs.contains(&Need::Page(region.id, PageId::above(request.nugget, 0), 1))
                && self.needs_all_leaves(region, request)
                && region.reserve_all(need.runs(&self.base.geometry)).is_ok()
            {
                needs.push(need);
            }
        }
        let mut current = self.base.current.lock();
        if Arc::ptr_eq(view, current.view()) {
            current.journal.grant(needs);
        }
        Ok(true)
    }

    /// Whether every nugget under the request's branch is written, or is about to be by a stream.
    /// Their leaves are then allocated in one go, since each allocation stalls the store's queue.
    fn needs_all_leaves(&self, region: Region<'_>, request: &PlacementRequest) -> bool {
        let (branch, all) = (PageId::above(request.nugget, 1), self.base.geometry.all_flakes());
        let follows_stream = request.nugget.0.checked_sub(1).is_some_and(|before| {
            let current = self.base.current.lock();
            current.journal.written(region.id, Nugget(before), FlakeSet::EMPTY) == all
        });
        let is_full = |written| written == FlakeSet::of(0..FAN_OUT as usize);
        region.store.queue_handle().is_some()
            && (follows_stream || region.entry_of(branch).is_ok_and(|it| is_full(it.written)))
    }

    fn write_flakes(&self, view: &View, claim: &Claim, pieces: &[Piece<'_>]) -> Result<()> {
        view.regions().try_for_each(|region| {
            let own = pieces.iter().enumerate().filter(|(_, piece)| piece.region == region.id);
            let writes = own.flat_map(|(number, piece)| {
                claim.runs_of(number).map(|(block, bytes)| (block, &piece.data[bytes]))
            });
            (region.reserve_all(claim.homes_in(region.id)))
                .and_then(|()| region.write_many(writes))
                .or_else(|error| self.failover.fail_over(region.root.store, error))
        })
    }
}
