//! Repair: mending from second copies and the mirror, and recording the rest as lost.
//!
//! Nearly all of it is rewriting a nugget, or the pages above it. Only a branch with no good copy
//! needs surgery, because it took with it the knowledge of where its nuggets lie.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::Volume;
use super::refresh::Goal;
use crate::format::page::{Entry, FAN_OUT, PageId};
use crate::keys::Keycounts;
use crate::region::Region;
use crate::tree_writer::TreeWriter;
use crate::units::{FlakeSet, Nugget, RegionId, Slot, bytes_of};
use crate::{CheckReport, Error, ErrorKind, Result};

impl Volume {
    /// Like [`check`](Self::check), but mends what it can and records the rest as lost, blocks that will
    /// not read included. The report tells what is left. If `progress` ends it, what is mended by then stays so.
    ///
    /// # Errors
    /// As `check`, and if the volume is read-only.
    pub fn repair(&self, progress: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<CheckReport> {
        self.state.lock().check_writable()?;
        self.repairs.fetch_add(1, Relaxed);
        let report = self.repair_all(progress);
        self.repairs.fetch_sub(1, Relaxed);
        report
    }

    fn repair_all(&self, progress: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<CheckReport> {
        let mut mended = 0;
        for id in RegionId::ALL {
            self.replace_dead_branches(id)?;
        }
        // What this gives up on is then among what the report lists.
        if let Err(error) = self.checkpoint()
            && error.kind() != ErrorKind::NoSpace
        {
            return Err(error);
        }
        let losses = self.folded_losses.load(Relaxed);
        let mut report = self.verify(progress, &mut |nugget, bad_copies| {
            let _admin = self.admin.lock();
            mended += bad_copies;
            match nugget {
                Some(nugget) => {
                    self.refresh(nugget, Goal { heal: true, repair: true, converge: false })
                }
                None => self.change_header(|_| Ok(())),
            }
        })?;
        self.checkpoint()?;
        // A store that is out of use is the one bad copy that this cannot mend.
        let left = u64::from(self.view().store_down().is_some());
        if self.folded_losses.load(Relaxed) == losses {
            (report.bad_copies, report.unreadable_bytes, report.unreadable_copies) = (left, 0, 0);
        } else {
            // What was given up since may lie in nuggets that had passed, or had just been mended.
            report = self.check(progress)?;
        }
        report.mended_copies = mended.saturating_sub(report.bad_copies);
        Ok(report)
    }

    /// Replaces each branch that has no good copy by one that calls all its flakes lost. This
    /// changes the tree under the overlay, so it also frees a checkpoint that was stuck there.
    fn replace_dead_branches(&self, id: RegionId) -> Result<()> {
        let _admin = self.admin.lock();
        let find = || {
            let (view, mut dead) = (self.view(), Vec::new());
            if let Some(region) = view.region(id) {
                dead_spans(region, PageId::TOP, &region.root.top, &mut dead)?;
            }
            Ok::<_, Error>(dead)
        };
        // A checkpoint can make a branch look dead, but never a dead one alive.
        if find()?.is_empty() {
            return Ok(());
        }
        let _writers = self.ranges.lock_all();
        let mut running = self.checkpoint.lock();
        let (dead, before) = (find()?, self.view());
        let Some(region) = before.region(id).filter(|_| !dead.is_empty()) else { return Ok(()) };
        *running = None;

        let homes = self.find_homes(region, &dead)?;
        let all = 0..before.root.span_bytes / bytes_of(1);
        let mut tree = TreeWriter::new(region, Keycounts::random(&*self.host)?);
        for (nugget, slot) in dead.iter().cloned().flatten().map(Nugget).zip(homes) {
            tree.put_lost(region, nugget, slot, FlakeSet::of(self.geometry.clip(nugget, &all)))?;
        }
        let top = tree.finish(region)?;
        for delta in self.state.lock().active.region_mut(id).deltas.values_mut() {
            delta.vacant = FlakeSet::EMPTY;
        }
        self.replace_root_held(|view| {
            view.root.region_mut(id).top = top;
            Ok(())
        })
    }

    /// A slot for each nugget in `dead`, in order: those that nothing else owns.
    fn find_homes(&self, region: Region<'_>, dead: &[Range<u32>]) -> Result<Vec<Slot>> {
        let count = self.geometry.nugget_count(region.view.root.span_bytes);
        let is_dead = |nugget: u32| {
            dead.get(dead.partition_point(|span| span.end <= nugget))
                .is_some_and(|span| span.contains(&nugget))
        };
        let mut owned = vec![false; self.geometry.first_slot(Nugget(count)).0 as usize];
        let mut own =
            |slot: Slot| owned.get_mut(slot.0 as usize).into_iter().for_each(|owned| *owned = true);
        region.root.spare.iter().copied().for_each(&mut own);
        for nugget in (0..count).filter(|&nugget| !is_dead(nugget)).map(Nugget) {
            own(region.entry(nugget)?.home(&self.geometry, nugget));
        }

        // Flakes that were written straight home since the root tell where that home is.
        let mut starts = FxHashMap::default();
        for generation in self.state.lock().generations() {
            for (&nugget, delta) in
                generation.region(region.id).deltas.iter().filter(|(at, _)| is_dead(at.0))
            {
                starts.extend(
                    delta
                        .iter()
                        .map(|(index, placed)| (placed.block.0.wrapping_sub(index as u64), nugget)),
                );
            }
        }
        let (mut known, mut others) = (FxHashMap::default(), Vec::new());
        for slot in (0..).zip(owned).filter(|&(_, owned)| !owned).map(|(slot, _)| Slot(slot)) {
            match starts.get(&self.geometry.slot_start(slot).0) {
                Some(nugget) => others.extend(known.insert(nugget.0, slot)),
                None => others.push(slot),
            }
        }
        let mut others = others.into_iter();
        let homes = dead
            .iter()
            .cloned()
            .flatten()
            .map(|nugget| known.remove(&nugget).or_else(|| others.next()));
        homes.collect::<Option<_>>().ok_or_else(|| {
            Error::damaged("the tree gives one slot to two nuggets; restore a backup")
        })
    }
}

/// Collects the nuggets under branches that have no good copy, rising.
fn dead_spans(
    region: Region<'_>,
    id: PageId,
    entry: &Entry,
    dead: &mut Vec<Range<u32>>,
) -> Result<()> {
    let count = region.geometry().nugget_count(region.view.root.span_bytes);
    if !entry.touched || id.level == 0 || id.nuggets().start >= count {
        return Ok(());
    }
    match region.branch(id, entry) {
        Ok(branch) => (0..FAN_OUT as usize).try_for_each(|at| {
            dead_spans(region, id.child(at), &Entry::in_branch(&branch, at), dead)
        }),
        Err(error) if error.is_local() => {
            dead.push(id.nuggets().start..id.nuggets().end.min(count));
            Ok(())
        }
        Err(error) => Err(error),
    }
}
