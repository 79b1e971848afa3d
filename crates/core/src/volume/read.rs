//! Reads. They take no lock across I/O: a block that a checkpoint reuses under a reader fails
//! authentication, and the reader then looks again with checkpoints held off.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Volume;
use super::chores::Chore;
use super::gaps::Gaps;
use crate::format::record::Record;
use crate::format::root::RegionState;
use crate::overlay::Placed;
use crate::region::Region;
use crate::units::{Block, FLAKE_BYTES, FlakeSet, Nugget, RegionId, bytes_of};
use crate::view::View;
use crate::{Error, ErrorKind, Result};

/// A hint over more than this would only push useful pages out of the cache.
const MAX_PREFETCH_NUGGETS: usize = 1024;

/// Where the flakes of a run lie in one region, as of one view.
pub(super) struct Located {
    pub view: Arc<View>,
    pub region: RegionId,
    /// The newest record and the block of each. Under a page that cannot be had, that is lost.
    pub placed: Vec<Placed>,
    /// The flakes under such a page.
    pub gaps: Gaps,
}

impl Volume {
    /// Fills `buffer` with what was last written there; unwritten space reads as zeros.
    ///
    /// # Errors
    /// If the range reaches past the end, the store fails, or a flake in the range is damaged.
    /// `buffer` then holds no unverified byte.
    pub fn read(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        self.flakes_of(offset_bytes, buffer.len() as u64)?;
        self.traffic.reads.fetch_add(1, Relaxed);
        self.traffic.read_bytes.fetch_add(buffer.len() as u64, Relaxed);
        let outcome = self.read_bytes(offset_bytes, buffer);
        // What a shrink has trimmed meanwhile must not pass for zeros.
        self.flakes_of(offset_bytes, buffer.len() as u64)
            .and(outcome)
            .inspect_err(|_| buffer.fill(0))
    }

    /// Loads the tree pages for the start of a range, so that reads of it need only their data.
    ///
    /// # Errors
    /// If the range reaches past the end or the store fails.
    pub fn prefetch(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        let flakes = self.flakes_of(offset_bytes, length_bytes)?;
        for (nugget, run) in self.geometry.split(flakes).take(MAX_PREFETCH_NUGGETS) {
            self.steadily(|| {
                self.locate(None, nugget, run.clone())?.gaps.into_cause().map_or(Ok(()), Err)
            })?;
        }
        Ok(())
    }

