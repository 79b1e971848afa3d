//! Where everything lies, as arithmetic.
//!
//! ```text
//! store   header A, root A | four notes | ballast | header B, root B | log | extents
//! region  second copies of group 0's branch pages | journal | spare slots | group 0 | group 1 | …
//! group   branch pages | leaf pages | second copies of the next group's branch pages | 64 slots
//! ```
//!
//! A branch's copies lie far apart, because all the data under it goes with them.
//!
//! No position depends on the volume's size, so growing only appends. The log and the journal each
//! have two halves, which generations use in turn.

use std::ops::Range;

use super::{FAN_OUT, PageId, TOP_LEVEL};
use crate::units::{
    BLOCK_BYTES, Block, Flake, FlakeRanges, FlakeSet, Nugget, Slot, StoreBlock, bytes_of,
};
use crate::{Error, FLAKE_BYTES, Format, Integrity, JournalSize, Result};

/// The store blocks of the two headers. A root follows each.
pub(crate) const HEADER_BLOCKS: [StoreBlock; 2] = [StoreBlock(0), StoreBlock(272)];
pub(crate) const ROOT_BLOCKS: [StoreBlock; 2] = [StoreBlock(1), StoreBlock(273)];
pub(crate) const ROOT_MAX_BLOCKS: usize = 15;
/// Says which regions were found damaged.
pub(crate) const DAMAGE_NOTE_BLOCK: StoreBlock =
    StoreBlock(ROOT_BLOCKS[0].0 + ROOT_MAX_BLOCKS as u64);
/// Names the last commit while the volume is closed.
pub(crate) const CLOSED_NOTE_BLOCK: StoreBlock = StoreBlock(DAMAGE_NOTE_BLOCK.0 + 1);
/// This and the next are the host's.
pub(crate) const HEALTH_NOTE_BLOCK: StoreBlock = StoreBlock(CLOSED_NOTE_BLOCK.0 + 1);
/// These hold nothing. They are allocated, so that a full host can be given them back.
pub(crate) const BALLAST_BLOCKS: Range<StoreBlock> = StoreBlock(32)..StoreBlock(256);
pub(crate) const LOG_START_BLOCK: StoreBlock =
    StoreBlock(ROOT_BLOCKS[1].0 + ROOT_MAX_BLOCKS as u64);

/// The region's blocks before its journal: both places of a branch at each level.
const JOURNAL_START_BLOCK: u64 = 2 * TOP_LEVEL as u64;

/// The most nuggets that the tree can hold.
const MAX_NUGGETS: u64 = (FAN_OUT as u64).pow(TOP_LEVEL as u32);
/// The nuggets in which snapshots keep their data: the upper half of the tree. They never move, and
/// their blocks lie in extents of their own.
pub(crate) const SNAPSHOT_AREA: Range<Nugget> =
    Nugget(MAX_NUGGETS as u32 / 2)..Nugget(MAX_NUGGETS as u32);
/// The largest write that is all or nothing: 1 MiB, in an extra flake if it is not aligned.
const ATOMIC_FLAKES: u32 = 257;

/// The shape of a volume, fixed at create. Every value of this type has been bounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    nugget_flakes: usize,
    extra_room_bytes: usize,
    journal: JournalSize,
    integrity: Integrity,
}

impl Geometry {
    pub fn new(
        nugget_bytes: u32,
        extra_room_bytes: u32,
        journal: JournalSize,
        integrity: Integrity,
    ) -> Result<Self> {
        if !nugget_bytes.is_power_of_two() || !(16 << 10..=512 << 10).contains(&nugget_bytes) {
            return Err(Error::invalid(format!(
                "the nugget size cannot be {nugget_bytes} bytes; give a power of two from 16K to \
                 512K"
            )));
        }
        if !extra_room_bytes.is_multiple_of(32) || extra_room_bytes > 256 {
            return Err(Error::invalid("the extra room must be a multiple of 32, up to 256"));
        }
        if !(8..=16384).contains(&journal.data_blocks)
            || !(64..=2048).contains(&journal.log_blocks)
            || !(1..=128).contains(&journal.spare_slots)
        {
            return Err(Error::invalid(
                "a journal has 8 to 16384 data blocks, 64 to 2048 log blocks and 1 to 128 slots",
            ));
        }
        let nugget_flakes = nugget_bytes as usize / FLAKE_BYTES;
        Ok(Self { nugget_flakes, extra_room_bytes: extra_room_bytes as usize, journal, integrity })
    }

