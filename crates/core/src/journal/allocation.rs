//! Space on the host. A checkpoint is the only way to free any, so it must not need any itself.
//!
//! A write therefore allocates, before it is accepted, every block that its checkpoint will write:
//! both places of its pages, the slot that its nugget moves to, and the homes of journalled flakes.

use rustc_hash::FxHashSet;

use super::PlacementRequest;
use crate::format::{FAN_OUT, Geometry, PageId, TOP_LEVEL};
use crate::units::{Block, RegionId, Slot};

/// Past this, what is allocated is forgotten, and asked for again.
const MAX_REMEMBERED: usize = 1 << 17;

/// Blocks that a later checkpoint may write.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Need {
    /// Every place of a page, each so many blocks long.
    Page(RegionId, PageId, usize),
    /// Both places of the first block of every leaf under a branch.
    Leaves(RegionId, PageId),
    Slot(RegionId, Slot),
}

impl Need {
    pub fn region(self) -> RegionId {
        let (Self::Page(region, ..) | Self::Leaves(region, _) | Self::Slot(region, _)) = self;
        region
    }

    /// The first block and the length of each run that is needed.
    pub fn runs(self, geometry: &Geometry) -> Vec<(Block, u64)> {
        match self {
            Self::Slot(_, slot) => {
                vec![(geometry.slot_start(slot), geometry.nugget_flakes() as u64)]
            }
            Self::Page(_, id, blocks) if id.level == 0 => {
                [false, true].map(|place| (geometry.page_start(id, place, 0), blocks as u64)).into()
            }
            Self::Leaves(region, branch) => (0..FAN_OUT as usize)
                .flat_map(|position| Self::Page(region, branch.child(position), 1).runs(geometry))
                .collect(),
            // The two places of a branch lie side by side.
            Self::Page(_, id, _) => {
                (0..id.copies()).map(|copy| (geometry.page_start(id, false, copy), 2)).collect()
            }
        }
    }
}

/// What is known to be allocated.
#[derive(Default)]
pub(super) struct Allocated(FxHashSet<Need>);

impl Allocated {
    /// Adds the pages above a request that may not be allocated.
    pub fn add_pages(
        &self,
        geometry: &Geometry,
        PlacementRequest { region, nugget, entry, extra_bytes, .. }: &PlacementRequest,
        needs: &mut Vec<Need>,
    ) {
        let is_long = *extra_bytes > 0;
        // A page in its second place has been in both.
        if entry.place && (entry.long || !is_long) {
            return;
        }
        let blocks = if is_long || entry.long { geometry.long_leaf_blocks() } else { 1 };
        let page = |level| {
            Need::Page(*region, PageId::above(*nugget, level), if level == 0 { blocks } else { 1 })
        };
        let is_among_all =
            blocks == 1 && self.has(Need::Leaves(*region, PageId::above(*nugget, 1)));
        if !(is_among_all || self.has(page(0))) {
            // The leaf comes last, so that it vouches for the branches.
            needs.extend((0..=TOP_LEVEL).rev().map(page).filter(|&need| !self.has(need)));
        }
    }

    pub fn has(&self, need: Need) -> bool {
        self.0.contains(&need)
    }

    pub fn grant(&mut self, needs: impl IntoIterator<Item = Need>) {
        if self.0.len() > MAX_REMEMBERED {
            self.forget();
        }
        self.0.extend(needs);
    }

    /// A slot that holds a nugget has its unwritten blocks handed back.
    pub fn take_slot(&mut self, region: RegionId, slot: Slot) {
        self.0.remove(&Need::Slot(region, slot));
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}
