//! Writes and trims of any byte range, turned into transactions on whole, sealed flakes.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Volume;
use super::transaction::Piece;
use crate::Result;
use crate::format::page::PageId;
use crate::range_lock::RangeGuard;
use crate::sealing::Choice;
use crate::units::{CryptId, FLAKE_BYTES, FlakeSet, Nugget, RegionId, bytes_of};

impl Volume {
    /// Writes `data`, which is durable after the next [`flush`](Self::flush).
    ///
    /// Up to 1 MiB is all or nothing, whether the write fails or the power does. More is cut into
    /// such pieces, which are written in order.
    ///
    /// # Errors
    /// If the range reaches past the end, the volume is read-only, the store fails, or the write
    /// covers only part of a damaged flake.
    pub fn write(&self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        self.atomic_parts(offset_bytes, data.len())?.try_for_each(|part| {
            self.write_copy(offset_bytes + part.start as u64, &data[part], None)
        })
    }

    /// Like [`write`](Self::write), but seals in place, which saves a copy and leaves garbage in
    /// `data`.
    ///
    /// # Errors
    /// As `write`.
    pub fn write_scratch(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()> {
        self.write_in_place(offset_bytes, data, None)
    }

    /// Like [`write_scratch`](Self::write_scratch), but under `crypt`, which the flakes then keep
    /// until they are next written or trimmed. A pin outranks it.
    ///
    /// # Errors
    /// As `write`, and if the crypt is unknown or does not fit the volume.
    pub fn write_scratch_as(&self, offset_bytes: u64, data: &mut [u8], crypt: &str) -> Result<()> {
        self.write_in_place(offset_bytes, data, Some(self.crypt_id(crypt)?))
    }

    fn write_in_place(
        &self,
        offset_bytes: u64,
        data: &mut [u8],
        chosen: Option<CryptId>,
    ) -> Result<()> {
        self.atomic_parts(offset_bytes, data.len())?.try_for_each(|part| {
            let (offset_bytes, data) = (offset_bytes + part.start as u64, &mut data[part]);
            if !offset_bytes.is_multiple_of(bytes_of(1)) || !data.len().is_multiple_of(FLAKE_BYTES)
            {
                return self.write_copy(offset_bytes, data, chosen);
            }
            let (flakes, _lock) = self.lock_flakes(offset_bytes, data.len() as u64)?;
            self.seal_and_apply(&self.sets_of(flakes), data, chosen, None)
        })
    }

    /// Makes a range read as zeros, all or nothing at any length. The whole flakes in it go back to
    /// the store at the next checkpoint.
    ///
    /// # Errors
    /// As [`write`](Self::write).
    pub fn zero(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        let (flakes, _lock) = self.lock_flakes(offset_bytes, length_bytes)?;
        self.state.lock().check_writable()?;
        if length_bytes == 0 {
            return Ok(());
        }
        // The last of the log is kept for trims that free something.
        let is_unwritten = || {
            let extents = self.extents(offset_bytes, length_bytes, 2);
            matches!(extents.as_deref(), Ok([only]) if !only.written && only.length_bytes == length_bytes)
        };
        if self.log_is_short() && is_unwritten() {
            return Ok(());
        }
        let end_bytes = offset_bytes + length_bytes;
        let mut trim = flakes.clone();
        let mut sets: Vec<(Nugget, FlakeSet)> = Vec::new();
        let mut edges = Vec::new();
        for flake in partly_covered(offset_bytes..end_bytes) {
            let mut content = [0; FLAKE_BYTES];
            self.read_flakes(flake, &mut content)?;
            let within = |byte: u64| byte.saturating_sub(bytes_of(flake)).min(bytes_of(1)) as usize;
            content[within(offset_bytes)..within(end_bytes)].fill(0);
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
        self.check_branches_over(&trim)?;
        self.seal_and_apply(&sets, &mut edges, None, Some(trim).filter(|trim| !trim.is_empty()))
    }

    /// Stores zeros in the unwritten flakes that a range touches. The content stays the same, but
    /// the range then has its space, so that writing there needs none from the host.
    ///
    /// # Errors
    /// As [`write`](Self::write).
    pub fn allocate(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        let flakes = self.flakes_of(offset_bytes, length_bytes)?;
        let step = self.geometry.atomic_bytes() / FLAKE_BYTES;
        for first in flakes.clone().step_by(step).filter(|_| length_bytes > 0) {
            let count = (flakes.end - first).min(step as u64);
            let (part, _lock) = self.lock_flakes(bytes_of(first), bytes_of(count))?;
            let mut sets = self.sets_of(part);
            for (nugget, set) in &mut sets {
                *set = *set - self.steadily(|| self.written(*nugget))?;
            }
            sets.retain(|(_, set)| !set.is_empty());
            let unwritten: usize = sets.iter().map(|(_, set)| set.len()).sum();
            self.seal_and_apply(&sets, &mut vec![0; unwritten * FLAKE_BYTES], None, None)?;
        }
        Ok(())
    }

    /// No checkpoint can fold a trim into a branch that has no good copy. Taking one would stop
    /// every later checkpoint, and with them all writes to the rest of the volume.
    pub(super) fn check_branches_over(&self, flakes: &Range<u64>) -> Result<()> {
        for id in RegionId::ALL {
            self.look_for_write(id, |region| {
                let mut nuggets = self.geometry.nuggets_of(flakes);
                while let Some(nugget) = region.next_written(&nuggets)? {
                    region.entry(nugget)?;
                    nuggets.start = PageId::above(nugget, 1).nuggets().end;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Checks and counts a write, and cuts it into parts that are each one transaction.
    fn atomic_parts(
        &self,
        offset_bytes: u64,
        length: usize,
    ) -> Result<impl Iterator<Item = Range<usize>> + use<>> {
        self.flakes_of(offset_bytes, length as u64)?;
        self.traffic.writes.fetch_add(1, Relaxed);
        self.traffic.written_bytes.fetch_add(length as u64, Relaxed);
        let limit = self.geometry.atomic_bytes();
        // Cutting a long write at flake boundaries spares its inner parts a read.
        let skew = if length > limit { (offset_bytes % bytes_of(1)) as usize } else { 0 };
        let cuts = (0..length + skew).step_by(limit);
        Ok(cuts.map(move |cut| cut.saturating_sub(skew)..(cut + limit - skew).min(length)))
    }

    fn lock_flakes(
        &self,
        offset_bytes: u64,
        length_bytes: u64,
    ) -> Result<(Range<u64>, RangeGuard<'_>)> {
        let lock = self.ranges.lock(self.flakes_of(offset_bytes, length_bytes)?);
        // The volume may have shrunk while this waited.
        Ok((self.flakes_of(offset_bytes, length_bytes)?, lock))
    }

    fn write_copy(&self, offset_bytes: u64, data: &[u8], chosen: Option<CryptId>) -> Result<()> {
        let (flakes, _lock) = self.lock_flakes(offset_bytes, data.len() as u64)?;
        self.state.lock().check_writable()?;
        let head = (offset_bytes - bytes_of(flakes.start)) as usize;
        let length = bytes_of(flakes.end - flakes.start) as usize;
        let mut buffer = Vec::with_capacity(length);
        buffer.resize(head, 0);
        buffer.extend_from_slice(data);
        buffer.resize(length, 0);
        for flake in partly_covered(offset_bytes..offset_bytes + data.len() as u64) {
            let mut old = [0; FLAKE_BYTES];
            self.read_flakes(flake, &mut old)?;
            let at = bytes_of(flake - flakes.start) as usize;
            let within = |byte: usize| byte.saturating_sub(at).min(FLAKE_BYTES);
            for kept in [0..within(head), within(head + data.len())..FLAKE_BYTES] {
                buffer[at..][kept.clone()].copy_from_slice(&old[kept]);
            }
        }
        self.seal_and_apply(&self.sets_of(flakes), &mut buffer, chosen, None)
    }

    fn sets_of(&self, flakes: Range<u64>) -> Vec<(Nugget, FlakeSet)> {
        self.geometry.split(flakes).map(|(nugget, run)| (nugget, FlakeSet::of(run))).collect()
    }

    /// `data` holds the plaintext of the flakes in `sets`, end to end. The caller has locked them.
    fn seal_and_apply(
        &self,
        sets: &[(Nugget, FlakeSet)],
        data: &mut [u8],
        chosen: Option<CryptId>,
        trim: Option<Range<u64>>,
    ) -> Result<()> {
        let (view, keycounts) = {
            let mut state = self.state.lock();
            state.check_writable()?;
            (state.view.clone(), state.keycounts.split_off(data.len() / FLAKE_BYTES))
        };
        let mut copy = if view.regions().count() > 1 { data.to_vec() } else { Vec::new() };
        let mut pieces = Vec::with_capacity(sets.len());
        for (region, mut data) in view.regions().zip([data, &mut copy]) {
            let mut keycounts = keycounts.for_region();
            for &(nugget, flakes) in sets {
                let own;
                (own, data) = data.split_at_mut(flakes.len() * FLAKE_BYTES);
                let first = self.geometry.flakes_of(nugget).start;
                let choice = |index: usize| {
                    let crypt = region.crypt_for(first + index as u64, chosen);
                    Some(Choice { crypt, chosen: chosen == Some(crypt) })
                };
                let mut records = Vec::with_capacity(flakes.len());
                region.seal_each(
                    nugget,
                    flakes.iter().map(choice),
                    &mut keycounts,
                    own,
                    &mut records,
                )?;
                pieces.push(Piece { region: region.id, nugget, flakes, records, data: own });
            }
        }
        self.transact(pieces, trim)
    }
}

/// The flakes, at most two, that a byte range covers only in part. The range is not empty.
fn partly_covered(bytes: Range<u64>) -> impl Iterator<Item = u64> {
    let edge = |byte: u64| (!byte.is_multiple_of(bytes_of(1))).then_some(byte / bytes_of(1));
    let (first, last) = (edge(bytes.start), edge(bytes.end));
    first.into_iter().chain(last.filter(|_| last != first))
}