    pub fn integrity(&self) -> Integrity {
        self.integrity
    }

    pub fn nugget_flakes(&self) -> usize {
        self.nugget_flakes
    }

    pub fn nugget_bytes(&self) -> u32 {
        (self.nugget_flakes * FLAKE_BYTES) as u32
    }

    pub fn extra_room_bytes(&self) -> usize {
        self.extra_room_bytes
    }

    pub fn journal(&self) -> JournalSize {
        self.journal
    }

    /// The longest write that one transaction takes, wherever it starts.
    pub fn atomic_bytes(&self) -> usize {
        (self.journal.data_blocks.min(ATOMIC_FLAKES) as usize - 1) * FLAKE_BYTES
    }

    pub fn check_size(&self, size_bytes: u64) -> Result<()> {
        let limit_bytes = self.max_size_bytes();
        if size_bytes == 0 || size_bytes > limit_bytes {
            return Err(Error::invalid(format!(
                "a volume cannot be {size_bytes} bytes; give a size from 4K to {}T",
                limit_bytes >> 40
            )));
        }
        if !size_bytes.is_multiple_of(bytes_of(1)) {
            return Err(Error::invalid(format!(
                "a volume's size must be a multiple of 4096 bytes; try {}",
                size_bytes.next_multiple_of(bytes_of(1))
            )));
        }
        Ok(())
    }

    pub fn max_size_bytes(&self) -> u64 {
        MAX_NUGGETS * u64::from(self.nugget_bytes())
    }

    /// The nugget after the last of a volume of this size.
    pub fn end_nugget(&self, size_bytes: u64) -> Nugget {
        Nugget(size_bytes.div_ceil(self.nugget_bytes().into()) as u32)
    }

    /// The largest volume that leaves the snapshot area alone.
    pub fn max_size_with_snapshots_bytes(&self) -> u64 {
        u64::from(SNAPSHOT_AREA.start.0 - FAN_OUT) * u64::from(self.nugget_bytes())
    }

    pub fn snapshot_flakes(&self) -> Range<Flake> {
        self.flake_at(SNAPSHOT_AREA.start, 0)..self.flake_at(SNAPSHOT_AREA.end, 0)
    }

    /// Where a block lies among those of the snapshot area, if it does. They begin with the second
    /// copies of the first group's branches, and go on with that group.
    pub fn in_snapshot_area(&self, block: Block) -> Option<u64> {
        let branch = PageId::above(SNAPSHOT_AREA.start, 1);
        let [group, copies] = [0, 1].map(|copy| self.page_start(branch, false, copy).0);
        block
            .0
            .checked_sub(group)
            .map(|at| JOURNAL_START_BLOCK + at)
            .or(block.0.checked_sub(copies))
    }

    /// The blocks that so many nuggets of the snapshot area need.
    pub fn snapshot_blocks(&self, nuggets: u32) -> u64 {
        let end = |last| {
            self.slot_start(self.first_slot(SNAPSHOT_AREA.start + last)) + self.nugget_flakes
        };
        nuggets.checked_sub(1).and_then(|last| self.in_snapshot_area(end(last))).unwrap_or(0)
    }

    /// The nugget of a flake, and its index there.
    pub fn place_of(&self, flake: Flake) -> (Nugget, usize) {
        let nugget = self.nuggets_of(&(flake..flake + 1)).start;
        (nugget, (flake - self.flake_at(nugget, 0)) as usize)
    }

    pub fn all_flakes(&self) -> FlakeSet {
        FlakeSet::of(0..self.nugget_flakes)
    }

    /// The flake with this index in `nugget`.
    pub fn flake_at(&self, nugget: Nugget, index: usize) -> Flake {
        Flake(u64::from(nugget.0) * self.nugget_flakes as u64) + index
    }

