//! The record of damage that checks and reads have found, while a volume has two regions.
//!
//! It lets a region be dropped or refilled at once, with no scan, unless the other is known to lack
//! something. Blocks that will not read go on record too: the region is then not known to be whole.
//! Only a check of the whole volume takes a region off the record.

use rustc_hash::FxHashMap;

use crate::format::DamageLevel;
use crate::locks::Mutex;
use crate::store::View;
use crate::units::{Nugget, RegionId};

const MAX_TRACKED_NUGGETS: usize = 4096;

/// A moment in the order of findings.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(u64);

#[derive(Default)]
struct KnownDamage {
    on_record: bool,
    unhealed: FxHashMap<Nugget, Mark>,
    /// The latest finding that is not in `unhealed`: one too many, or one from before the open.
    untracked: Option<Mark>,
}

impl KnownDamage {
    fn level(&self) -> DamageLevel {
        match self.untracked.is_some() || !self.unhealed.is_empty() {
            true => DamageLevel::Unhealed,
            false if self.on_record => DamageLevel::Healed,
            false => DamageLevel::None,
        }
    }
}

pub(crate) struct DamageRecord {
    findings: Mutex<([KnownDamage; 2], Mark)>,
    /// Nuggets that a crash tore in one region of two, until an open for writing has healed them.
    torn: Mutex<Vec<(RegionId, Nugget)>>,
}

impl DamageRecord {
    pub fn new(levels: [DamageLevel; 2], torn: Vec<(RegionId, Nugget)>) -> Self {
        let findings = levels.map(|level| KnownDamage {
            on_record: level != DamageLevel::None,
            unhealed: FxHashMap::default(),
            untracked: (level == DamageLevel::Unhealed).then_some(Mark(0)),
        });
        Self { findings: Mutex::new((findings, Mark(0))), torn: Mutex::new(torn) }
    }

    pub fn level(&self, region: RegionId) -> DamageLevel {
        self.findings.lock().0[region.index()].level()
    }

    pub fn levels(&self) -> [DamageLevel; 2] {
        self.findings.lock().0.each_ref().map(KnownDamage::level)
    }

    pub fn mark(&self) -> Mark {
        self.findings.lock().1
    }

    /// The next commit stores this.
    pub fn found(&self, view: &View, region: RegionId, nugget: Nugget) {
        if !view.root.is_mirrored() {
            return;
        }
        let (regions, now) = &mut *self.findings.lock();
        let findings = &mut regions[region.index()];
        now.0 += 1;
        findings.on_record = true;
        if findings.unhealed.len() < MAX_TRACKED_NUGGETS {
            findings.unhealed.insert(nugget, *now);
        } else {
            findings.untracked = Some(*now);
        }
    }

    pub fn healed(&self, region: RegionId, nugget: Nugget) {
        self.findings.lock().0[region.index()].unhealed.remove(&nugget);
    }

    /// Forgets what was found up to `began`, when a check that began then has seen everything.
    pub fn checked(&self, region: RegionId, began: Mark) {
        let findings = &mut self.findings.lock().0[region.index()];
        findings.unhealed.retain(|_, found| *found > began);
        findings.untracked = findings.untracked.filter(|&found| found > began);
        findings.on_record = findings.level() == DamageLevel::Unhealed;
    }

    pub fn clear(&self) {
        self.findings.lock().0 = Default::default();
    }

    /// What a crash tore is no damage: opening for writing heals it.
    pub fn is_torn(&self, region: RegionId, nugget: Nugget) -> bool {
        self.torn.lock().contains(&(region, nugget))
    }

    pub fn forget_torn(&self) {
        self.torn.lock().clear();
    }
}
