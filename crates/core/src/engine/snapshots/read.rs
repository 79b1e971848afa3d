//! Reading a snapshot, while the volume is being written.
//!
//! No lock is held across the I/O. A flake is kept before it changes, so what was read from the volume
//! is right if the index still points there afterwards.

use std::ops::Range;

use super::Snapshots;
use crate::engine::{Gaps, block_map};
use crate::format::Record;
use crate::format::snapshots::{SnapshotId, Version};
use crate::units::{FlakeSet, Nugget};
use crate::{Error, ErrorKind, FLAKE_BYTES, Result};

/// Where a snapshot has a run of flakes.
#[derive(Clone, PartialEq)]
enum Source {
    Unwritten,
    Lost,
    /// In this nugget, from this index on. That is the run's own place if it has not changed.
    At(Nugget, usize),
}

impl Snapshots {
    /// As [`Reader::read_any`](crate::engine::reader::Reader::read_any).
    pub fn read(
        &self,
        id: SnapshotId,
        (nugget, run): (Nugget, Range<usize>),
        buffer: &mut [u8],
    ) -> Result<Gaps> {
        self.gather(id, (nugget, run.clone()), |sources| {
            let mut gaps = Gaps::default();
            for (flakes, source) in sources {
                let part = &mut buffer[(flakes.start - run.start) * FLAKE_BYTES..]
                    [..flakes.len() * FLAKE_BYTES];
                match *source {
                    Source::At(nugget, from) => {
                        let found =
                            self.reader.read_any(nugget, from..from + flakes.len(), part, false)?;
                        gaps.merge(found.moved(from, flakes.start));
                        continue;
                    }
                    Source::Lost => gaps.add_damaged(FlakeSet::of(flakes.clone())),
                    Source::Unwritten => {}
                }
                part.fill(0);
            }
            Ok(gaps)
        })
    }

    /// The records of the flakes that the snapshot would read, for all of `run`.
    pub fn records(
        &self,
        id: SnapshotId,
        nugget: Nugget,
        run: Range<usize>,
    ) -> Result<Vec<Record>> {
        self.gather(id, (nugget, run.clone()), |sources| {
            let mut records = vec![Record::Unwritten; run.len()];
            for (flakes, source) in sources {
                let own = &mut records[flakes.start - run.start..flakes.end - run.start];
                match *source {
                    Source::At(nugget, from) => {
                        own.clone_from_slice(
                            &self.reader.records(nugget, from..from + flakes.len())?,
                        );
                    }
                    Source::Lost => own.fill(Record::Lost),
                    Source::Unwritten => {}
                }
            }
            Ok(records)
        })
    }

    /// The flakes of a nugget that are written or lost in the snapshot, and those that have changed.
    pub fn written_and_changed(&self, id: SnapshotId, nugget: Nugget) -> Result<[FlakeSet; 2]> {
        // In this order, since a flake is kept first and changed afterwards.
        let (mut written, mut changed) = (block_map::written(&self.base, nugget)?, FlakeSet::EMPTY);
        for (run, source) in self.sources(id, nugget, 0..self.base.geometry.nugget_flakes())? {
            if source != Source::At(nugget, run.start) {
                let flakes = FlakeSet::of(run);
                changed |= flakes;
                written =
                    if source == Source::Unwritten { written - flakes } else { written | flakes };
            }
        }
        Ok([written, changed])
    }

    /// The first of `nuggets` that may have changed since the snapshot.
    pub fn next_changed(&self, id: SnapshotId, nuggets: Range<Nugget>) -> Result<Option<Nugget>> {
        self.with(|it| {
            require(it.list.ids(), id)?;
            let first_of = |lost: &Range<Nugget>| {
                Some(lost.start.max(nuggets.start)).filter(|it| *it < lost.end.min(nuggets.end))
            };
            let mut found = it.list.lost_by(id).filter_map(first_of).min();
            // Whether the version is for this snapshot is left to the caller, to keep the lock short.
            it.index.visit(
                it.area,
                (nuggets.start..found.unwrap_or(nuggets.end), id),
                |key, _, _| {
                    found = Some(key.nugget);
                    false
                },
            )?;
            Ok(found)
        })
    }

    fn gather<T>(
        &self,
        id: SnapshotId,
        (nugget, run): (Nugget, Range<usize>),
        mut fetch: impl FnMut(&[(Range<usize>, Source)]) -> Result<T>,
    ) -> Result<T> {
        let mut sources = self.sources(id, nugget, run.clone())?;
        loop {
            let (fetched, before) = (fetch(&sources), sources);
            // Each further round has at least one more flake kept.
            sources = self.sources(id, nugget, run.clone())?;
            if sources == before {
                return fetched;
            }
        }
    }

    fn sources(
        &self,
        id: SnapshotId,
        nugget: Nugget,
        run: Range<usize>,
    ) -> Result<Vec<(Range<usize>, Source)>> {
        self.with(|it| {
            require(it.list.ids(), id)?;
            if it.list.lost_by(id).any(|lost| lost.contains(&nugget)) {
                return Ok(vec![(run, Source::Lost)]);
            }
            let (mut sources, mut left) = (Vec::new(), FlakeSet::of(run));
            it.index.visit(it.area, (nugget..nugget + 1, id), |key, version, flakes| {
                sources.extend((flakes & left).runs().map(|run| match version {
                    Version::Unwritten => (run, Source::Unwritten),
                    Version::Lost => (run, Source::Lost),
                    Version::At(first) => {
                        let (nugget, index) = self.base.geometry.place_of(first);
                        let from = index + run.start - usize::from(key.first);
                        (run, Source::At(nugget, from))
                    }
                }));
                left = left - flakes;
                !left.is_empty()
            })?;
            sources.extend(left.runs().map(|run| (run.clone(), Source::At(nugget, run.start))));
            Ok(sources)
        })
    }
}

fn require(ids: &[SnapshotId], id: SnapshotId) -> Result<()> {
    ids.binary_search(&id)
        .map(drop)
        .map_err(|_| Error::new(ErrorKind::InUse, "the snapshot is gone"))
}