    /// The flakes with these indices in `nugget`.
    pub fn flakes_at(&self, nugget: Nugget, run: Range<usize>) -> Range<Flake> {
        self.flake_at(nugget, run.start)..self.flake_at(nugget, run.end)
    }

    pub fn flakes_of(&self, nugget: Nugget) -> Range<Flake> {
        self.flakes_at(nugget, 0..self.nugget_flakes)
    }

    /// The part of `flakes` that lies in `nugget`, as indices into it.
    pub fn clip(&self, nugget: Nugget, flakes: &Range<Flake>) -> Range<usize> {
        let Range { start, end } = self.flakes_of(nugget);
        let index = |flake: Flake| (flake.clamp(start, end) - start) as usize;
        index(flakes.start)..index(flakes.end)
    }

    /// The indices of `nugget` that lie in a volume of this size.
    pub fn clip_to_size(&self, nugget: Nugget, size_bytes: u64) -> Range<usize> {
        self.clip(nugget, &(Flake(0)..Flake::end_of(size_bytes)))
    }

    /// The members of `set` that lie in `nugget`.
    pub fn flakes_in(&self, nugget: Nugget, set: &FlakeRanges) -> FlakeSet {
        if set.is_empty() {
            return FlakeSet::EMPTY;
        }
        (set.overlapping(self.flakes_of(nugget)))
            .fold(FlakeSet::EMPTY, |found, flakes| found | FlakeSet::of(self.clip(nugget, flakes)))
    }

    /// The nuggets that `flakes` touches.
    pub fn nuggets_of(&self, flakes: &Range<Flake>) -> Range<Nugget> {
        let nugget_of = |flake: u64| Nugget((flake >> self.nugget_flakes.trailing_zeros()) as u32);
        let first = nugget_of(flakes.start.0);
        first..if flakes.is_empty() { first } else { nugget_of(flakes.end.0 - 1) + 1 }
    }

    /// Cuts `flakes` at nugget boundaries.
    pub fn split(self, flakes: Range<Flake>) -> impl Iterator<Item = (Nugget, Range<usize>)> {
        Nugget::each(self.nuggets_of(&flakes)).map(move |it| (it, self.clip(it, &flakes)))
    }

    /// The first block of the log half that `generation` uses.
    pub fn log_start(&self, generation: u64) -> StoreBlock {
        LOG_START_BLOCK + generation % 2 * u64::from(self.journal.log_blocks)
    }

    /// The blocks that come before any extent.
    pub fn fixed_blocks(&self) -> Range<StoreBlock> {
        StoreBlock(0)..LOG_START_BLOCK + 2 * u64::from(self.journal.log_blocks)
    }

    /// Where the one region of a new volume lies.
    pub fn first_extent(&self, size_bytes: u64) -> Range<StoreBlock> {
        self.fixed_blocks().end..self.fixed_blocks().end + self.region_blocks(size_bytes)
    }

    /// The first block of the journal half that `generation` uses.
    pub fn journal_start(&self, generation: u64) -> Block {
        Block(JOURNAL_START_BLOCK + generation % 2 * u64::from(self.journal.data_blocks))
    }

    pub fn journal_blocks(&self) -> u64 {
        2 * u64::from(self.journal.data_blocks)
    }

    /// How many slots hold no nugget. At first they are the lowest.
    pub fn spare_slots(&self) -> u32 {
        2 * self.journal.spare_slots
    }

    /// Where a nugget lies until it first moves.
    pub fn first_slot(&self, nugget: Nugget) -> Slot {
        Slot(self.spare_slots() + nugget.0)
    }

    pub fn slot_start(&self, slot: Slot) -> Block {
        let nugget_flakes = self.nugget_flakes as u64;
        let Some(position) = slot.0.checked_sub(self.spare_slots()) else {
            return Block(self.spares_start() + u64::from(slot.0) * nugget_flakes);
        };
        let (group, within) = (position / FAN_OUT, position % FAN_OUT);
        let pages = 2 * (branches_in(group) + branches_in(group + 1)) + self.leaf_area_blocks();
        Block(self.group_start(group) + pages + u64::from(within) * nugget_flakes)
    }

