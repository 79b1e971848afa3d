//! What a checkpoint does to one nugget: which flakes go home, and which blocks are freed.

use std::ops::Range;

use super::Delta;
use crate::format::{Entry, Geometry, Leaf, Record};
use crate::units::{Block, FlakeSet, Nugget, Slot};

/// The next state of one nugget.
pub(crate) struct NuggetPlan {
    pub nugget: Nugget,
    pub home: Slot,
    pub written: FlakeSet,
    pub leaf: Leaf<Vec<u8>>,
    /// Flakes that are not home yet, and where each run of them starts now.
    pub copies: Vec<(Range<usize>, Block)>,
    /// Flakes whose blocks at home hold nothing any more.
    pub freed: FlakeSet,
}

/// The flakes whose records in the tree outlive a generation.
pub(crate) fn kept_flakes(old: &Entry, delta: &Delta, trimmed: FlakeSet) -> FlakeSet {
    old.written - trimmed - delta.present()
}

impl NuggetPlan {
    /// `leaf` has the records of the [kept flakes](kept_flakes), and no others.
    pub fn new(
        geometry: &Geometry,
        (nugget, old, leaf): (Nugget, &Entry, Leaf<Vec<u8>>),
        delta: &Delta,
        trimmed: FlakeSet,
    ) -> Self {
        let (kept, old_home) = (kept_flakes(old, delta, trimmed), old.home(geometry, nugget));
        let written = kept | delta.present();
        let (home, away, freed) = match delta.moved_to {
            Some(slot) => (slot, written, geometry.all_flakes() - written),
            None => (old_home, delta.present(), trimmed - written),
        };
        let mut plan = Self { nugget, home, written, leaf, copies: Vec::new(), freed };
        let (from, to) = (geometry.slot_start(old_home), geometry.slot_start(home));
        for index in away.iter() {
            let (is_stored, block) = if kept.contains(index) {
                (plan.leaf.record(geometry, index) != Record::Lost, from + index)
            } else {
                let placed = delta.get(index);
                plan.leaf.set(geometry, index, &placed.record);
                (placed.record != Record::Lost, placed.block)
            };
            if is_stored && block != to + index {
                plan.copy(index, block);
            }
        }
        plan
    }

    fn copy(&mut self, index: usize, from: Block) {
        match self.copies.last_mut() {
            Some((run, start)) if run.end == index && *start + run.len() == from => run.end += 1,
            _ => self.copies.push((index..index + 1, from)),
        }
    }

    pub fn copied_flakes(&self) -> usize {
        self.copies.iter().map(|(run, _)| run.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Change, Seal};
    use crate::journal::Generation;
    use crate::units::{CryptId, RegionId};

    #[test]
    fn only_flakes_that_are_away_are_copied_and_only_empty_blocks_freed() {
        let geometry = crate::Format::new(1 << 20, "x").geometry().unwrap();
        let (region, nugget) = (RegionId::ALL[0], Nugget(0));
        let (crypt, keycount, extra) = (CryptId(0), [0; 12], Box::default());
        let seal = Seal { crypt, key_generation: 0, chosen: false, keycount, tag: None, extra };
        let (record, of) = (Record::Written(seal), FlakeSet::of);
        let old = Entry { written: of(0..2), ..Entry::default() };
        let (home, journal) = (geometry.slot_start(geometry.first_slot(nugget)), Block(10));
        // Flake 0 stays, flake 1 is trimmed, and flake 2 is written.
        for (block, slot, copies, freed) in [
            (home + 2, None, vec![], of(1..2)),
            (journal, None, vec![(2..3, journal)], of(1..2)),
            (journal, Some(Slot(0)), vec![(0..1, home), (2..3, journal)], of(1..2) | of(3..128)),
        ] {
            let (mut generation, mut leaf) = (Generation::new(0), Leaf::blank());
            leaf.set(&geometry, 0, &record);
            let written =
                Change::Flakes { region, nugget, first: 2, block, records: vec![record.clone()] };
            let moved = slot.map(|slot| Change::Move { region, nugget, slot });
            moved.into_iter().chain([written]).for_each(|it| generation.apply(&geometry, it));
            let delta = generation.delta(region, nugget).unwrap();
            let plan = NuggetPlan::new(&geometry, (nugget, &old, leaf), delta, of(1..2));
            assert_eq!((plan.copies, plan.freed), (copies, freed));
        }
    }
}
