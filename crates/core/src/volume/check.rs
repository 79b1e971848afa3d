//! Verifying everything that a volume stores, past the cache, while it serves I/O.

use super::Volume;
use super::copies::{self, RootCopy};
use crate::format::layout::HEADER_BLOCKS;
use crate::format::page::{Entry, FAN_OUT, PageId};
use crate::format::record::Record;
use crate::format::root::RegionState;
use crate::units::{FLAKE_BYTES, FlakeSet, Nugget, RegionId, bytes_of};
use crate::{CheckReport, Result};

type Mend<'a> = &'a mut dyn FnMut(Option<Nugget>, u64) -> Result<()>;
type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<()>;

impl Volume {
    /// Reads and verifies every written flake, and both copies of all metadata. `progress` is
    /// given the bytes of the volume that are done, and the bytes in all, and can end it.
    ///
    /// # Errors
    /// The first that `progress` returns, or if the store as a whole fails or a cipher is missing.
    /// Damage is reported, and is no error.
    pub fn check(&self, progress: Progress<'_>) -> Result<CheckReport> {
        self.verify(progress, &mut |_, _| Ok(()))
    }

    /// Checks everything. `mend` is told of each nugget that is damaged or has damage above it, or
    /// with `None` of a bad header or root, and of how many bad copies that is.
    pub(super) fn verify(&self, progress: Progress<'_>, mend: Mend<'_>) -> Result<CheckReport> {
        let mut report =
            CheckReport { bad_copies: self.check_header_and_root()?, ..CheckReport::default() };
        if report.bad_copies > 0 {
            mend(None, report.bad_copies)?;
        }
        let size_bytes = self.size_bytes();
        for region in RegionId::ALL {
            report.bad_copies += self.check_branches(region, PageId::TOP, mend)?;
        }

        let all = 0..size_bytes / bytes_of(1);
        let mut nuggets = self.geometry.nuggets_of(&all);
        let mut buffer = zeroize::Zeroizing::new(vec![0; self.geometry.nugget_bytes() as usize]);
        while let Some(nugget) = self.next_used(None, &nuggets)? {
            let run = self.geometry.clip(nugget, &all);
            let bad_copies_before = report.bad_copies;
            let bad =
                self.check_nugget(nugget, &mut buffer[..run.len() * FLAKE_BYTES], &mut report)?;
            if !bad.is_empty() || report.bad_copies > bad_copies_before {
                mend(Some(nugget), report.bad_copies - bad_copies_before)?;
            }
            let byte_of =
                |index: usize| bytes_of(self.geometry.flakes_of(nugget).start + index as u64);
            bad.runs().for_each(|run| report.add_damage(byte_of(run.start)..byte_of(run.end)));
            progress(byte_of(run.end), size_bytes)?;
            nuggets.start = nugget.0 + 1;
        }
        progress(size_bytes, size_bytes)?;
        Ok(report)
    }

    fn check_header_and_root(&self) -> Result<u64> {
        let _admin = self.admin.lock();
        let _steady = self.checkpoint.lock();
        let (view, header) = (self.view(), self.header.lock().clone());
        let mut bad_copies = u64::from(view.store_down().is_some());
        for (id, store) in view.stores() {
            bad_copies +=
                copies::differing(store, HEADER_BLOCKS, &header.block_for(id))?.len() as u64;
            let roots = copies::read_roots(store, &header, &*view.metadata_crypt)?;
            // One root behind the other is what a crash between their writes leaves, and no damage.
            let is_good = |copy: &&RootCopy| copy.root.stamp.version + 1 >= view.root.stamp.version;
            bad_copies += (roots.len() - roots.iter().flatten().filter(is_good).count()) as u64;
        }
        for region in view.regions() {
            bad_copies += u64::from(region.store.size_bytes()? < bytes_of(region.root.end_block()));
        }
        Ok(bad_copies)
    }

    /// Counts the bad copies of a branch and of the branches under it.
    fn check_branches(&self, region: RegionId, id: PageId, mend: Mend<'_>) -> Result<u64> {
        let (mut bad_copies, mut good) = (0, None);
        {
            let _steady = self.checkpoint.lock();
            let view = self.view();
            let Some(region) = view.region(region) else { return Ok(0) };
            let entry = region.entry_of(id)?;
            for copy in (0..id.copies()).filter(|_| entry.touched) {
                match region.load_copy(id, &entry, copy)? {
                    Some(page) => good = Some(page),
                    None => bad_copies += 1,
                }
            }
        }
        if bad_copies > 0 {
            mend(Some(Nugget(id.nuggets().start)), bad_copies)?;
        }
        if let Some(branch) = good.filter(|_| id.level > 1) {
            for position in
                (0..FAN_OUT as usize).filter(|&at| Entry::in_branch(&branch, at).touched)
            {
                bad_copies += self.check_branches(region, id.child(position), mend)?;
            }
        }
        Ok(bad_copies)
    }

    /// Gives the flakes of a nugget that no region can read.
    fn check_nugget(
        &self,
        nugget: Nugget,
        buffer: &mut [u8],
        report: &mut CheckReport,
    ) -> Result<FlakeSet> {
        let all = FlakeSet::of(0..buffer.len() / FLAKE_BYTES);
        let (mut good, mut written, mut bad_sets) = (FlakeSet::EMPTY, FlakeSet::EMPTY, Vec::new());
        for id in RegionId::ALL {
            match self.check_in_region(id, nugget, buffer, report) {
                Ok(None) => {}
                Ok(Some(Findings { known, present, bad })) => {
                    (good, written) = (good | (known - bad), written | present);
                    bad_sets.push(bad);
                }
                Err(error) if error.is_damage() => bad_sets.push(all),
                Err(error) => return Err(error),
            }
        }
        report.verified_bytes += bytes_of((good & written).len() as u64);
        report.bad_copies +=
            bad_sets.into_iter().map(|bad| (bad & good & written).len() as u64).sum::<u64>();
        Ok(all - good)
    }

    fn check_in_region(
        &self,
        id: RegionId,
        nugget: Nugget,
        buffer: &mut [u8],
        report: &mut CheckReport,
    ) -> Result<Option<Findings>> {
        let run = 0..buffer.len() / FLAKE_BYTES;
        let steady = self.checkpoint.lock();
        let view = self.view();
        let Some(region) = view.region(id) else { return Ok(None) };
        let (_, _, placed) = self.locate(Some(id), nugget, run.clone())?;
        let entry = region.entry(nugget)?;
        // A bad leaf that is still in the cache has cost nothing yet.
        if entry.has_leaf()
            && region.load_copy(PageId::above(nugget, 0), &entry, 0)?.is_none()
            && region.leaf(nugget, &entry)?.is_some()
        {
            report.bad_copies += 1;
        }
        drop(steady);

        let present = (run.clone().filter(|&index| placed[index].record != Record::Unwritten))
            .fold(FlakeSet::EMPTY, |set, index| set | FlakeSet::one(index));
        let known = if region.root.state == RegionState::Filling {
            present
        } else {
            FlakeSet::of(run.clone())
        };
        Ok(Some(Findings { known, present, bad: self.read_run(id, nugget, run, buffer)? & known }))
    }
}

/// What one region holds of a nugget.
struct Findings {
    /// The flakes that it can speak for: all, unless it is filling.
    known: FlakeSet,
    /// Those that are written or lost.
    present: FlakeSet,
    bad: FlakeSet,
}
