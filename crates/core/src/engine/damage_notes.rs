//! Keeping the record of damage in the stores.

use std::sync::Arc;

use super::{Base, Failover};
use crate::format::{DAMAGE_NOTE_BLOCK, DamageLevel, damage_note};
use crate::locks::{Mutex, Rank};
use crate::store::{Store, View, read_headers};
use crate::units::{BLOCK_BYTES, Nugget, RegionId};
use crate::{BlockDevice, Error, ErrorKind, Result};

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
    pub fn write_to(&self, device: Arc<dyn BlockDevice>) -> Result<()> {
        let store = Store::new(device);
        if read_headers(&store)?.whole.iter().all(|copy| copy.claims.volume_id != self.volume_id) {
            return Err(Error::new(ErrorKind::NotAVolume, "the store holds another volume now"));
        }
        store.write(DAMAGE_NOTE_BLOCK, &damage_note::encode(&self.volume_id, self.levels))?;
        store.sync()
    }
}

/// What the notes in the stores of `view` say.
pub(super) fn read_levels(view: &View, volume_id: &[u8; 16]) -> [DamageLevel; 2] {
    let (mut levels, mut block) = (None::<[DamageLevel; 2]>, [0; BLOCK_BYTES]);
    for (_, store) in view.stores().filter(|_| view.root.is_mirrored()) {
        if store.read_patiently(DAMAGE_NOTE_BLOCK, &mut block).is_ok() {
            let (noted, before) = (damage_note::decode(volume_id, &block), levels);
            levels = Some([0, 1].map(|at| noted[at].max(before.unwrap_or_default()[at])));
        }
    }
    // With no note to be had, nothing is known in either region's favour.
    let unknown = if view.root.is_mirrored() { DamageLevel::Healed } else { DamageLevel::None };
    levels.unwrap_or([unknown; 2])
}

/// The writer of the notes.
pub(crate) struct DamageNotes {
    base: Arc<Base>,
    failover: Arc<Failover>,
    /// What the stores hold. It is locked while they are written.
    stored: Mutex<[DamageLevel; 2]>,
}

impl DamageNotes {
    pub fn new(base: Arc<Base>, failover: Arc<Failover>) -> Self {
        Self { stored: base.locks.mutex(Rank::DamageNote, base.damage.levels()), base, failover }
    }

    /// The note that the stores should hold, if they hold another.
    pub fn unsaved(&self) -> Option<DamageNote> {
        let levels = self.base.damage.levels();
        (levels != *self.stored.lock())
            .then_some(DamageNote { volume_id: self.base.volume_id, levels })
    }

    /// Puts damage on record at once, and says whether it counts as such. The caller holds the tree lock.
    pub fn record(&self, region: RegionId, nugget: Nugget) -> bool {
        let (sweep, view) = self.base.current.sweep();
        let is_ahead = sweep.is_some_and(|sweep| sweep.cursor <= nugget);
        // Neither what a crash tore nor what a fill has yet to verify says anything against a region.
        let is_filling = view.root.region(region).is_some_and(|it| it.is_filling());
        let counts = !((is_filling && is_ahead) || self.base.damage.is_torn(region, nugget));
        if counts {
            self.base.damage.found(&view, region, nugget);
            self.save();
        }
        counts
    }

    /// The caller holds the tree lock or the log lock, so that this cannot write after a close.
    /// A failure is no error of the caller's; the next commit tries again.
    pub fn save(&self) {
        let mut stored = self.stored.lock();
        let levels = self.base.damage.levels();
        if levels == *stored || self.base.gate.is_closed() {
            return;
        }
        let (view, block) = (self.base.view(), damage_note::encode(&self.base.volume_id, levels));
        // Every store gets it, even if the first fails.
        let written = (view.stores().map(|(_, store)| store.write(DAMAGE_NOTE_BLOCK, &block)))
            .fold(Ok(()), Result::and);
        match written.and(self.failover.sync(&view)) {
            Ok(()) => *stored = levels,
            Err(error) => tracing::warn!("cannot save the note of the damage yet: {error}"),
        }
    }

    /// Empties the record in memory and in the stores of `view`, for a region that starts afresh.
    /// Filling it reads all of the other, and so finds any damage again.
    pub fn reset(&self, view: &View) -> Result<()> {
        let mut stored = self.stored.lock();
        view.stores()
            .try_for_each(|(_, store)| store.write(DAMAGE_NOTE_BLOCK, &[0; BLOCK_BYTES]))?;
        self.base.damage.clear();
        *stored = Default::default();
        Ok(())
    }
}