    /// The blocks of a leaf that holds extra bytes.
    pub fn long_leaf_blocks(&self) -> usize {
        1 + (self.nugget_flakes * self.extra_room_bytes).div_ceil(BLOCK_BYTES)
    }

    /// Where a page lies when it is in `place`. A leaf has only copy 0.
    pub fn page_start(&self, page: PageId, place: bool, copy: usize) -> Block {
        let first_nugget = page.nuggets().start.0;
        let group = first_nugget / FAN_OUT;
        let (start, branch_area) = (self.group_start(group), 2 * branches_in(group));
        Block(if page.level == 0 {
            let position = u64::from(u32::from(place) * FAN_OUT + first_nugget % FAN_OUT);
            start + branch_area + position * self.long_leaf_blocks() as u64
        } else {
            let area = match group.checked_sub(1) {
                _ if copy == 0 => start,
                Some(before) => {
                    self.group_start(before) + 2 * branches_in(before) + self.leaf_area_blocks()
                }
                None => 0,
            };
            area + 2 * u64::from(page.level - 1) + u64::from(place)
        })
    }

    /// The blocks that a region needs to hold `size_bytes`.
    pub fn region_blocks(&self, size_bytes: u64) -> u64 {
        let last = self.first_slot(Nugget(self.end_nugget(size_bytes).0 - 1));
        (self.slot_start(last) + self.nugget_flakes).0
    }

    fn spares_start(&self) -> u64 {
        JOURNAL_START_BLOCK + self.journal_blocks()
    }

    fn leaf_area_blocks(&self) -> u64 {
        2 * u64::from(FAN_OUT) * self.long_leaf_blocks() as u64
    }

    fn group_start(&self, group: u32) -> u64 {
        let nugget_flakes = self.nugget_flakes as u64;
        let first = self.spares_start() + u64::from(self.spare_slots()) * nugget_flakes;
        let plain = self.leaf_area_blocks() + u64::from(FAN_OUT) * nugget_flakes;
        let branches_before: u64 =
            (0..TOP_LEVEL).map(|up| u64::from(group.div_ceil(FAN_OUT.pow(up.into())))).sum();
        // Each earlier group has the second copies of the next, and none has those of group 0.
        let copies_before = branches_before + branches_in(group) - branches_in(0);
        first + u64::from(group) * plain + 2 * (branches_before + copies_before)
    }
}

/// A branch page lies in the first group that it covers.
fn branches_in(group: u32) -> u64 {
    u64::from(1 + group.trailing_zeros() / FAN_OUT.trailing_zeros()).min(TOP_LEVEL.into())
}

/// Spends about 31 MiB, less on a small volume, plus 1.1 to 1.5% of the size up to a cap.
fn default_journal(size_bytes: u64, nugget_bytes: u32) -> JournalSize {
    let flakes = size_bytes / bytes_of(1);
    let spare_blocks = (flakes / 16).min(1536) + flakes / 256;
    let spare_slots = bytes_of(spare_blocks) / u64::from(nugget_bytes.max(1));
    // The more scattered writes a checkpoint has, the more of them share a page.
    let beyond_first_gib = (flakes.saturating_sub(1 << 18) / 512).min(1792);
    JournalSize {
        data_blocks: ((flakes / 16).min(2048) + beyond_first_gib + flakes / 768).clamp(320, 12288)
            as u32,
        log_blocks: ((flakes / 32).clamp(64, 256) + flakes / 4096).min(1024) as u32,
        spare_slots: spare_slots.clamp(2, 128) as u32,
    }
}

impl Format {
    pub(crate) fn geometry(&self) -> Result<Geometry> {
        let journal =
            self.journal.unwrap_or_else(|| default_journal(self.size_bytes, self.nugget_bytes));
        let geometry =
            Geometry::new(self.nugget_bytes, self.extra_room_bytes, journal, self.integrity)?;
        geometry.check_size(self.size_bytes).map(|()| geometry)
    }

    /// The size of the store that this format needs.
    ///
    /// # Errors
    /// If a size in the format is not allowed.
    pub fn store_bytes(&self) -> Result<u64> {
        Ok(self.geometry()?.first_extent(self.size_bytes).end.offset_bytes())
    }

