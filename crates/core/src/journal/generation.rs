//! The changes that no checkpoint has folded into the tree yet, in memory.
//!
//! A generation holds exactly what replaying its commits would give. Its trims lie under its
//! records: a trim removes the records that it covers, so any that remain are newer.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::format::{Change, Entry, Geometry, Record, Sweep};
use crate::units::{Block, FlakeRanges, FlakeSet, Nugget, RegionId, Slot};

/// A record, and the block that holds its flake.
#[derive(Clone)]
pub(crate) struct Placed {
    pub record: Record,
    pub block: Block,
}

impl Placed {
    pub const UNWRITTEN: Self = Self { record: Record::Unwritten, block: Block(0) };
}

/// What one generation did to one nugget of one region.
#[derive(Default)]
pub(crate) struct Delta {
    /// The flakes in `placed`.
    present: FlakeSet,
    placed: Vec<Placed>,
    /// Every flake that was given a block, even if it was then trimmed or its write failed.
    pub claimed: FlakeSet,
    /// The spare slot in which the checkpoint gathers the nugget.
    pub moved_to: Option<Slot>,
    /// Where the nugget lies after the checkpoint. Known whenever `vacant` is not empty.
    pub(super) home: Slot,
    /// The flakes whose blocks in `home` nothing needs, so that they can be written there at once.
    pub(super) vacant: FlakeSet,
}

impl Delta {
    pub fn present(&self) -> FlakeSet {
        self.present
    }

    pub fn get(&self, index: usize) -> &Placed {
        &self.placed[self.present.rank(index)]
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Placed)> {
        self.present.iter().zip(&self.placed)
    }

    fn put(&mut self, first: usize, block: Block, records: Vec<Record>) {
        let run = first..first + records.len();
        let replaced = self.present.rank(run.start)..self.present.rank(run.end);
        if self.placed.is_empty() {
            // Under scattered writes most deltas never get a second flake.
            self.placed.reserve_exact(records.len());
        }
        let placed = records.into_iter().enumerate();
        self.placed
            .splice(replaced, placed.map(|(at, record)| Placed { record, block: block + at }));
        self.present |= FlakeSet::of(run.clone());
        self.claimed |= FlakeSet::of(run);
    }

    fn remove(&mut self, run: Range<usize>) {
        self.placed.drain(self.present.rank(run.start)..self.present.rank(run.end));
        self.present = self.present - FlakeSet::of(run);
    }
}

/// What one generation did to one region.
#[derive(Default)]
pub(crate) struct RegionOverlay {
    pub deltas: BTreeMap<Nugget, Delta>,
    /// Blocks used of the generation's half of the journal.
    pub(super) journal_blocks: u32,
    /// The spare slots that nuggets move to.
    pub taken: Vec<Slot>,
}

impl RegionOverlay {
    pub fn journal_blocks(&self) -> u32 {
        self.journal_blocks
    }
}

/// The writes between two checkpoints. The journal lends its own only for reading.
#[derive(Default)]
pub(crate) struct Generation {
    pub number: u64,
    regions: [RegionOverlay; 2],
    pub trims: FlakeRanges,
    /// Blocks used of the generation's half of the log, by commits written or waiting.
    pub(super) log_blocks: u32,
    /// Once frozen: how far the sweep had come by its end.
    pub sweep: Option<Sweep>,
}

impl Generation {
    pub fn new(number: u64) -> Self {
        Self { number, ..Self::default() }
    }

    /// The nuggets that it writes or trims, in any region.
    pub fn changed(&self, geometry: &Geometry) -> impl Iterator<Item = Range<Nugget>> {
        let written = self.regions.iter().flat_map(|region| region.deltas.keys());
        written.map(|&at| at..at + 1).chain(self.trims.iter().map(|it| geometry.nuggets_of(it)))
    }

    /// Takes in a commit that ends at `log_end` of the generation's half of the log.
    pub fn replay(&mut self, geometry: &Geometry, changes: Vec<Change>, log_end: u32) {
        changes.into_iter().for_each(|change| self.apply(geometry, change));
        self.log_blocks = log_end;
    }

    pub fn region(&self, id: RegionId) -> &RegionOverlay {
        &self.regions[id.index()]
    }

    pub(super) fn region_mut(&mut self, id: RegionId) -> &mut RegionOverlay {
        &mut self.regions[id.index()]
    }

    pub fn delta(&self, region: RegionId, nugget: Nugget) -> Option<&Delta> {
        self.region(region).deltas.get(&nugget)
    }

    /// Deltas and trimmed ranges: a measure of its memory, and of the work of its checkpoint.
    pub fn items(&self) -> usize {
        self.regions.iter().map(|region| region.deltas.len()).sum::<usize>() + self.trims.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items() == 0 && self.log_blocks == 0
    }

    pub fn trimmed(&self, geometry: &Geometry, nugget: Nugget) -> FlakeSet {
        geometry.flakes_in(nugget, &self.trims)
    }

    /// Which flakes of a nugget are written after this generation, given those `before` it.
    pub fn written(
        &self,
        geometry: &Geometry,
        region: RegionId,
        nugget: Nugget,
        before: FlakeSet,
    ) -> FlakeSet {
        let present = self.delta(region, nugget).map_or(FlakeSet::EMPTY, Delta::present);
        (before - self.trimmed(geometry, nugget)) | present
    }

    /// Where a nugget lies once this generation is folded into the tree that has `entry`.
    pub fn home_after(&self, geometry: &Geometry, at: (RegionId, Nugget), entry: &Entry) -> Slot {
        let moved_to = self.delta(at.0, at.1).and_then(|delta| delta.moved_to);
        moved_to.unwrap_or_else(|| entry.home(geometry, at.1))
    }

    /// Makes a change, as it happens or as it is replayed.
    pub(super) fn apply(&mut self, geometry: &Geometry, change: Change) {
        match change {
            Change::Flakes { region, nugget, first, block, records } => {
                let journal = geometry.journal_start(self.number).0;
                let overlay = self.region_mut(region);
                if let Some(offset) = block.0.checked_sub(journal)
                    && offset < geometry.journal().data_blocks.into()
                {
                    let end = offset as u32 + records.len() as u32;
                    overlay.journal_blocks = overlay.journal_blocks.max(end);
                }
                overlay.deltas.entry(nugget).or_default().put(first, block, records);
            }
            Change::Trim(flakes) => {
                let nuggets = geometry.nuggets_of(&flakes);
                for overlay in &mut self.regions {
                    for (&nugget, delta) in overlay.deltas.range_mut(nuggets.clone()) {
                        delta.remove(geometry.clip(nugget, &flakes));
                    }
                }
                self.trims.insert(flakes);
            }
            Change::Move { region, nugget, slot } => {
                let overlay = self.region_mut(region);
                overlay.taken.push(slot);
                overlay.deltas.entry(nugget).or_default().moved_to = Some(slot);
            }
        }
    }
}
