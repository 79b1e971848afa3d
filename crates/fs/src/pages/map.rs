//! Which blocks of the volume hold which pages of the namespace's B-tree.
//!
//! The map is a chain of sheets. The first, at blocks 0 and 128, is also the superblock.
//!
//! ```text
//! sheet   0 magic (16)   16 version (4)   20 features (4)   24 length of the tree in bytes (8)
//!        32 next sheet (2 × 8)   48 zero (16)   64 runs
//! run     0 first page (8)   8 pages (8)   16 where they are (2 × 8)
//! ```
//!
//! A length of zero means that formatting was cut short. A run of no pages is unused.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Buf;
use flexcrypt::{Error, ErrorKind, Volume};

use super::duplicated_block::{DuplicatedBlock, MIN_DISTANCE, PageBytes};
use crate::format::{BLOCK_BYTES, Feature, pack, run, unpack};
use crate::{FsError, Result};

const MAGIC: &[u8; 16] = b"FlexCrypt files\0";
const VERSION: u32 = 1;
const HEAD_BYTES: usize = 64;
const RUN_BYTES: usize = 32;
const RUNS_PER_SHEET: usize = (BLOCK_BYTES as usize - HEAD_BYTES) / RUN_BYTES;
/// Pages get their blocks this many at a time.
const WINDOW_PAGES: u64 = 16;
const SUPERBLOCK: DuplicatedBlock = DuplicatedBlock([0, MIN_DISTANCE]);

#[derive(Clone, Copy)]
pub struct PageRun {
    pub first_page: u64,
    pub pages: u64,
    pub place: DuplicatedBlock,
}

pub struct PageMap {
    features: u32,
    length_bytes: u64,
    sheets: Vec<DuplicatedBlock>,
    slots: Vec<Option<PageRun>>,
    vacant_slots: BTreeSet<usize>,
    slot_by_page: BTreeMap<u64, usize>,
    stale_sheets: BTreeSet<usize>,
    pages: u64,
}

/// The superblock, if the volume has one.
fn superblock(volume: &Volume) -> flexcrypt::Result<Option<PageBytes>> {
    let mut page = [0; _];
    let has_second = volume.size_bytes() > MIN_DISTANCE * BLOCK_BYTES;
    // As `DuplicatedBlock::read`, but it writes nothing: this may be a stranger's data.
    match volume.read_at(0, &mut page) {
        Err(error) if error.kind() == ErrorKind::Damaged && has_second => {
            SUPERBLOCK.read_second(volume, &mut page)?
        }
        outcome => outcome?,
    }
    Ok(page.starts_with(MAGIC).then_some(page))
}

fn newer(what: std::fmt::Arguments<'_>) -> FsError {
    let message =
        format!("the filesystem has {what}, which this release cannot read; upgrade FlexCrypt");
    Error::new(ErrorKind::NewerFormat, message).into()
}

impl PageMap {
    pub fn blank() -> Self {
        Self {
            features: 0,
            length_bytes: 0,
            sheets: vec![SUPERBLOCK],
            slots: vec![None; RUNS_PER_SHEET],
            vacant_slots: (0..RUNS_PER_SHEET).collect(),
            slot_by_page: BTreeMap::new(),
            stale_sheets: [0].into(),
            pages: 0,
        }
    }

    /// `None` if the volume holds no filesystem.
    pub fn load(volume: &Volume) -> Result<Option<Self>> {
        let Some(mut page) = superblock(volume)? else { return Ok(None) };
        let mut head = &page[MAGIC.len()..];
        let (version, features, length_bytes) = (head.get_u32(), head.get_u32(), head.get_u64());
        if version != VERSION {
            return Err(newer(format_args!("format version {version}")));
        } else if features & !Feature::KNOWN != 0 {
            return Err(newer(format_args!("the feature flags {features:#x}")));
        }
        let mut map =
            Self { features, length_bytes, stale_sheets: BTreeSet::new(), ..Self::blank() };
        if length_bytes == 0 {
            return Ok(Some(Self::blank()));
        }
        let inside = |place: [u64; 2], count| {
            for start in place {
                if run(start, count)?.end > volume.size_bytes() / BLOCK_BYTES {
                    return Err(FsError::shrunk());
                }
            }
            Ok(DuplicatedBlock(place))
        };
        let mut seen = BTreeSet::new();
        loop {
            let first_slot = map.slots.len() - RUNS_PER_SHEET;
            for (slot, bytes) in (first_slot..).zip(page[HEAD_BYTES..].chunks(RUN_BYTES)) {
                if let [first_page, pages @ 1..=WINDOW_PAGES, first, second] = unpack(bytes)? {
                    run(first_page, pages)?;
                    let place = inside([first, second], pages)?;
                    map.fill(slot, PageRun { first_page, pages, place });
                }
            }
            match unpack(&page[32..])? {
                [0, 0] => return Ok(Some(map)),
                next if !seen.insert(next) => return Err(FsError::nonsense("metadata map")),
                next => {
                    let sheet = inside(next, 1)?;
                    sheet.read(volume, &mut page)?;
                    map.append(sheet);
                }
            }
        }
    }

