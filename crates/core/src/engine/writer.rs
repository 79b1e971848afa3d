//! Writes and trims of any byte range, turned into transactions on whole, sealed flakes.

use std::ops::Range;
use std::sync::Arc;

use super::planned_write::choices;
use super::range_lock::RangeGuard;
use super::{Base, Deferral, PlannedWrite, Reader, Snapshots, Transactions, block_map};
use crate::journal::{LOG_RESERVE_BLOCKS, Piece};
use crate::units::{ByteOffset, CryptId, Flake, FlakeSet, Nugget, bytes_of};
use crate::{FLAKE_BYTES, Result};

/// The write path, from bytes to transactions.
pub(crate) struct Writer {
    base: Arc<Base>,
    reader: Arc<Reader>,
    transactions: Arc<Transactions>,
    snapshots: Arc<Snapshots>,
}

impl Writer {
    pub fn new(
        base: Arc<Base>,
        reader: Arc<Reader>,
        transactions: Arc<Transactions>,
        snapshots: Arc<Snapshots>,
    ) -> Self {
        Self { base, reader, transactions, snapshots }
    }

    pub fn write(&self, offset: ByteOffset, data: &[u8], chosen: Option<CryptId>) -> Result<()> {
        self.atomic_parts(offset, data.len())?
            .try_for_each(|part| self.write_copy(offset + part.start as u64, &data[part], chosen))
    }

    pub fn write_in_place(
        &self,
        offset: ByteOffset,
        data: &mut [u8],
        chosen: Option<CryptId>,
    ) -> Result<()> {
        self.atomic_parts(offset, data.len())?.try_for_each(|part| {
            let (offset, data) = (offset + part.start as u64, &mut data[part]);
            if offset.within_flake() != 0 || !data.len().is_multiple_of(FLAKE_BYTES) {
                return self.write_copy(offset, data, chosen);
            }
            if let Ok(planned) = PlannedWrite::new(&self.base, offset, data, chosen)? {
                return planned.perform(data);
            }
            let (flakes, _lock) = self.lock_flakes(offset, data.len() as u64)?;
            self.seal_and_apply(&self.sets_of(flakes), data, chosen, None)
        })
    }

    /// See [`PlannedWrite`].
    pub fn plan(
        &self,
        offset: ByteOffset,
        data: &mut [u8],
        chosen: Option<CryptId>,
    ) -> Result<Result<PlannedWrite, Deferral>> {
        let planned = PlannedWrite::new(&self.base, offset, data, chosen)?;
        Ok(planned.inspect(|_| self.base.requests.count_write(data.len())))
    }

    pub fn zero(&self, offset: ByteOffset, length_bytes: u64) -> Result<()> {
        let (flakes, _lock) = self.lock_flakes(offset, length_bytes)?;
        self.base.gate.check()?;
        if length_bytes == 0 {
            return Ok(());
        }
        // The last of the log is kept for trims that free something.
        let is_unwritten = || {
            let extents = block_map::extents(&self.base, offset, length_bytes, 2);
            matches!(extents.as_deref(), Ok([only]) if !only.written && only.length_bytes == length_bytes)
        };
        let log_is_short = self.base.current.lock().journal.log_lacks(LOG_RESERVE_BLOCKS);
        if log_is_short && is_unwritten() {
            return Ok(());
        }
        let end = offset + length_bytes;
        let mut trim = flakes.clone();
        let mut sets: Vec<(Nugget, FlakeSet)> = Vec::new();
        let mut edges = Vec::new();
        for flake in partly_covered(offset..end) {
            let (start, mut content) = (flake.start(), [0; FLAKE_BYTES]);
            self.reader.read_flakes(flake, &mut content)?;
            let within = |byte: ByteOffset| (byte.max(start) - start).min(bytes_of(1)) as usize;
            content[within(offset)..within(end)].fill(0);
            // An edge that ends up all zeros is trimmed with the rest.
            if content.iter().all(|&byte| byte == 0) {
                continue;
            }
            trim = if flake == flakes.start { flake + 1..trim.end } else { trim.start..flake };
            edges.extend_from_slice(&content);
            for (nugget, set) in self.sets_of(flake..flake + 1) {
                match sets.last_mut() {
                    Some((last, earlier)) if *last == nugget => *earlier |= set,
                    _ => sets.push((nugget, set)),
                }
            }
        }
        self.transactions.check_branches_over(&trim)?;
        self.seal_and_apply(&sets, &mut edges, None, Some(trim).filter(|trim| !trim.is_empty()))
    }

