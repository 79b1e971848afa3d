//! Questions about a volume that its metadata answers: what is written, and under which crypt.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::freshness::Anchor;
use super::gaps::unless_unreadable;
use super::{Stop, Volume};
use crate::format::damage_note::DamageLevel;
use crate::format::root::{RegionState, Usage};
use crate::range_set::RangeSet;
use crate::region::Region;
use crate::units::{FlakeSet, Nugget, RegionId, bytes_of};
use crate::view::View;
use crate::{
    CounterStatus, Extent, IoCounts, Pin, RegionRole, RegionStatus, Result, Status, SweepStatus,
};

/// Keeps one call to `extents` short, however much is written.
const MAX_NUGGETS_MAPPED: usize = 8192;

impl Volume {
    /// The volume's settings, usage and traffic.
    ///
    /// # Errors
    /// If the store fails.
    pub fn status(&self) -> Result<Status> {
        let metadata_cipher = self.header.lock().header.metadata_crypt.clone();
        let _steady = self.checkpoint.lock();
        let view = self.view();
        let primary = view.primary();
        let (regions, usage) = self.region_statuses(&view)?;
        let serving = regions.iter().find(|region| region.number == primary.id.index());
        let traffic = &self.traffic;
        let mut io = IoCounts {
            reads: traffic.reads.load(Relaxed),
            read_bytes: traffic.read_bytes.load(Relaxed),
            writes: traffic.writes.load(Relaxed),
            written_bytes: traffic.written_bytes.load(Relaxed),
            flushes: traffic.flushes.load(Relaxed),
            checkpoints: traffic.checkpoints.load(Relaxed),
            ..IoCounts::default()
        };
        view.stores.iter().flatten().for_each(|store| store.add_counts(&mut io));
        let log = self.log.lock();
        let version = log.head.version;
        let counter = view.root.counter.as_ref().map(|link| CounterStatus {
            address: link.address.clone(),
            interval_seconds: link.interval_seconds,
            version: log.anchor.as_ref().and_then(Anchor::version),
        });
        drop(log);
        let queued_nuggets = self.chores.lock().len() as u64;
        Ok(Status {
            volume_id: self.volume_id,
            size_bytes: view.root.size_bytes,
            store_bytes: bytes_of(
                view.regions()
                    .filter(|region| region.root.store == primary.root.store)
                    .map(|region| region.root.end_block())
                    .max()
                    .unwrap_or(0),
            ),
            nugget_bytes: self.geometry.nugget_bytes(),
            extra_room_bytes: self.geometry.extra_room_bytes() as u32,
            cipher: view.crypt_name(primary.root.crypt).to_owned(),
            metadata_cipher,
            bytes_by_cipher: serving
                .map(|region| region.bytes_by_cipher.clone())
                .unwrap_or_default(),
            integrity: self.geometry.integrity(),
            tagless_bytes: bytes_of(usage.tagless),
            leaf_bytes: bytes_of(usage.leaves),
            on_read: view.root.read_rule.on_read,
            ahead: view.root.read_rule.ahead,
            regions,
            pins: (view.root.pins.all().iter())
                .map(|pin| Pin {
                    offset_bytes: bytes_of(pin.flakes.start),
                    length_bytes: bytes_of(pin.flakes.end - pin.flakes.start),
                    cipher: view.crypt_name(pin.crypt).to_owned(),
                })
                .collect(),
            sweep: self.sweep_status(),
            queued_nuggets,
            version,
            counter,
            read_only_reason: self.state.lock().stop.as_ref().map(Stop::reason),
            io,
        })
    }

    /// The sweep, if one is under way. Unlike [`status`](Self::status) this never waits.
    pub fn sweep_status(&self) -> Option<SweepStatus> {
        let state = self.state.lock();
        let sweep = state.sweep.as_ref()?;
        let byte_of = |nugget| {
            bytes_of(self.geometry.flakes_of(Nugget(nugget)).start).min(state.view.root.size_bytes)
        };
        Some(SweepStatus {
            done_bytes: byte_of(sweep.cursor) - byte_of(sweep.nuggets.start),
            total_bytes: byte_of(sweep.nuggets.end) - byte_of(sweep.nuggets.start),
            converging: sweep.converge,
            filling: state.view.regions().any(|region| region.root.state == RegionState::Filling),
            rekeying: state.view.regions().any(|region| region.root.old_key.is_some()),
        })
    }

