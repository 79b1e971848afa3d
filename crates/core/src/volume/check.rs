//! Verifying everything that a volume stores, past the cache, while it serves I/O.

use super::{Volume, copies};
use crate::format::layout::HEADER_BLOCKS;
use crate::format::page::{Entry, FAN_OUT, PageId};
use crate::units::{FLAKE_BYTES, FlakeSet, Nugget, RegionId, bytes_of};
use crate::{CheckReport, Result};

impl Volume {
    /// Reads and verifies every written flake, and both copies of all metadata. `progress` is
    /// given the bytes of the volume that are done, and the bytes in all.
    ///
    /// # Errors
    /// If the store as a whole fails, or a cipher is missing. Damage is reported, and is no error.
    pub fn check(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<CheckReport> {
        let mut report =
            CheckReport { bad_copies: self.check_header_and_root()?, ..CheckReport::default() };
        let (region, size_bytes) = (self.view().root.primary, self.size_bytes());
        report.bad_copies += self.check_branches(region, PageId::TOP)?;

        let all = 0..size_bytes / bytes_of(1);
        let mut nuggets = self.geometry.nuggets_of(&all);
        let mut buffer = zeroize::Zeroizing::new(vec![0; self.geometry.nugget_bytes() as usize]);
        while let Some(nugget) = self.next_used(Some(region), &nuggets)? {
            let run = self.geometry.clip(nugget, &all);
            let bad = match self.check_nugget(
                region,
                nugget,
                &mut buffer[..run.len() * FLAKE_BYTES],
                &mut report,
            ) {
                Err(error) if error.is_damage() => FlakeSet::of(run.clone()),
                bad => bad?,
            };
            let byte_of =
                |index: usize| bytes_of(self.geometry.flakes_of(nugget).start + index as u64);
            bad.runs().for_each(|run| report.add_damage(byte_of(run.start)..byte_of(run.end)));
            progress(byte_of(run.end), size_bytes);
            nuggets.start = nugget.0 + 1;
        }
        progress(size_bytes, size_bytes);
        Ok(report)
    }

    fn check_header_and_root(&self) -> Result<u64> {
        let _steady = self.checkpoint.lock();
        let view = self.view();
        let header = self.header.lock().encode(&view.key);
        let bad_headers = copies::differing(&view.store, HEADER_BLOCKS, &header)?.len();
        let roots = copies::read_roots(&view.store, view.sealer(), &self.geometry)?;
        // One root behind the other is what a crash between their writes leaves, and no damage.
        let good_roots = roots
            .iter()
            .flatten()
            .filter(|copy| copy.root.stamp.version + 1 >= view.root.stamp.version)
            .count();
        Ok((bad_headers + roots.len() - good_roots) as u64)
    }

    /// Counts the bad copies of a branch and of the branches under it.
    fn check_branches(&self, region: RegionId, id: PageId) -> Result<u64> {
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
        if let Some(branch) = good.filter(|_| id.level > 1) {
            for position in
                (0..FAN_OUT as usize).filter(|&at| Entry::in_branch(&branch, at).touched)
            {
                bad_copies += self.check_branches(region, id.child(position))?;
            }
        }
        Ok(bad_copies)
    }

    /// Gives the flakes of a nugget that cannot be read.
    fn check_nugget(
        &self,
        id: RegionId,
        nugget: Nugget,
        buffer: &mut [u8],
        report: &mut CheckReport,
    ) -> Result<FlakeSet> {
        let run = 0..buffer.len() / FLAKE_BYTES;
        let steady = self.checkpoint.lock();
        let (view, _, placed) = self.locate(Some(id), nugget, run.clone())?;
        let Some(region) = view.region(id) else { return Ok(FlakeSet::EMPTY) };
        let entry = region.entry(nugget)?;
        // A bad leaf that is still in the cache has cost nothing yet.
        if !entry.written.is_empty()
            && region.load_copy(PageId::above(nugget, 0), &entry, 0)?.is_none()
            && region.leaf(nugget, &entry)?.is_some()
        {
            report.bad_copies += 1;
        }
        drop(steady);

        let bad = self.read_run(Some(id), nugget, run, buffer)?;
        let good = placed
            .iter()
            .enumerate()
            .filter(|(at, placed)| placed.record.seal().is_some() && !bad.contains(*at));
        report.verified_bytes += bytes_of(good.count() as u64);
        Ok(bad)
    }
}