    pub fn allocate(&self, offset: ByteOffset, length_bytes: u64) -> Result<()> {
        let flakes = self.base.flakes_of(offset, length_bytes)?;
        let step = self.base.geometry.atomic_bytes() / FLAKE_BYTES;
        for first in (flakes.start.0..flakes.end.0).step_by(step).filter(|_| length_bytes > 0) {
            let count = (flakes.end - Flake(first)).min(step as u64);
            let (part, _lock) = self.lock_flakes(Flake(first).start(), bytes_of(count))?;
            let mut sets = self.sets_of(part);
            for (nugget, set) in &mut sets {
                *set = *set - block_map::written(&self.base, *nugget)?;
            }
            sets.retain(|(_, set)| !set.is_empty());
            let unwritten: usize = sets.iter().map(|(_, set)| set.len()).sum();
            self.seal_and_apply(&sets, &mut vec![0; unwritten * FLAKE_BYTES], None, None)?;
        }
        Ok(())
    }

    /// Checks and counts a write, and cuts it into parts that are each one transaction.
    fn atomic_parts(
        &self,
        offset: ByteOffset,
        length: usize,
    ) -> Result<impl Iterator<Item = Range<usize>> + use<>> {
        self.base.flakes_of(offset, length as u64)?;
        self.base.requests.count_write(length);
        let limit = self.base.geometry.atomic_bytes();
        // Cutting a long write at flake boundaries spares its inner parts a read.
        let skew = if length > limit { offset.within_flake() } else { 0 };
        let cuts = (0..length + skew).step_by(limit);
        Ok(cuts.map(move |cut| cut.saturating_sub(skew)..(cut + limit - skew).min(length)))
    }

    fn lock_flakes(
        &self,
        offset: ByteOffset,
        length_bytes: u64,
    ) -> Result<(Range<Flake>, RangeGuard<'_>)> {
        let lock = self.base.ranges.lock(self.base.flakes_of(offset, length_bytes)?);
        // The volume may have shrunk while this waited.
        Ok((self.base.flakes_of(offset, length_bytes)?, lock))
    }

    fn write_copy(&self, offset: ByteOffset, data: &[u8], chosen: Option<CryptId>) -> Result<()> {
        let (flakes, _lock) = self.lock_flakes(offset, data.len() as u64)?;
        self.base.gate.check()?;
        let head = offset.within_flake();
        let length = bytes_of(flakes.end - flakes.start) as usize;
        let mut buffer = Vec::with_capacity(length);
        buffer.resize(head, 0);
        buffer.extend_from_slice(data);
        buffer.resize(length, 0);
        for flake in partly_covered(offset..offset + data.len() as u64) {
            let mut old = [0; FLAKE_BYTES];
            self.reader.read_flakes(flake, &mut old)?;
            let at = bytes_of(flake - flakes.start) as usize;
            let within = |byte: usize| byte.saturating_sub(at).min(FLAKE_BYTES);
            for kept in [0..within(head), within(head + data.len())..FLAKE_BYTES] {
                buffer[at..][kept.clone()].copy_from_slice(&old[kept]);
            }
        }
        self.seal_and_apply(&self.sets_of(flakes), &mut buffer, chosen, None)
    }

    fn sets_of(&self, flakes: Range<Flake>) -> Vec<(Nugget, FlakeSet)> {
        self.base.geometry.split(flakes).map(|(nugget, run)| (nugget, FlakeSet::of(run))).collect()
    }

    /// `data` holds the plaintext of the flakes in `sets`, end to end. The caller has locked them.
    fn seal_and_apply(
        &self,
        sets: &[(Nugget, FlakeSet)],
        data: &mut [u8],
        chosen: Option<CryptId>,
        trim: Option<Range<Flake>>,
    ) -> Result<()> {
        self.base.gate.check()?;
        sets.iter().try_for_each(|&(nugget, flakes)| self.snapshots.keep(nugget, flakes))?;
        trim.iter().try_for_each(|flakes| self.snapshots.keep_written(flakes))?;
        let (view, keycounts) = self.base.current.take_keycounts(data.len() / FLAKE_BYTES);
        let mut copy = if view.regions().count() > 1 { data.to_vec() } else { Vec::new() };
        let mut pieces = Vec::with_capacity(sets.len());
        for (region, mut data) in view.regions().zip([data, &mut copy]) {
            let mut keycounts = keycounts.for_region();
            for &(nugget, flakes) in sets {
                let own;
                (own, data) = data.split_at_mut(flakes.len() * FLAKE_BYTES);
                let choices = choices(region, nugget, flakes, chosen).map(Some);
                let records = region.sealer().seal_each(nugget, choices, &mut keycounts, own)?;
                pieces.push(Piece { region: region.id, nugget, flakes, records, data: own });
            }
        }
        self.transactions.apply(pieces, trim.as_slice())
    }
}

/// The flakes, at most two, that a byte range covers only in part. The range is not empty.
fn partly_covered(bytes: Range<ByteOffset>) -> impl Iterator<Item = Flake> {
    let edge = |byte: ByteOffset| (byte.within_flake() != 0).then_some(byte.flake());
    let (first, last) = (edge(bytes.start), edge(bytes.end));
    first.into_iter().chain(last.filter(|_| last != first))
}
