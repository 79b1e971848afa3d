//! One pass over the index, to learn what each snapshot costs and what damage it has, and to mend the
//! pages on the way.

use std::collections::BTreeSet;
use std::ops::Range;

use zeroize::Zeroizing;

use super::area::Edit;
use super::collect::{Walk, places};
use super::{Loaded, Snapshots};
use crate::format::Record;
use crate::format::snapshots::{Listed, PagePlace, Version};
use crate::units::{CryptId, Flake, FlakeRanges, within};
use crate::{FLAKE_BYTES, Result};

/// What a pass has found.
#[derive(Default)]
pub(crate) struct Findings {
    /// The snapshots that have names, oldest first.
    pub snapshots: Vec<SnapshotFindings>,
    /// Pages of which one copy is bad, or both while they are still in memory.
    pub bad_copies: u64,
}

pub(crate) struct SnapshotFindings {
    pub listed: Listed,
    /// The flakes that are kept for it alone.
    pub unique_flakes: u64,
    /// The crypts of all that is kept for it, in the region that serves reads.
    pub crypts: BTreeSet<CryptId>,
    pub is_damaged: bool,
}

impl Snapshots {
    /// `bad` are the flakes of the area that are known not to read. To `repair`, the caller holds the
    /// admin lock. That rewrites pages with a bad copy, and gives up those with no good one.
    pub fn inspect(&self, bad: &FlakeRanges, repair: bool) -> Result<Findings> {
        let (mut walk, mut findings) = (Walk::default(), Findings::default());
        if self.base.view().root.snapshots.is_none() {
            return Ok(findings);
        }
        // A change of the area needs a range lock, and any will do.
        let lock = || repair.then(|| self.base.ranges.lock(self.base.geometry.snapshot_flakes()));
        let bad_copies =
            |place: PagePlace| place.0.iter().filter(|it| bad.contains(it)).count() as u64;
        let (_lock, mut seen) = (lock(), Vec::new());
        self.with(|Loaded { area, list, .. }| {
            for (place, bytes) in list.encoded_pages(area) {
                findings.bad_copies += bad_copies(place);
                if repair && bad_copies(place) > 0 {
                    let mut edit = Edit::default();
                    edit.write_page(place, bytes);
                    area.apply(edit)?;
                }
            }
            findings.snapshots.extend(list.named().into_iter().map(|listed| SnapshotFindings {
                is_damaged: list.lost_by(listed.id).any(|lost| !lost.is_empty()),
                listed,
                unique_flakes: 0,
                crypts: BTreeSet::new(),
            }));
            Ok(())
        })?;
        drop(_lock);
        let ids: Vec<_> = findings.snapshots.iter().map(|it| it.listed.id).collect();
        // How many more items each snapshot has than the one before: damaged, and under each crypt.
        let mut steps: Vec<(Option<CryptId>, Vec<i64>)> = Vec::new();
        let mut mark = |what, served: &Range<usize>| {
            let at = steps.iter().position(|it| it.0 == what).unwrap_or_else(|| {
                steps.push((what, vec![0; ids.len() + 1]));
                steps.len() - 1
            });
            steps[at].1[served.start] += 1;
            steps[at].1[served.end] -= 1;
        };
        while let Some(from) = walk.next {
            let _lock = lock();
            let path = self.with(|Loaded { area, index, list, .. }| {
                let path = index.path(area, from)?;
                if path.is_dead && repair {
                    list.note_lost(area, path.nuggets())?;
                }
                let pages: Vec<_> = path.branches.iter().chain([&path.leaf]).collect();
                for step in pages.iter().filter(|step| !seen.contains(&step.place)) {
                    let is_dead = path.is_dead && step.place == path.leaf.place;
                    findings.bad_copies += if is_dead { 2 } else { bad_copies(step.place) };
                    if repair && (is_dead || bad_copies(step.place) > 0) {
                        index.apply(area, Edit::default(), [(step.place, step.items.to_vec())])?;
                    }
                }
                seen = pages.iter().map(|step| step.place).collect();
                Ok(path)
            })?;
            walk.next = path.next;
            if path.is_dead {
                mark(None, &(0..ids.len()));
            }
            for (key, version, flakes) in path.versions_from(from) {
                for (served, flakes) in
                    walk.pass(&ids, key, flakes).into_iter().filter(|it| !it.0.is_empty())
                {
                    let Version::At(first) = version else {
                        (version == Version::Lost).then(|| mark(None, &served));
                        continue;
                    };
                    if served.len() == 1 {
                        findings.snapshots[served.start].unique_flakes += flakes.len() as u64;
                    }
                    for place in places(key, first, flakes) {
                        let mut crypts = self.crypts_at(&place)?;
                        crypts.extend(within(bad, place).map(|_| None));
                        crypts.dedup();
                        crypts.into_iter().for_each(|what| mark(what, &served));
                    }
                }
            }
        }
        for (what, steps) in steps {
            let mut count = 0;
            for (snapshot, step) in findings.snapshots.iter_mut().zip(steps) {
                count += step;
                snapshot.is_damaged |= count > 0 && what.is_none();
                snapshot.crypts.extend(what.filter(|_| count > 0));
            }
        }
        Ok(findings)
    }

    /// The crypt of each of these flakes of one nugget, and `None` if any is shown to be lost.
    fn crypts_at(&self, place: &Range<Flake>) -> Result<Vec<Option<CryptId>>> {
        let (nugget, index) = self.base.geometry.place_of(place.start);
        let run = index..index + (place.end - place.start) as usize;
        let records = self.reader.records(nugget, run.clone())?;
        let mut crypts: Vec<_> =
            records.iter().filter_map(Record::seal).map(|seal| Some(seal.crypt)).collect();
        // The records are one region's, and call a flake lost whose leaf merely cannot be read.
        if records.contains(&Record::Lost) {
            let mut data = Zeroizing::new(vec![0; run.len() * FLAKE_BYTES]);
            let gaps = self.reader.read_any(nugget, run, &mut data, false)?;
            crypts.extend((gaps.all() != gaps.unreadable()).then_some(None));
        }
        Ok(crypts)
    }
}
