//! The record of damage that checks and reads have found, while a volume has two regions.
//!
//! It lets a region be dropped or refilled at once, with no scan, unless the other is known to lack
//! something. Blocks that will not read go on record too: the region is then not known to be whole.
//! Only a check of the whole volume takes a region off the record.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::open::read_headers;
use super::{Stop, Volume};
use crate::format::damage_note::{self, DamageLevel};
use crate::format::layout::DAMAGE_NOTE_BLOCK;
use crate::format::root::RegionState;
use crate::store::Store;
use crate::units::{BLOCK_BYTES, Nugget, RegionId};
use crate::view::View;
use crate::{BlockDevice, Error, ErrorKind, Result};

const MAX_TRACKED_NUGGETS: usize = 4096;

/// A moment in the order of findings.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark(u64);

#[derive(Default)]
struct Findings {
    on_record: bool,
    unhealed: FxHashMap<u32, Mark>,
    /// The latest finding that is not in `unhealed`: one too many, or one from before the open.
    untracked: Option<Mark>,
}

impl Findings {
    fn level(&self) -> DamageLevel {
        match self.untracked.is_some() || !self.unhealed.is_empty() {
            true => DamageLevel::Unhealed,
            false if self.on_record => DamageLevel::Healed,
            false => DamageLevel::None,
        }
    }
}

#[derive(Default)]
pub(super) struct DamageRecord {
    findings: Mutex<([Findings; 2], Mark)>,
    /// What the stores hold. It is locked while they are written.
    stored: Mutex<[DamageLevel; 2]>,
}

impl DamageRecord {
    pub fn load(view: &View, volume_id: &[u8; 16]) -> Self {
        let (mut levels, mut block) = (None::<[DamageLevel; 2]>, [0; BLOCK_BYTES]);
        for (_, store) in view.stores().filter(|_| is_mirrored(view)) {
            if store.read_patiently(DAMAGE_NOTE_BLOCK, &mut block).is_ok() {
                let (noted, before) = (damage_note::decode(volume_id, &block), levels);
                levels = Some([0, 1].map(|at| noted[at].max(before.unwrap_or_default()[at])));
            }
        }
        // With no note to be had, nothing is known in either region's favour.
        let unknown = if is_mirrored(view) { DamageLevel::Healed } else { DamageLevel::None };
        let levels = levels.unwrap_or([unknown; 2]);
        let findings = levels.map(|level| Findings {
            on_record: level != DamageLevel::None,
            unhealed: FxHashMap::default(),
            untracked: (level == DamageLevel::Unhealed).then_some(Mark(0)),
        });
        Self { findings: Mutex::new((findings, Mark(0))), stored: Mutex::new(levels) }
    }

    pub fn level(&self, region: RegionId) -> DamageLevel {
        self.findings.lock().0[region.index()].level()
    }

    pub fn mark(&self) -> Mark {
        self.findings.lock().1
    }

    /// The next commit stores this.
    pub fn found(&self, view: &View, region: RegionId, nugget: Nugget) {
        if !is_mirrored(view) {
            return;
        }
        let (regions, now) = &mut *self.findings.lock();
        let findings = &mut regions[region.index()];
        now.0 += 1;
        findings.on_record = true;
        if findings.unhealed.len() < MAX_TRACKED_NUGGETS {
            findings.unhealed.insert(nugget.0, *now);
        } else {
            findings.untracked = Some(*now);
        }
    }

    pub fn healed(&self, region: RegionId, nugget: Nugget) {
        self.findings.lock().0[region.index()].unhealed.remove(&nugget.0);
    }

    /// Forgets what was found up to `began`, when a check that began then has seen everything.
    pub fn checked(&self, region: RegionId, began: Mark) {
        let findings = &mut self.findings.lock().0[region.index()];
        findings.unhealed.retain(|_, found| *found > began);
        findings.untracked = findings.untracked.filter(|&found| found > began);
        findings.on_record = findings.level() == DamageLevel::Unhealed;
    }

    /// Empties the record in memory and in the stores of `view`, for a region that starts afresh.
    /// Filling it reads all of the other, and so finds any damage again.
    pub fn reset(&self, view: &View) -> Result<()> {
        let mut stored = self.stored.lock();
        view.stores()
            .try_for_each(|(_, store)| store.write(DAMAGE_NOTE_BLOCK, &[0; BLOCK_BYTES]))?;
        (self.findings.lock().0, *stored) = Default::default();
        Ok(())
    }

    fn levels(&self) -> [DamageLevel; 2] {
        self.findings.lock().0.each_ref().map(Findings::level)
    }
}

fn is_mirrored(view: &View) -> bool {
    view.root.regions.iter().all(Option::is_some)
}

/// What a volume that was opened read-only has learnt of its damage, and could not store.
pub struct DamageNote {
    volume_id: [u8; 16],
    levels: [DamageLevel; 2],
}

impl DamageNote {
    /// Writes the note to one of the volume's stores, and changes nothing else there.
    ///
    /// # Errors
    /// If the store fails, or holds something else by now.
    pub fn write_to(&self, device: std::sync::Arc<dyn BlockDevice>) -> Result<()> {
        let store = Store::new(device);
        if read_headers(&store)?.whole.iter().all(|copy| copy.claims.volume_id != self.volume_id) {
            return Err(Error::new(ErrorKind::NotAVolume, "the store holds another volume now"));
        }
        store.write(DAMAGE_NOTE_BLOCK, &damage_note::encode(&self.volume_id, self.levels))?;
        store.sync()
    }
}

impl Volume {
    /// The note that the stores should hold, if they hold another.
    pub fn unsaved_damage_note(&self) -> Option<DamageNote> {
        let levels = self.damage.levels();
        (levels != *self.damage.stored.lock())
            .then_some(DamageNote { volume_id: self.volume_id, levels })
    }

    /// Puts damage on record at once. The caller holds the checkpoint lock.
    pub(super) fn note_damage(&self, region: RegionId, nugget: Nugget) {
        let state = self.state.lock();
        let view = state.view.clone();
        let is_ahead = state.sweep.as_ref().is_some_and(|sweep| sweep.cursor <= nugget.0);
        drop(state);
        // Neither what a crash tore nor what a fill has yet to verify says anything against a region.
        let is_filling =
            view.root.region(region).is_some_and(|it| it.state == RegionState::Filling);
        if !((is_filling && is_ahead) || self.torn.lock().contains(&(region, nugget))) {
            self.damage.found(&view, region, nugget);
            self.save_damage_note();
        }
    }

    /// The caller holds the checkpoint or the log lock, so that this cannot write after a close.
    /// A failure is no error of the caller's; the next commit tries again.
    pub(super) fn save_damage_note(&self) {
        let mut stored = self.damage.stored.lock();
        let levels = self.damage.levels();
        if levels == *stored
            || matches!(self.state.lock().stop, Some(Stop::OpenedReadOnly | Stop::Closed))
        {
            return;
        }
        let (view, block) = (self.view(), damage_note::encode(&self.volume_id, levels));
        // Every store gets it, even if the first fails.
        let written = (view.stores().map(|(_, store)| store.write(DAMAGE_NOTE_BLOCK, &block)))
            .fold(Ok(()), Result::and);
        match written.and(self.sync(&view)) {
            Ok(()) => *stored = levels,
            Err(error) => tracing::warn!("cannot put the damage on record yet: {error}"),
        }
    }
}
