//! Which nuggets the journal may know of, readable without its lock.
//!
//! Most reads are of nuggets that no write has touched since the last checkpoint. For those the tree
//! alone has the answer. Nuggets share cells, so "maybe" is all that is ever known of the others.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Generation;
use crate::format::{Change, Root};
use crate::units::{Nugget, RegionId};

const MAX_CELLS: u32 = 1 << 16;

/// Each number is the first generation of a root whose tree holds all the changes concerned.
pub(crate) struct RecentChanges {
    nuggets: Box<[AtomicU64]>,
    trims: AtomicU64,
}

impl RecentChanges {
    /// For a volume that ends before `end`. It goes on working if the volume grows.
    pub(super) fn new<'a>(end: Nugget, replayed: impl Iterator<Item = &'a Generation>) -> Self {
        let cells = end.0.clamp(64, MAX_CELLS).next_power_of_two();
        let recent = Self { nuggets: (0..cells).map(|_| 0.into()).collect(), trims: 0.into() };
        for generation in replayed {
            let nuggets = RegionId::ALL.iter().flat_map(|&id| generation.region(id).deltas.keys());
            let trims = (!generation.trims.is_empty()).then_some(&recent.trims);
            for cell in nuggets.map(|&nugget| recent.cell(nugget)).chain(trims) {
                cell.fetch_max(generation.number + 1, Release);
            }
        }
        recent
    }

    /// Comes before the change is visible.
    pub(super) fn note(&self, change: &Change, generation: u64) {
        match change {
            Change::Flakes { nugget, .. } => self.cell(*nugget).store(generation + 1, Release),
            Change::Trim(_) => self.trims.store(generation + 1, Release),
            Change::Move { .. } => {}
        }
    }

    /// Whether the trees of `root` hold every change to `nugget` so far.
    pub fn is_settled(&self, root: &Root, nugget: Nugget) -> bool {
        self.cell(nugget).load(Acquire).max(self.trims.load(Acquire)) <= root.generation
    }

    fn cell(&self, nugget: Nugget) -> &AtomicU64 {
        &self.nuggets[nugget.0 as usize & (self.nuggets.len() - 1)]
    }
}