    /// The size of a nugget.
    pub fn nugget_bytes(&self) -> u32 {
        self.geometry.nugget_bytes()
    }

    /// The room for a crypt's extra bytes, per flake.
    pub fn extra_room_bytes(&self) -> usize {
        self.geometry.extra_room_bytes()
    }

    /// The address of a region's store, if the volume spans two.
    pub fn store_address(&self, region: usize) -> Option<String> {
        let root = &self.view().root;
        let store = root.regions.get(region)?.as_ref()?.store;
        Some(root.addresses[store.index()].clone()).filter(|address| !address.is_empty())
    }

    /// The reads and writes since the volume was opened. It is cheap, and lets a host see when
    /// clients are busy.
    pub fn requests_served(&self) -> u64 {
        self.traffic.reads.load(Relaxed) + self.traffic.writes.load(Relaxed)
    }

    /// Also gives the usage of the region that serves reads.
    fn region_statuses(&self, view: &View) -> Result<(Vec<RegionStatus>, Usage)> {
        let (mut statuses, mut serving) = (Vec::new(), Usage::default());
        for id in RegionId::ALL {
            let Some(root) = view.root.region(id) else { continue };
            let usage = match view.region(id).map(|region| self.usage(region)) {
                Some(Ok(usage)) => usage,
                Some(Err(error)) => self.excuse(root.store, error).map(|()| Usage::default())?,
                None => Usage::default(),
            };
            let role = match root.state {
                _ if view.region(id).is_none() => RegionRole::Stale,
                _ if view.primary().id == id => RegionRole::Serving,
                RegionState::Filling => RegionRole::Filling,
                _ => RegionRole::Mirror,
            };
            statuses.push(RegionStatus {
                number: id.index(),
                role,
                cipher: view.crypt_name(root.crypt).to_owned(),
                store: self.store_address(id.index()),
                has_damage_on_record: self.damage.level(id) != DamageLevel::None,
                bytes_by_cipher: (usage.iter())
                    .map(|(crypt, flakes)| (view.crypt_name(crypt).to_owned(), bytes_of(flakes)))
                    .collect(),
            });
            if role == RegionRole::Serving {
                serving = usage;
            }
        }
        Ok((statuses, serving))
    }