    /// Writes what changed. Later sheets go first, so that none is named before it exists.
    pub fn save(&mut self, volume: &Volume) -> Result<()> {
        while let Some(&sheet) = self.stale_sheets.last() {
            let next = self.sheets.get(sheet + 1).map_or([0, 0], |next| next.0);
            let numbers = pack(&[self.length_bytes, next[0], next[1], 0, 0]);
            let [version, features] = [VERSION, self.features].map(u32::to_be_bytes);
            let mut bytes = [&MAGIC[..], &version, &features, &numbers].concat();
            for slot in &self.slots[sheet * RUNS_PER_SHEET..][..RUNS_PER_SHEET] {
                let fields =
                    |run: PageRun| [run.first_page, run.pages, run.place.0[0], run.place.0[1]];
                bytes.extend(pack(&slot.map(fields).unwrap_or_default()));
            }
            self.sheets[sheet].write(volume, &bytes)?;
            self.stale_sheets.pop_last();
        }
        Ok(())
    }

    /// The superblock is written ahead of a commit's pages, so the flag is never later than its use.
    pub fn require(&mut self, feature: Feature) {
        if self.features & feature as u32 == 0 {
            self.features |= feature as u32;
            self.stale_sheets.insert(0);
        }
    }

    pub fn mark_all_stale(&mut self) {
        self.stale_sheets.extend(0..self.sheets.len());
    }

    pub fn set_length(&mut self, length_bytes: u64) {
        if std::mem::replace(&mut self.length_bytes, length_bytes) != length_bytes {
            self.stale_sheets.insert(0);
        }
    }

    /// The length of the tree, which is zero until formatting is done.
    pub fn length_bytes(&self) -> u64 {
        self.length_bytes
    }

    /// How many pages have blocks.
    pub fn pages(&self) -> u64 {
        self.pages
    }

    pub fn find(&self, page: u64) -> Option<DuplicatedBlock> {
        let run = self.run_up_to(page)?;
        (page < run.first_page + run.pages).then(|| run.place.skip(page - run.first_page))
    }

    /// Where the pages from `first` on are, each place with its length.
    pub fn places_from(&self, first: u64) -> impl Iterator<Item = (DuplicatedBlock, u64)> {
        let start = self.run_up_to(first).map_or(first, |run| run.first_page);
        let runs = self.slot_by_page.range(start..).filter_map(|(_, &slot)| self.slots[slot]);
        runs.filter_map(move |run| {
            let skipped = first.saturating_sub(run.first_page);
            (skipped < run.pages).then(|| (run.place.skip(skipped), run.pages - skipped))
        })
    }

    /// The pages of the window around `page` that, like it, have no blocks.
    pub fn gap_around(&self, page: u64) -> Range<u64> {
        let start = page / WINDOW_PAGES * WINDOW_PAGES;
        let before = self.run_up_to(page).map_or(0, |run| run.first_page + run.pages);
        let after = self.slot_by_page.range(page..).next().map_or(u64::MAX, |(&first, _)| first);
        start.max(before)..after.min(start + WINDOW_PAGES)
    }

    pub fn is_full(&self) -> bool {
        self.vacant_slots.is_empty()
    }

    pub fn add_sheet(&mut self, place: DuplicatedBlock) {
        self.stale_sheets.extend([self.sheets.len() - 1, self.sheets.len()]);
        self.append(place);
    }

    /// The map must not be full.
    pub fn add_run(&mut self, run: PageRun) {
        let slot = *self.vacant_slots.first().expect("the caller added a sheet");
        self.fill(slot, run);
        self.stale_sheets.insert(slot / RUNS_PER_SHEET);
    }

    /// Takes out the runs that lie past the end of the tree.
    pub fn cut(&mut self) -> Vec<PageRun> {
        let slots = self.slot_by_page.split_off(&self.length_bytes.div_ceil(BLOCK_BYTES));
        self.vacant_slots.extend(slots.values());
        self.stale_sheets.extend(slots.values().map(|slot| slot / RUNS_PER_SHEET));
        let runs: Vec<_> = slots.values().filter_map(|&slot| self.slots[slot].take()).collect();
        self.pages -= runs.iter().map(|run| run.pages).sum::<u64>();
        runs
    }

    pub fn sheets(&self) -> &[DuplicatedBlock] {
        &self.sheets
    }

    /// Every pair of runs of blocks that the map owns, with its length.
    pub fn places(&self) -> impl Iterator<Item = (DuplicatedBlock, u64)> {
        let runs = self.slots.iter().flatten().map(|run| (run.place, run.pages));
        self.sheets.iter().map(|&sheet| (sheet, 1)).chain(runs)
    }

    fn run_up_to(&self, page: u64) -> Option<PageRun> {
        self.slots[*self.slot_by_page.range(..=page).next_back()?.1]
    }

    fn append(&mut self, sheet: DuplicatedBlock) {
        self.sheets.push(sheet);
        self.vacant_slots.extend(self.slots.len()..self.slots.len() + RUNS_PER_SHEET);
        self.slots.resize(self.slots.len() + RUNS_PER_SHEET, None);
    }

    fn fill(&mut self, slot: usize, run: PageRun) {
        self.vacant_slots.remove(&slot);
        self.slot_by_page.insert(run.first_page, slot);
        self.slots[slot] = Some(run);
        self.pages += run.pages;
    }
}
