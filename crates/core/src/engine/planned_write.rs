//! A write in three steps: plan, transfer, publish. The caller does the second, and so can have many
//! writes in flight from one thread. They may end in any order.
//!
//! Planning never waits, and takes only the common case: whole flakes, one region, and nothing to
//! load, allocate or keep first. A plan holds its flakes' lock and a claim, for which other writers and
//! checkpoints wait. So a thread that has plans must not make a write of the ordinary kind.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::Base;
use super::range_lock::Tickets;
use crate::journal::{Claim, ClaimError, Piece, PlacementRequest, Update};
use crate::sealing::Choice;
use crate::store::{Region, Transfer, View};
use crate::units::{ByteOffset, CryptId, Flake, FlakeSet, Nugget};
use crate::{FLAKE_BYTES, Result};

/// Why a write was not planned. Its data is unchanged, and an ordinary write will take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferral {
    /// The reason lies with this write.
    Unsuited,
    /// Writes have to wait just now. Once an ordinary one is through, others can be planned again.
    Busy,
}

/// A write that is sealed and has its blocks. Dropping it gives it up, which is allowed only while
/// none of its transfers is under way.
pub struct PlannedWrite {
    base: Arc<Base>,
    view: Arc<View>,
    tickets: Tickets,
    claim: Option<Claim>,
    update: Update,
    transfers: Vec<Transfer>,
}

impl PlannedWrite {
    /// Seals `data` in place. An error comes only after that, and ends the write.
    pub(super) fn new(
        base: &Arc<Base>,
        offset: ByteOffset,
        data: &mut [u8],
        chosen: Option<CryptId>,
    ) -> Result<Result<Self, Deferral>> {
        let flakes = base.whole_flakes_of(offset, data.len());
        let Some(flakes) = flakes.filter(|_| data.len() <= base.geometry.atomic_bytes()) else {
            return Ok(Err(Deferral::Unsuited));
        };
        let Some(tickets) = base.ranges.try_lock(&flakes) else { return Ok(Err(Deferral::Busy)) };
        let (view, (claim, update, transfers)) = (base.view(), Default::default());
        let mut plan = Self { base: base.clone(), view, tickets, claim, update, transfers };
        let Some(requests) = plan.requests(flakes, chosen) else {
            return Ok(Err(Deferral::Unsuited));
        };

        let mut current = base.current.lock();
        let (root, is_folding) = (&plan.view.root, base.tree.is_locked());
        if !Arc::ptr_eq(&plan.view, current.view())
            || current.journal.is_freezing()
            || current.journal.outruns_checkpoint(root, is_folding)
        {
            return Ok(Err(Deferral::Busy));
        }
        let claim = match current.journal.claim(root, (&requests, 0), true, false) {
            Ok(claim) => plan.claim.insert(claim),
            Err(ClaimError::Full) => return Ok(Err(Deferral::Busy)),
            Err(ClaimError::Needs(_)) => return Ok(Err(Deferral::Unsuited)),
        };
        let mut keycounts = current.journal.take_keycounts(data.len() / FLAKE_BYTES);
        drop(current);

        let (region, mut pieces, mut at) = (plan.view.primary(), Vec::new(), 0);
        for (number, PlacementRequest { nugget, flakes, .. }) in requests.into_iter().enumerate() {
            for (block, bytes) in claim.runs_of(number) {
                region.add_transfers(
                    block,
                    at + bytes.start..at + bytes.end,
                    &mut plan.transfers,
                )?;
            }
            let own = &mut data[at..][..flakes.len() * FLAKE_BYTES];
            let choices = choices(region, nugget, flakes, chosen).map(Some);
            let records = region.sealer().seal_each(nugget, choices, &mut keycounts, own)?;
            pieces.push(Piece { region: region.id, nugget, flakes, records, data: &[] });
            at += own.len();
        }
        plan.update = claim.update(pieces, &[]);
        Ok(Ok(plan))
    }

    fn requests(
        &self,
        flakes: Range<Flake>,
        chosen: Option<CryptId>,
    ) -> Option<Vec<PlacementRequest>> {
        let Base { geometry, gate, current, kept, .. } = &*self.base;
        // The volume may have shrunk before the lock was had.
        if self.view.root.is_mirrored()
            || gate.is_shut()
            || flakes.end > Flake::end_of(current.size_bytes())
        {
            return None;
        }
        let region = self.view.region(self.view.root.primary)?;
        let request = |(nugget, run)| {
            let (flakes, mut extra_bytes) = (FlakeSet::of(run), 0);
            for choice in choices(region, nugget, flakes, chosen) {
                let is_long = region.sealer().crypt(choice.crypt).ok()?.extra_bytes() > 0;
                extra_bytes += usize::from(is_long) * geometry.extra_room_bytes();
            }
            let entry = region.cached_entry(nugget).filter(|_| kept.covers(nugget, flakes))?;
            Some(PlacementRequest { region: region.id, nugget, flakes, entry, extra_bytes })
        };
        geometry.split(flakes).map(request).collect()
    }

    /// The [handle](crate::BlockDevice::queue_handle) of the store to write, if it has one.
    pub fn queue_handle(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.view.primary().store.queue_handle()
    }

    /// Each is an offset in the store, and the range of the sealed data that goes there.
    pub fn transfers(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        self.transfers.iter().map(|(block, bytes)| (block.offset_bytes(), bytes.clone()))
    }

    /// Makes the write visible, once every transfer has succeeded.
    ///
    /// # Errors
    /// If the volume has stopped taking writes meanwhile.
    pub fn publish(self) -> Result<()> {
        self.view.primary().store.count_queued(0, self.transfers.iter().map(|it| it.1.len()).sum());
        self.end()
    }

    /// Makes the transfers on this thread, and then the write visible. After a transfer has failed,
    /// this tries again or says what is wrong.
    ///
    /// # Errors
    /// If the store fails. The write has then left no trace.
    pub fn perform(self, sealed: &[u8]) -> Result<()> {
        let writes = self.transfers.iter().map(|(block, bytes)| (*block, &sealed[bytes.clone()]));
        self.view.primary().store.write_many(writes.collect())?;
        self.end()
    }

    fn end(mut self) -> Result<()> {
        self.base.gate.check()?;
        if let Some(claim) = self.claim.take() {
            let mut current = self.base.current.lock();
            current.journal.publish(&claim, std::mem::take(&mut self.update));
            self.base.current.claim_ended(&current);
        }
        Ok(())
    }
}

impl Drop for PlannedWrite {
    fn drop(&mut self) {
        if let Some(claim) = &self.claim {
            let mut current = self.base.current.lock();
            current.journal.abandon(claim);
            self.base.current.claim_ended(&current);
        }
        self.base.ranges.unlock(&mut self.tickets);
    }
}

/// How each of `flakes` is to be sealed, if its write has `chosen` a crypt or has not.
pub(super) fn choices(
    region: Region<'_>,
    nugget: Nugget,
    flakes: FlakeSet,
    chosen: Option<CryptId>,
) -> impl Iterator<Item = Choice> {
    flakes.iter().map(move |index| {
        let crypt = region.sealer().crypt_for(region.geometry().flake_at(nugget, index), chosen);
        Choice { crypt, chosen: chosen == Some(crypt) }
    })
}