    /// Which parts of a range are written, from its start. The extents may end before the range
    /// does; there are at most `max_extents`, and at least one unless the range is empty.
    ///
    /// # Errors
    /// If the range reaches past the end, the store fails or the tree is damaged.
    pub fn extents(
        &self,
        offset_bytes: u64,
        length_bytes: u64,
        max_extents: usize,
    ) -> Result<Vec<Extent>> {
        let flakes = self.flakes_of(offset_bytes, length_bytes)?;
        let mut extents: Vec<Extent> = Vec::new();
        let mut mapped_bytes = offset_bytes;
        // Adds an extent up to a flake, and says whether there was room for it.
        let mut extend_to = |flake: u64, written: bool| {
            let end_bytes = bytes_of(flake).clamp(mapped_bytes, offset_bytes + length_bytes);
            let (length_bytes, full) =
                (end_bytes - mapped_bytes, extents.len() >= max_extents.max(1));
            match extents.last_mut() {
                _ if length_bytes == 0 => {}
                Some(last) if last.written == written => last.length_bytes += length_bytes,
                _ if full => return false,
                _ => extents.push(Extent { length_bytes, written }),
            }
            mapped_bytes = end_bytes;
            true
        };

        let mut nuggets = self.geometry.nuggets_of(&flakes);
        'map: for _ in 0..MAX_NUGGETS_MAPPED {
            let Some(nugget) = self.next_used(None, &nuggets)? else {
                extend_to(flakes.end, false);
                break;
            };
            let Range { start, end } = self.geometry.flakes_of(nugget);
            for run in self.steadily(|| self.written(nugget))?.runs() {
                if !(extend_to(start + run.start as u64, false)
                    && extend_to(start + run.end as u64, true))
                {
                    break 'map;
                }
            }
            if !extend_to(end, false) {
                break;
            }
            nuggets.start = nugget.0 + 1;
        }
        Ok(extents)
    }

    /// The first of `nuggets` that may have written flakes in a region, by default the primary.
    pub(super) fn next_used(
        &self,
        region: Option<RegionId>,
        nuggets: &Range<u32>,
    ) -> Result<Option<Nugget>> {
        if nuggets.is_empty() {
            return Ok(None);
        }
        let state = self.state.lock();
        let view = state.view.clone();
        let Some(region) = region.map_or_else(|| Some(view.primary()), |id| view.region(id)) else {
            return Ok(None);
        };
        let window = Nugget(nuggets.start)..Nugget(nuggets.end);
        let changed = (state.generations())
            .filter_map(|generation| {
                generation.region(region.id).deltas.range(window.clone()).next()
            })
            .map(|(&nugget, _)| nugget)
            .min();
        drop(state);
        Ok(region.next_written(&(nuggets.start..changed.unwrap_or(window.end).0))?.or(changed))
    }

    /// The flakes of a nugget that are written or lost.
    pub(super) fn written(&self, nugget: Nugget) -> Result<FlakeSet> {
        let state = self.state.lock();
        let view = state.view.clone();
        let region = view.primary();
        let through_overlay = |in_tree| {
            state.generations().rev().fold(in_tree, |before, generation| {
                generation.written(&self.geometry, region.id, nugget, before)
            })
        };
        let (surely, possibly) =
            (through_overlay(FlakeSet::EMPTY), through_overlay(self.geometry.all_flakes()));
        drop(state);
        Ok(surely | (possibly & region.entry(nugget)?.written))
    }

    /// The root's count, corrected for the overlay. The caller holds the checkpoint lock.
    fn usage(&self, region: Region<'_>) -> Result<Usage> {
        let mut usage = region.root.usage.clone();
        let mut replaced: BTreeMap<Nugget, FlakeSet> = BTreeMap::new();
        let mut trims = RangeSet::default();
        let root = &region.view.root;
        if root.span_bytes > root.size_bytes {
            trims.insert(root.size_bytes / bytes_of(1)..root.span_bytes / bytes_of(1));
        }
        let trimmed = |trims: &RangeSet, nugget| self.geometry.flakes_in(nugget, trims);
        for generation in self.state.lock().generations() {
            for (&nugget, delta) in &generation.region(region.id).deltas {
                let newer = replaced.entry(nugget).or_default();
                let hidden = *newer | trimmed(&trims, nugget);
                let seals = delta.iter().filter(|&(index, _)| !hidden.contains(index));
                seals
                    .filter_map(|(_, placed)| placed.record.seal())
                    .for_each(|seal| usage.add_kind(seal.kind(), 1));
                *newer |= delta.present();
            }
            generation.trims.within(0..u64::MAX).for_each(|flakes| trims.insert(flakes));
        }

        let (mut next, count) = (0, self.geometry.nugget_count(root.span_bytes));
        loop {
            let changed = replaced.range(Nugget(next)..).next().map(|(&nugget, _)| nugget);
            let end = changed.map_or(count, |nugget| nugget.0);
            let Some(nugget) = region.next_trimmed(&trims, next..end)?.or(changed) else {
                return Ok(usage);
            };
            next = nugget.0 + 1;
            let entry = match region.entry(nugget) {
                Err(error) if error.is_local() => continue,
                entry => entry?,
            };
            let gone = entry.written
                & (replaced.get(&nugget).copied().unwrap_or_default() | trimmed(&trims, nugget));
            let is_uniform =
                entry.tagless == 0 || usize::from(entry.tagless) == entry.written.len();
            if let Some(crypt) = entry.sole_crypt.filter(|_| is_uniform) {
                let flakes = -(gone.len() as i64);
                usage.add(crypt, flakes, if entry.tagless == 0 { 0 } else { flakes });
            } else if !gone.is_empty()
                && let Some(leaf) = unless_unreadable(region.leaf(nugget, &entry))?
            {
                for record in gone.iter().map(|index| leaf.record(&self.geometry, index)) {
                    record.seal().inspect(|seal| usage.add_kind(seal.kind(), -1));
                }
            }
        }
    }
}
