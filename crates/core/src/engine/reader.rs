//! Reads. They take no lock across I/O: a block that a checkpoint reuses under a reader fails
//! authentication, and the reader then looks again with checkpoints held off.

use std::ops::Range;
use std::sync::Arc;

use super::{Base, DamageNotes, Failover, Gaps, PlannedRead, Work};
use crate::format::{Entry, Geometry, Leaf, Record};
use crate::journal::Placed;
use crate::store::{Page, Region, View};
use crate::units::{Block, ByteOffset, Flake, FlakeSet, Nugget, RegionId, byte_range};
use crate::{Error, ErrorKind, FLAKE_BYTES, Incident, Result};

/// A hint over more than this would only push useful pages out of the cache.
const MAX_PREFETCH_NUGGETS: usize = 1024;

/// Where the flakes of a run lie in one region, as of one view.
pub(crate) struct Located {
    pub view: Arc<View>,
    pub region: RegionId,
    /// The newest record and the block of each. Under a page that cannot be had, that is lost.
    pub placed: Vec<Placed>,
    /// The flakes under such a page.
    pub gaps: Gaps,
}

/// The read path.
pub(crate) struct Reader {
    base: Arc<Base>,
    failover: Arc<Failover>,
    notes: Arc<DamageNotes>,
    /// Reads ask for no background work on a volume that was opened read-only.
    may_convert: bool,
}

impl Reader {
    pub fn new(base: Arc<Base>, failover: Arc<Failover>, notes: Arc<DamageNotes>) -> Self {
        Self { may_convert: !base.gate.is_shut(), base, failover, notes }
    }

    pub fn read(&self, offset: ByteOffset, buffer: &mut [u8]) -> Result<()> {
        self.base.flakes_of(offset, buffer.len() as u64)?;
        self.base.requests.count_read(buffer.len());
        let outcome = read_bytes(offset, buffer, |first, part| self.read_flakes(first, part));
        // What a shrink has trimmed meanwhile must not pass for zeros.
        let still_inside = self.base.flakes_of(offset, buffer.len() as u64);
        still_inside.and(outcome).inspect_err(|_| buffer.fill(0))
    }

    pub fn prefetch(&self, offset: ByteOffset, length_bytes: u64) -> Result<()> {
        let flakes = self.base.flakes_of(offset, length_bytes)?;
        for (nugget, run) in self.base.geometry.split(flakes).take(MAX_PREFETCH_NUGGETS) {
            self.base.tree.retry_without_checkpoint(|| {
                self.locate(None, nugget, run.clone())?.gaps.into_cause().map_or(Ok(()), Err)
            })?;
        }
        Ok(())
    }

    /// See [`PlannedRead`].
    pub fn plan(&self, offset: ByteOffset, length: usize) -> Option<PlannedRead> {
        let flakes = self.base.whole_flakes_of(offset, length)?;
        PlannedRead::new(&self.base, flakes, self.may_convert, |it, nugget| it.cached_entry(nugget))
    }

    pub fn read_flakes(&self, first: Flake, mut buffer: &mut [u8]) -> Result<()> {
        let flakes = first..first + buffer.len() / FLAKE_BYTES;
        let entry_of = |region: Region<'_>, nugget| region.entry(nugget).ok();
        let planned = PlannedRead::new(&self.base, flakes, self.may_convert, entry_of);
        if planned.is_some_and(|planned| planned.perform(buffer)) {
            return Ok(());
        }
        for (nugget, run) in self.base.geometry.split(first..first + buffer.len() / FLAKE_BYTES) {
            let part;
            (part, buffer) = buffer.split_at_mut(run.len() * FLAKE_BYTES);
            require_whole(&self.base, nugget, self.read_any(nugget, run, part, true)?)?;
        }
        Ok(())
    }

    /// Reads flakes of one nugget from whichever region has them, and gives those that none has.
    /// A read `for_client` may ask for the nugget to be converted or healed.
    pub fn read_any(
        &self,
        nugget: Nugget,
        run: Range<usize>,
        buffer: &mut [u8],
        for_client: bool,
    ) -> Result<Gaps> {
        if let Ok(Located { view, region, mut placed, .. }) = self.locate(None, nugget, run.clone())
            && let Some(region) = view.region(region)
            && matches!(fetch(region, nugget, &mut placed, buffer), Ok(true))
        {
            if for_client && self.may_convert {
                self.base.work.note_read(&*self.base.host, region, nugget, run, &placed);
            }
            return Ok(Gaps::default());
        }

        let _tree = self.base.tree.lock();
        let view = self.base.view();
        let first = view.primary().id;
        let (mut missing, mut gaps, mut failure) =
            (FlakeSet::of(run.clone()), Gaps::default(), None);
        for region in [first, first.other()].into_iter().filter_map(|id| view.region(id)) {
            for flakes in missing.runs() {
                let part = &mut buffer[(flakes.start - run.start) * FLAKE_BYTES..]
                    [..flakes.len() * FLAKE_BYTES];
                match self.read_carefully(region, nugget, flakes.clone(), part) {
                    Ok(found) => {
                        missing = (missing - FlakeSet::of(flakes)) | found.all();
                        gaps.merge(found);
                    }
                    Err(error) => {
                        part.fill(0);
                        failure =
                            failure.or(self.failover.fail_over(region.root.store, error).err());
                        break;
                    }
                }
            }
            if missing.is_empty() {
                if region.id != first && for_client && self.may_convert {
                    self.base.work.ask_for(&*self.base.host, [Work::Heal(nugget)]);
                }
                return Ok(Gaps::default());
            }
        }
        failure.map_or_else(|| Ok(gaps.keep(missing)), Err)
    }