    fn read_bytes(&self, mut offset_bytes: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let (flake, skip) = (offset_bytes / bytes_of(1), (offset_bytes % bytes_of(1)) as usize);
            let part;
            if skip == 0 && buffer.len() >= FLAKE_BYTES {
                (part, buffer) = buffer.split_at_mut(buffer.len() / FLAKE_BYTES * FLAKE_BYTES);
                self.read_flakes(flake, part)?;
            } else {
                (part, buffer) = buffer.split_at_mut(buffer.len().min(FLAKE_BYTES - skip));
                let mut whole = [0; FLAKE_BYTES];
                self.read_flakes(flake, &mut whole)?;
                part.copy_from_slice(&whole[skip..skip + part.len()]);
            }
            offset_bytes += part.len() as u64;
        }
        Ok(())
    }

    pub(super) fn read_flakes(&self, first: u64, mut buffer: &mut [u8]) -> Result<()> {
        for (nugget, run) in self.geometry.split(first..first + (buffer.len() / FLAKE_BYTES) as u64)
        {
            let part;
            (part, buffer) = buffer.split_at_mut(run.len() * FLAKE_BYTES);
            let gaps = self.read_any(nugget, run, part, true)?;
            if let Some(flakes) = gaps.all().runs().next() {
                let start_bytes =
                    bytes_of(self.geometry.flakes_of(nugget).start + flakes.start as u64);
                let error = gaps.into_cause().unwrap_or_else(|| {
                    Error::damaged(format!(
                        "{} bytes at offset {start_bytes} are damaged or were tampered with; \
                         overwrite them, or restore them from a backup",
                        flakes.len() * FLAKE_BYTES
                    ))
                });
                tracing::warn!("{error}");
                return Err(error);
            }
        }
        Ok(())
    }

    /// Reads flakes of one nugget from whichever region has them, and gives those that none has.
    /// A read `for_client` may ask for the nugget to be converted or healed.
    pub(super) fn read_any(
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
                self.note_read(region, nugget, run, &placed);
            }
            return Ok(Gaps::default());
        }

        let _steady = self.checkpoint.lock();
        let view = self.view();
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
                        failure = failure.or(self.excuse(region.root.store, error).err());
                        break;
                    }
                }
            }
            if missing.is_empty() {
                if region.id != first && for_client && self.may_convert {
                    self.ask_for([Chore::Heal(nugget.0)]);
                }
                return Ok(Gaps::default());
            }
        }
        failure.map_or_else(|| Ok(gaps.keep(missing)), Err)
    }

    /// Reads flakes of one nugget from one region, and gives the bad ones.
    pub(super) fn read_run(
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
        let _steady = self.checkpoint.lock();
        let view = self.view();
        let Some(region) = view.region(id) else { return Ok(Gaps::default()) };
        self.read_carefully(region, nugget, run, buffer)
            .or_else(|error| self.excuse(region.root.store, error).map(|()| Gaps::default()))
    }

    /// The caller holds the checkpoint lock, so the flakes that this gives really cannot be read.
    fn read_carefully(
        &self,
        region: Region<'_>,
        nugget: Nugget,
        run: Range<usize>,
        buffer: &mut [u8],
    ) -> Result<Gaps> {
        let Located { placed, mut gaps, .. } = self.locate(Some(region.id), nugget, run.clone())?;
        let mut not_filled = FlakeSet::EMPTY;
        for ((index, placed), flake) in run.zip(placed).zip(buffer.chunks_mut(FLAKE_BYTES)) {
            if region.root.state == RegionState::Filling && placed.record == Record::Unwritten {
                not_filled |= FlakeSet::one(index);
            } else {
                match salvage(region, nugget, placed, flake) {
                    Ok(true) => continue,
                    Ok(false) => gaps.add_damaged(FlakeSet::one(index)),
                    Err(error) => gaps.add_failed(FlakeSet::one(index), error)?,
                }
            }
            flake.fill(0);
        }
        if !gaps.all().is_empty() {
            self.note_damage(region.id, nugget);
        }
        gaps.add_damaged(not_filled);
        Ok(gaps)
    }

    /// Looks up the flakes in `run`, by default in the region that serves reads.
    pub(super) fn locate(
        &self,
        region: Option<RegionId>,
        nugget: Nugget,
        run: Range<usize>,
    ) -> Result<Located> {
        let mut placed = vec![Placed::UNWRITTEN; run.len()];
        let mut unknown = FlakeSet::of(run.clone());

        let state = self.state.lock();
        let view = Arc::clone(&state.view);
        let id = region.unwrap_or_else(|| view.primary().id);
        for generation in state.generations() {
            if let Some(delta) = generation.delta(id, nugget) {
                for index in (unknown & delta.present()).iter() {
                    placed[index - run.start] = delta.get(index).clone();
                }
                unknown = unknown - delta.present();
            }
            unknown = unknown - generation.trimmed(&self.geometry, nugget);
        }
        drop(state);

        let mut gaps = Gaps::default();
        if !unknown.is_empty() {
            // Never call a flake unwritten because its region has gone.
            let region = view
                .region(id)
                .ok_or_else(|| Error::new(ErrorKind::Io, "the region's store has failed"))?;
            let mut from_tree = || {
                let entry = region.entry(nugget)?;
                unknown = unknown & entry.written;
                let needs_leaf = !unknown.is_empty() && entry.has_leaf();
                let leaf = if needs_leaf { region.leaf(nugget, &entry)? } else { None };
                let home = self.geometry.slot_start(entry.home(&self.geometry, nugget));
                for index in unknown.iter() {
                    let record = match &leaf {
                        Some(leaf) => leaf.record(&self.geometry, index),
                        None => entry.record(index).unwrap_or(Record::Lost),
                    };
                    placed[index - run.start] = Placed { record, block: home + index };
                }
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
        match stored(&run[0]) {
            Some(block) => reads.push((block, part)),
            None => part.fill(0),
        }
    }
    if reads.is_empty() {
        return Ok(placed.iter().all(|placed| placed.record == Record::Unwritten));
    }
    region.read_many(reads)?;

    let mut sealed = Vec::with_capacity(placed.len());
    for (placed, flake) in placed.iter_mut().zip(buffer.chunks_mut(FLAKE_BYTES)) {
        match &mut placed.record {
            Record::Written(seal) => sealed.push((seal, flake)),
            Record::Unwritten => {}
            Record::Lost => return Ok(false),
        }
    }
    region.open(nugget, sealed)
}

/// Reads and opens one flake with every care, and says whether it is authentic.
pub(super) fn salvage(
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
            region.open(nugget, vec![(&mut seal, flake)])
        }
    }
}