    /// The largest `size_bytes` with which this format fits a store, if any does.
    pub fn largest_size(&self, store_bytes: u64) -> Option<u64> {
        largest_fitting(store_bytes, |size_bytes| {
            let needed = Self { size_bytes, ..self.clone() }.store_bytes();
            needed.is_ok_and(|needed_bytes| needed_bytes <= store_bytes)
        })
    }
}

/// The largest whole number of flakes, up to `limit_bytes`, that `fits`.
pub(crate) fn largest_fitting(limit_bytes: u64, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut fitting, mut too_many) = (0, limit_bytes / bytes_of(1) + 1);
    while too_many - fitting > 1 {
        let middle = fitting.midpoint(too_many);
        *(if fits(bytes_of(middle)) { &mut fitting } else { &mut too_many }) = middle;
    }
    (fitting > 0).then(|| bytes_of(fitting))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_overlaps_and_nothing_is_wasted() {
        let journal = JournalSize { data_blocks: 8, log_blocks: 64, spare_slots: 2 };
        let geometry = Geometry::new(16 << 10, 32, journal, Integrity::Merkle).unwrap();
        let nuggets = 3 * 4096;
        let mut spans = vec![(geometry.journal_start(0).0, geometry.journal_blocks() as usize)];
        // The last group has room for the copies of the next, should the volume grow.
        let next = PageId::above(Nugget(nuggets), 1);
        spans.push((geometry.page_start(next, false, 1).0, 4));
        for slot in 0..nuggets + geometry.spare_slots() {
            spans.push((geometry.slot_start(Slot(slot)).0, geometry.nugget_flakes()));
        }
        for level in 0..=TOP_LEVEL {
            let (copies, blocks) = if level == 0 { (1, 2) } else { (2, 1) };
            for index in 0..nuggets.div_ceil(FAN_OUT.pow(level.into())) {
                for (place, copy) in (0..copies).flat_map(|copy| [(false, copy), (true, copy)]) {
                    let start = geometry.page_start(PageId { level, index }, place, copy);
                    spans.push((start.0, blocks));
                }
            }
        }
        spans.sort_unstable();
        let end = spans.iter().fold(0, |next, &(start, blocks)| {
            assert_eq!(start, next);
            start + blocks as u64
        });
        assert_eq!(end, geometry.region_blocks(u64::from(nuggets) << 14));
    }

    #[test]
    fn the_copies_of_a_branch_lie_mebibytes_apart() {
        for (size_bytes, index, apart_mib) in [(4096, 0, 4), (1 << 30, 0, 28), (1 << 30, 1, 32)] {
            let geometry = Format::new(size_bytes, "x").geometry().unwrap();
            let start = |copy| geometry.page_start(PageId { level: 1, index }, false, copy).0;
            assert!(bytes_of(start(0) - start(1)) >= apart_mib << 20, "{size_bytes}, {index}");
        }
    }

    #[test]
    fn overhead_keeps_its_bounds() {
        let small = (1..16 << 10).map(|mib| (mib << 20, 32 << 20)).chain([(4096, 32 << 20)]);
        let large = (16..200).chain([1 << 10, 1 << 19]).map(|gib| (gib << 30, 0));
        for (size_bytes, allowance) in small.chain(large) {
            let overhead = Format::new(size_bytes, "x").store_bytes().unwrap() - size_bytes;
            assert!(overhead <= allowance + size_bytes * 3 / 100, "{overhead} on {size_bytes}");
        }
    }

    #[test]
    fn the_largest_size_fits_and_the_next_does_not() {
        for store_bytes in [16 << 20, (1 << 30) + 512, 1 << 40] {
            let size_bytes = Format::new(0, "x").largest_size(store_bytes).unwrap();
            assert!(Format::new(size_bytes, "x").store_bytes().unwrap() <= store_bytes);
            assert!(Format::new(size_bytes + 4096, "x").store_bytes().unwrap() > store_bytes);
        }
        assert_eq!(Format::new(0, "x").largest_size(1 << 20), None);
    }
}