    /// Reads flakes of one nugget from one region, and gives the bad ones.
    pub fn read_run(
        &self,
        id: RegionId,
        nugget: Nugget,
        run: Range<usize>,
        buffer: &mut [u8],
    ) -> Result<Gaps> {
        if let Ok(Located { view, mut placed, .. }) = self.locate(Some(id), nugget, run.clone())
            && let Some(region) = view.region(id)
            && matches!(fetch(region, nugget, &mut placed, buffer), Ok(true))
        {
            return Ok(Gaps::default());
        }
        let _tree = self.base.tree.lock();
        let view = self.base.view();
        let Some(region) = view.region(id) else { return Ok(Gaps::default()) };
        self.read_carefully(region, nugget, run, buffer).or_else(|error| {
            self.failover.fail_over(region.root.store, error).map(|()| Gaps::default())
        })
    }

    /// The caller holds the tree lock, so the flakes that this gives really cannot be read.
    fn read_carefully(
        &self,
        region: Region<'_>,
        nugget: Nugget,
        run: Range<usize>,
        buffer: &mut [u8],
    ) -> Result<Gaps> {
        let Located { placed, mut gaps, .. } = self.locate(Some(region.id), nugget, run.clone())?;
        let (mut not_filled, mut unauthentic) = (FlakeSet::EMPTY, gaps.all() - gaps.unreadable());
        for ((index, placed), flake) in run.zip(placed).zip(buffer.chunks_mut(FLAKE_BYTES)) {
            if region.root.is_filling() && placed.record == Record::Unwritten {
                not_filled |= FlakeSet::one(index);
            } else {
                let was_lost = placed.record == Record::Lost;
                match salvage(region, nugget, placed, flake) {
                    Ok(true) => continue,
                    Ok(false) if was_lost => gaps.add_damaged(FlakeSet::one(index)),
                    Ok(false) => unauthentic |= FlakeSet::one(index),
                    Err(error) => gaps.add_failed(FlakeSet::one(index), error)?,
                }
            }
            flake.fill(0);
        }
        if !unauthentic.is_empty() {
            gaps.add_damaged(unauthentic);
        }
        if !gaps.all().is_empty() && self.notes.record(region.id, nugget) {
            for run in unauthentic.runs() {
                let bytes = byte_range(self.base.geometry.flakes_at(nugget, run));
                self.base.host.report(Incident::Unauthentic(region.place(), bytes));
            }
        }
        gaps.add_damaged(not_filled);
        Ok(gaps)
    }

    /// The records of flakes in the region that serves reads. Under a bad page they are lost.
    pub fn records(&self, nugget: Nugget, run: Range<usize>) -> Result<Vec<Record>> {
        let look = || {
            let placed = self.locate(None, nugget, run.clone())?.placed;
            Ok(placed.into_iter().map(|placed| placed.record).collect())
        };
        let records: Vec<Record> = look()?;
        if !records.contains(&Record::Lost) {
            return Ok(records);
        }
        let _tree = self.base.tree.lock();
        look()
    }

    /// Looks up the flakes in `run`, by default in the region that serves reads.
    pub fn locate(
        &self,
        region: Option<RegionId>,
        nugget: Nugget,
        run: Range<usize>,
    ) -> Result<Located> {
        let mut placed = vec![Placed::UNWRITTEN; run.len()];
        let (view, id, mut unknown) =
            self.base.current.look_up(region, (nugget, run.clone()), &mut placed);

        let mut gaps = Gaps::default();
        if !unknown.is_empty() {
            // Never call a flake unwritten because its region has gone.
            let region = view
                .region(id)
                .ok_or_else(|| Error::new(ErrorKind::Io, "the store of that copy has failed"))?;
            let mut from_tree = || {
                let entry = region.entry(nugget)?;
                unknown = unknown & entry.written;
                let needs_leaf = !unknown.is_empty() && entry.has_leaf();
                let leaf = if needs_leaf { region.leaf(nugget, &entry)? } else { None };
                let tree = (nugget, &entry, leaf.as_ref());
                place_at_home(&self.base.geometry, tree, unknown, (run.start, &mut placed));
                Ok(())
            };
            if let Err(error) = from_tree() {
                gaps.add_failed(unknown, error)?;
                unknown.iter().for_each(|index| placed[index - run.start].record = Record::Lost);
            }
        }
        Ok(Located { view, region: id, placed, gaps })
    }
}

