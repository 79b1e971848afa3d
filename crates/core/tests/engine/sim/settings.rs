//! The oracle for everything but contents: a change of settings is all or nothing, and lasts once
//! it is answered.

use std::collections::BTreeMap;

use flexcrypt_core::{Pin, RegionRole, RegionStatus, Status, Volume};

use super::{Sim, ops};
use crate::rig::{STORES, Verdict};

#[derive(Debug, PartialEq)]
struct Settings {
    size_bytes: u64,
    /// The number and the crypt of each.
    regions: Vec<(usize, String)>,
    pins: Vec<Pin>,
    snapshots: Vec<String>,
}

impl Settings {
    fn of(volume: &Volume) -> Verdict<Self> {
        let Status { size_bytes, regions, pins, .. } = status(volume)?;
        let regions = regions.into_iter().map(|region| (region.number, region.cipher)).collect();
        let snapshots = volume.snapshot_names().map_err(|error| format!("snapshots: {error}"))?;
        Ok(Self { size_bytes, regions, pins, snapshots })
    }
}

/// The settings that a crash may leave.
#[derive(Default)]
pub struct Legal {
    /// Empty if anything goes.
    choices: Vec<Settings>,
    in_flux: bool,
}

impl Legal {
    /// Whether the cuts being judged fell inside a change, when two stores may be a step apart.
    pub fn in_flux(&self) -> bool {
        self.in_flux
    }
}

pub fn status(volume: &Volume) -> Verdict<Status> {
    volume.status().map_err(|error| format!("status: {error}"))
}

/// Which store has a region, if the volume spans two.
pub fn store_of(region: &RegionStatus) -> Option<usize> {
    STORES.iter().position(|address| region.store.as_deref() == Some(address))
}

/// With no sweep left, every region is full and has at least its pinned bytes under each crypt.
pub fn check_converged(volume: &Volume) -> Verdict<Status> {
    let (status, mut pinned) = (status(volume)?, BTreeMap::new());
    for Pin { offset_bytes, length_bytes, cipher: crypt, .. } in &status.pins {
        let extents = volume.extents(*offset_bytes, *length_bytes, usize::MAX);
        let extents = extents.map_err(|error| error.to_string())?;
        let written = extents.iter().filter(|extent| extent.written);
        *pinned.entry(crypt).or_insert(0) += written.map(|it| it.length_bytes).sum::<u64>();
    }
    let written: u64 = status.bytes_by_cipher.values().sum();
    for region in status.regions.iter().filter(|region| region.role != RegionRole::Stale) {
        let under = |crypt: &str| region.bytes_by_cipher.get(crypt).copied().unwrap_or(0);
        if region.role == RegionRole::Filling
            || region.bytes_by_cipher.values().sum::<u64>() != written
            || pinned.iter().any(|(crypt, &bytes)| under(crypt) < bytes)
        {
            return Err(format!("a sweep left {region:?}, of {written} with pins {pinned:?}"));
        }
    }
    Ok(status)
}

impl Sim<'_> {
    pub(super) fn status(&self) -> Verdict<Status> {
        self.calmly(|| status(self.volume()))
    }

    pub(super) fn learn_settings(&mut self) -> Verdict {
        self.settings.choices = vec![self.calmly(|| Settings::of(self.volume()))?];
        Ok(())
    }

    /// History goes on from another copy.
    pub(super) fn forget_settings(&mut self) {
        self.settings.choices.clear();
        self.has_seen_faults = true;
    }

    pub(super) fn admit_settings(&self, volume: &Volume) -> Verdict {
        let (found, legal) = (Settings::of(volume)?, &self.settings.choices);
        match legal.is_empty() || legal.contains(&found) {
            true => Ok(()),
            false => Err(format!("{found:?} is none of {legal:?}")),
        }
    }

    pub(super) fn in_flux(&mut self, judge: fn(&mut Self) -> Verdict) -> Verdict {
        self.settings.in_flux = true;
        let verdict = judge(self);
        self.settings.in_flux = false;
        verdict
    }

    /// Makes a call that changes settings, and says whether it succeeded. After a failure only
    /// recovery can tell whether the change was made, so the process is ended.
    pub(super) fn amend(
        &mut self,
        name: &'static str,
        call: impl FnOnce(&Self) -> flexcrypt_core::Result<()>,
    ) -> Verdict<bool> {
        if self.is_read_only() {
            return Ok(false);
        }
        let succeeded = self.attempt(name, call)?.is_some();
        if succeeded {
            let now = self.calmly(|| Settings::of(self.volume()))?;
            self.settings.choices.push(now);
        } else {
            self.settings.choices.clear();
        }
        self.count(name, self.cuts.len() as u64);
        self.in_flux(Self::judge_cuts)?;
        if !succeeded {
            return self.rng.pick(&[ops::kill, ops::cut_power])(self).map(|()| false);
        }
        self.learn_settings()?;
        self.flushed()?;
        Ok(true)
    }

    /// Either store of a pair opens the volume.
    pub(super) fn choose_way(&mut self) -> Verdict {
        if !self.scenario.second_store || self.is_read_only() {
            return Ok(());
        }
        let mut regions = self.status()?.regions;
        regions.retain(|region| region.role != RegionRole::Stale);
        // A store that is out of use would not know the secret after two changes of it.
        let must_move = self.scenario.lives && regions.len() == 1;
        if let Some(store) = store_of(&self.rng.pick(&regions))
            && (must_move || self.rng.one_in(4))
        {
            self.rig.device.change_way(|way| way.store = store);
        }
        Ok(())
    }
}
