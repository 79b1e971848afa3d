//! The content of a volume or of one of its snapshots, for those who only read it.

use std::ops::Range;

use zeroize::Zeroizing;

use super::snapshot::OpenSnapshot;
use crate::engine::{Engine, Gaps, block_map, flakes_within, reader};
use crate::format::Record;
use crate::format::snapshots::SnapshotId;
use crate::units::{ByteOffset, Flake, FlakeSet, Nugget, byte_range};
use crate::{Extent, FLAKE_BYTES, Result};

/// What a [scan](Image::scan) finds in a range of bytes.
pub enum Content<'a> {
    /// These bytes, verified: at most a nugget.
    Data(&'a [u8]),
    /// Nothing was written there.
    Unwritten,
    /// No region can read it.
    Damaged,
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(Range<u64>, Content<'_>) -> Result<()>;

/// A volume as it is from moment to moment, or a snapshot.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    engine: &'a Engine,
    snapshot: Option<&'a OpenSnapshot>,
}

impl<'a> Image<'a> {
    pub(crate) fn new(engine: &'a Engine, snapshot: Option<&'a OpenSnapshot>) -> Self {
        Self { engine, snapshot }
    }

    /// Its size.
    pub fn size_bytes(self) -> u64 {
        // An erased volume has no size, and nor have its snapshots.
        match self.engine.current.size_bytes() {
            0 => 0,
            size_bytes => self.snapshot.map_or(size_bytes, OpenSnapshot::size_bytes),
        }
    }

    /// The snapshot that has the content. During a revert, that holds for the volume too.
    pub(crate) fn source(self) -> Option<SnapshotId> {
        let reverting = || self.engine.view().root.snapshots?.reverting;
        self.snapshot
            .map(OpenSnapshot::id)
            .or_else(|| self.engine.kept.is_needed().then(reverting)?)
    }

    /// As [`Volume::read`](crate::Volume::read).
    ///
    /// # Errors
    /// The same.
    pub fn read(self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        let (offset, geometry) = (ByteOffset(offset_bytes), &self.engine.geometry);
        if self.source().is_none() {
            return self.engine.reader.read(offset, buffer);
        }
        flakes_within(self.size_bytes(), offset, buffer.len() as u64)?;
        let outcome = reader::read_bytes(offset, buffer, |first, mut rest| {
            geometry.split(first..first + rest.len() / FLAKE_BYTES).try_for_each(|(nugget, run)| {
                let part =
                    rest.split_off_mut(..run.len() * FLAKE_BYTES).expect("a part of the range");
                reader::require_whole(self.engine, nugget, self.read_any(nugget, run, part)?)
            })
        });
        outcome.inspect_err(|_| buffer.fill(0))
    }

    /// As [`Volume::extents`](crate::Volume::extents).
    ///
    /// # Errors
    /// The same.
    pub fn extents(
        self,
        offset_bytes: u64,
        length_bytes: u64,
        max_extents: usize,
    ) -> Result<Vec<Extent>> {
        let offset = ByteOffset(offset_bytes);
        let range = (flakes_within(self.size_bytes(), offset, length_bytes)?, offset, length_bytes);
        block_map::extents_by(
            self.engine,
            range,
            max_extents,
            |it| self.next_used(it),
            |it| self.written(it),
        )
    }

    /// Gives `visit` the whole flakes that a range touches, in order: past unwritten space, around
    /// damage, and converting nothing. With `salvage`, what will not read counts as damaged.
    ///
    /// # Errors
    /// If the range reaches past the end, the store fails, or `visit` does.
    pub fn scan(self, bytes: Range<u64>, salvage: bool, visit: Visit<'_>) -> Result<()> {
        let (geometry, length_bytes) =
            (&self.engine.geometry, bytes.end.saturating_sub(bytes.start));
        let mut flakes = flakes_within(self.size_bytes(), ByteOffset(bytes.start), length_bytes)?;
        let mut visit = |flakes: Range<Flake>, content: Content<'_>| match flakes.is_empty() {
            true => Ok(()),
            false => visit(byte_range(flakes), content),
        };
        let mut buffer = Zeroizing::new(vec![0; geometry.nugget_bytes() as usize]);
        while let Some(nugget) = self.next_used(&geometry.nuggets_of(&flakes))? {
            let run = geometry.clip(nugget, &flakes);
            let flake = |index: usize| geometry.flake_at(nugget, index);
            visit(flakes.start..flake(run.start), Content::Unwritten)?;
            let part = &mut buffer[run.start * FLAKE_BYTES..run.end * FLAKE_BYTES];
            let bad = self.read_any(nugget, run.clone(), part)?.into_lost(salvage)?;
            let mut next = run.start;
            for gap in bad.runs().chain(std::iter::once(run.end..run.end)) {
                let good = &buffer[next * FLAKE_BYTES..gap.start * FLAKE_BYTES];
                visit(flake(next)..flake(gap.start), Content::Data(good))?;
                visit(flake(gap.start)..flake(gap.end), Content::Damaged)?;
                next = gap.end;
            }
            flakes.start = flake(run.end);
        }
        visit(flakes, Content::Unwritten)
    }

    /// The first of `nuggets` that may have written flakes.
    pub(crate) fn next_used(self, nuggets: &Range<Nugget>) -> Result<Option<Nugget>> {
        // In this order, since a flake is kept first and trimmed afterwards.
        let (source, own) = (self.source(), block_map::next_used(self.engine, None, nuggets)?);
        let Some(id) = source else { return Ok(own) };
        Ok(self
            .engine
            .snapshots
            .next_changed(id, nuggets.start..own.unwrap_or(nuggets.end))?
            .or(own))
    }

    fn written(self, nugget: Nugget) -> Result<FlakeSet> {
        match self.source() {
            Some(id) => Ok(self.engine.snapshots.written_and_changed(id, nugget)?[0]),
            None => block_map::written(self.engine, nugget),
        }
    }

    pub(crate) fn read_any(
        self,
        nugget: Nugget,
        run: Range<usize>,
        buffer: &mut [u8],
    ) -> Result<Gaps> {
        match self.source() {
            Some(id) => self.engine.snapshots.read(id, (nugget, run), buffer),
            None => self.engine.reader.read_any(nugget, run, buffer, false),
        }
    }

    /// Those of all the flakes of a nugget that lie in the image.
    pub(crate) fn records(self, nugget: Nugget) -> Result<Vec<Record>> {
        match (self.source(), self.engine.geometry.clip_to_size(nugget, self.size_bytes())) {
            // The volume has just shrunk.
            (_, run) if run.is_empty() => Ok(Vec::new()),
            (Some(id), run) => self.engine.snapshots.records(id, nugget, run),
            (None, run) => self.engine.reader.records(nugget, run),
        }
    }
}