/// Fills `buffer` from any offset, given a way to read whole flakes.
pub(crate) fn read_bytes(
    mut offset: ByteOffset,
    mut buffer: &mut [u8],
    read_flakes: impl Fn(Flake, &mut [u8]) -> Result<()>,
) -> Result<()> {
    while !buffer.is_empty() {
        let (flake, skip) = (offset.flake(), offset.within_flake());
        let part;
        if skip == 0 && buffer.len() >= FLAKE_BYTES {
            (part, buffer) = buffer.split_at_mut(buffer.len() / FLAKE_BYTES * FLAKE_BYTES);
            read_flakes(flake, part)?;
        } else {
            (part, buffer) = buffer.split_at_mut(buffer.len().min(FLAKE_BYTES - skip));
            let mut whole = [0; FLAKE_BYTES];
            read_flakes(flake, &mut whole)?;
            part.copy_from_slice(&whole[skip..skip + part.len()]);
        }
        offset = offset + part.len() as u64;
    }
    Ok(())
}

/// Reports and gives the error for a client's read, if that has gaps.
pub(crate) fn require_whole(base: &Base, nugget: Nugget, gaps: Gaps) -> Result<()> {
    let Some(flakes) = gaps.all().runs().next() else { return Ok(()) };
    let bytes = byte_range(base.geometry.flakes_at(nugget, flakes.clone()));
    let start_bytes = bytes.start;
    let error = gaps.into_cause().unwrap_or_else(|| {
        Error::damaged(format!(
            "{} bytes at offset {start_bytes} are damaged or were tampered with; overwrite them, or \
             restore them from a backup",
            flakes.len() * FLAKE_BYTES
        ))
    });
    base.host.report(Incident::ReadFailed(bytes, &error));
    Err(error)
}

/// Fills in `flakes` from the tree, in a run that starts at the index `first`.
pub(super) fn place_at_home(
    geometry: &Geometry,
    (nugget, entry, leaf): (Nugget, &Entry, Option<&Leaf<Page>>),
    flakes: FlakeSet,
    (first, placed): (usize, &mut [Placed]),
) {
    let home = geometry.slot_start(entry.home(geometry, nugget));
    for index in flakes.iter() {
        let record = match leaf {
            Some(leaf) => leaf.record(geometry, index),
            None => entry.record(index).unwrap_or(Record::Lost),
        };
        placed[index - first] = Placed { record, block: home + index };
    }
}

/// Reads and opens flakes together, and says whether all are good.
fn fetch(
    region: Region<'_>,
    nugget: Nugget,
    placed: &mut [Placed],
    buffer: &mut [u8],
) -> Result<bool> {
    let stored = |placed: &Placed| placed.record.seal().map(|_| placed.block);
    let mut reads: Vec<(Block, &mut [u8])> = Vec::new();
    let mut rest = &mut *buffer;
    for run in placed.chunk_by(|left, right| stored(left).map(|block| block + 1) == stored(right)) {
        let part;
        (part, rest) = rest.split_at_mut(run.len() * FLAKE_BYTES);
        reads.extend(stored(&run[0]).map(|block| (block, part)));
    }
    if !reads.is_empty() {
        region.read_many(reads.into_iter())?;
    }
    open(region, nugget, placed, buffer)
}

/// Opens flakes that have been read, zeros the unwritten ones, and says whether all are good.
pub(super) fn open(
    region: Region<'_>,
    nugget: Nugget,
    placed: &mut [Placed],
    buffer: &mut [u8],
) -> Result<bool> {
    let mut sealed = Vec::with_capacity(placed.len());
    for (placed, flake) in placed.iter_mut().zip(buffer.chunks_mut(FLAKE_BYTES)) {
        match &mut placed.record {
            Record::Written(seal) => sealed.push((seal, flake)),
            Record::Unwritten => flake.fill(0),
            Record::Lost => return Ok(false),
        }
    }
    region.sealer().open(nugget, sealed)
}

/// Reads and opens one flake with every care, and says whether it is authentic.
pub(crate) fn salvage(
    region: Region<'_>,
    nugget: Nugget,
    placed: Placed,
    flake: &mut [u8],
) -> Result<bool> {
    match placed.record {
        Record::Unwritten => {
            flake.fill(0);
            Ok(true)
        }
        Record::Lost => Ok(false),
        Record::Written(mut seal) => {
            region.read_patiently(placed.block, flake)?;
            region.sealer().open(nugget, vec![(&mut seal, flake)])
        }
    }
}
