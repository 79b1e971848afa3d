//! Holding what a power cut leaves against the model.

use std::collections::BTreeSet;

use flexcrypt_core::{CounterPolicy, Integrity, RegionRole, Volume};

use super::{Sim, settings};
use crate::rig::{self, BLOCK, BLOCK_BYTES, Contents, Rig, Verdict};

impl Sim<'_> {
    /// Recovers each imagined cut on a machine of its own. Some go on to write, as a clone would.
    pub(super) fn judge_cuts(&mut self) -> Verdict {
        for cut in std::mem::take(&mut self.cuts) {
            self.count("cuts", 1);
            self.count("cuts since a snapshot", (!self.taken.is_empty()).into());
            let mut clone = self.rig.after(cut);
            if clone.access.counter == CounterPolicy::SetAside {
                clone.access.counter = CounterPolicy::Verify;
            }
            let verdict = match self.rng.one_in(4) {
                true => self.write_to_clone(&clone),
                false => self.inspect(&clone),
            };
            verdict.map_err(|broken| format!("after an imagined power cut: {broken}"))?;
        }
        Ok(())
    }

    fn write_to_clone(&mut self, clone: &Rig) -> Verdict {
        self.count("clones", 1);
        clone.device.behave(|behaviour| behaviour.full = self.rng.one_in(4));
        let volume = clone.open().map_err(|error| format!("open: {error}"))?;
        clone.device.behave(|behaviour| behaviour.full = false);
        let found = self.admit(&volume)?;
        if volume.has_conversions() || self.rng.one_in(4) && self.scenario.switches {
            self.count("sweeps resumed after a cut", volume.has_conversions().into());
            self.outlive_a_region(&volume, &found)?;
        }
        let range = self.scenario.range(&mut self.rng, self.cursor, volume.size_bytes());
        let data = self.scenario.data.bytes(&mut self.rng, range.end - range.start);
        let written = volume.write(range.start, &data).and_then(|()| volume.close());
        written.map_err(|error| format!("write and close: {error}"))
    }

    /// Finishes the background work, after which either region must hold everything.
    fn outlive_a_region(&mut self, volume: &Volume, expected: &Contents) -> Verdict {
        rig::finish_sweep(volume).map_err(|error| format!("sweep: {error}"))?;
        let regions = settings::check_converged(volume)?.regions;
        if regions.len() == 2 && regions.iter().all(|region| region.role != RegionRole::Stale) {
            let dropped = volume.drop_region(self.rng.pick(&[0, 1]));
            dropped.map_err(|error| format!("drop: {error}"))?;
        }
        self.admit_snapshots(volume).map_err(|it| format!("swept: {it}"))?;
        let found = self.observe(volume)?;
        rig::Model::holding(expected.clone()).allows(&found).map_err(|it| format!("swept: {it}"))
    }

    /// Opens a store read-only, which must show legal contents and change nothing.
    pub(super) fn inspect(&mut self, rig: &Rig) -> Verdict {
        rig.device.take_log();
        let volume = rig.open_read_only().map_err(|error| format!("read-only open: {error}"))?;
        self.count("replayed commits", volume.recovery().replayed_commits);
        self.count("dropped commits", volume.recovery().dropped_commit.into());
        self.admit(&volume)?;
        if !self.has_seen_faults {
            self.inspect_each_store(rig, &volume)?;
        }
        volume.close().map_err(|error| format!("read-only close: {error}"))?;
        match rig.device.take_log().changes {
            0 => Ok(()),
            calls => Err(format!("a read-only volume made {calls} calls other than reads")),
        }
    }

    /// Reads the windows, and holds the volume's accounts of its space against them.
    pub(super) fn observe(&self, volume: &Volume) -> Verdict<Contents> {
        let windows = &self.scenario.windows;
        let contents = rig::observe(volume, windows)?;
        let (mut offset, mut written_bytes) = (0, 0);
        while offset < volume.size_bytes() {
            let extents = volume.extents(offset, volume.size_bytes() - offset, 7);
            let extents = extents.map_err(|error| format!("extents: {error}"))?;
            assert!((1..=7).contains(&extents.len()));
            for extent in extents {
                let range = offset..offset + extent.length_bytes;
                let mut flakes = range.clone().step_by(BLOCK_BYTES as usize);
                let plausible = match extent.written {
                    true => flakes.all(|at| windows.iter().any(|window| window.contains(&at))),
                    false => contents.nonzero(&range).next().is_none(),
                };
                if range.is_empty() || !plausible {
                    return Err(format!("wrong extent at {offset}: {extent:?}"));
                }
                written_bytes += if extent.written { extent.length_bytes } else { 0 };
                offset = range.end;
            }
        }
        let status = volume.status().map_err(|error| format!("status: {error}"))?;
        // A revert that was cut short shows the snapshot, and still counts what the volume has.
        if !self.taken.is_empty() && volume.has_conversions() {
            return Ok(contents);
        }
        let plausible = match self.scenario.format.integrity {
            Integrity::Merkle => 0..=0,
            _ => 0..=written_bytes,
        };
        if !plausible.contains(&status.tagless_bytes) {
            return Err(format!("{} of {written_bytes} bytes have no tag", status.tagless_bytes));
        }
        match status.bytes_by_cipher.values().sum::<u64>() {
            counted if counted == written_bytes => Ok(contents),
            counted => Err(format!("status counts {counted} bytes, extents {written_bytes}")),
        }
    }

    /// Whether a crash may leave this volume. Gives what it holds.
    pub(super) fn admit(&self, volume: &Volume) -> Verdict<Contents> {
        let found = self.observe(volume)?;
        self.model.allows_around(&found, &self.past_the_end(volume))?;
        self.admit_settings(volume)?;
        self.admit_snapshots(volume)?;
        Ok(found)
    }

    /// The flakes of the windows that a shrink has cut off.
    pub(super) fn past_the_end(&self, volume: &Volume) -> BTreeSet<u64> {
        let windows = self.scenario.windows.iter();
        let offsets =
            windows.flat_map(|it| (it.start.max(volume.size_bytes())..it.end).step_by(BLOCK));
        offsets.map(|offset| offset / BLOCK_BYTES).collect()
    }

    /// Every store with a complete region must be enough by itself.
    fn inspect_each_store(&mut self, rig: &Rig, volume: &Volume) -> Verdict {
        let status = volume.status().map_err(|error| format!("status: {error}"))?;
        for region in &status.regions {
            let is_complete = matches!(region.role, RegionRole::Serving | RegionRole::Mirror);
            let Some(store) = settings::store_of(region).filter(|_| is_complete) else { continue };
            let mut alone = rig.alone(store);
            if alone.access.counter == CounterPolicy::Verify && self.settings.in_flux() {
                alone.access.counter = CounterPolicy::SetAside;
            }
            let verdict = match alone.open_read_only() {
                Ok(volume) => self.admit(&volume).map(drop),
                // The store is one root behind, in which it was still filling.
                Err(_) if self.settings.in_flux() => continue,
                Err(error) => Err(error.to_string()),
            };
            verdict.map_err(|broken| format!("store {store} alone: {broken}"))?;
            self.count("stores opened alone", 1);
        }
        Ok(())
    }
}
