//! The oracle: what a volume must hold now, and what it may hold after a crash.
//!
//! After a crash it must hold the flushed contents plus a prefix of the later changes. The model
//! knows nothing of the engine's layout, so whatever leaves contents alone needs no code here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::{BLOCK, BLOCK_BYTES, Block, Verdict};

const ZEROS: [u8; BLOCK] = [0; BLOCK];

/// The flakes of a volume that are not all zeros.
#[derive(Clone, Default, PartialEq)]
pub struct Contents(BTreeMap<u64, Block>);

impl Contents {
    pub fn set(&mut self, flake: u64, block: Option<Block>) {
        match block.filter(|block| **block != ZEROS) {
            Some(block) => self.0.insert(flake, block),
            None => self.0.remove(&flake),
        };
    }

    pub fn flake(&self, flake: u64) -> &[u8; BLOCK] {
        self.0.get(&flake).map_or(&ZEROS, |block| block)
    }

    pub fn bytes(&self, range: Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for flake in flakes(&range) {
            bytes.extend_from_slice(&self.flake(flake)[part(flake, &range)]);
        }
        bytes
    }

    /// The flakes that `range` touches and that hold something.
    pub fn nonzero(&self, range: &Range<u64>) -> impl Iterator<Item = u64> + use<'_> {
        self.0.range(flakes(range)).map(|(flake, _)| *flake)
    }

    fn differences(&self, other: &Self) -> BTreeSet<u64> {
        let all = self.0.keys().chain(other.0.keys()).copied();
        all.filter(|&flake| self.flake(flake) != other.flake(flake)).collect()
    }
}

fn flakes(range: &Range<u64>) -> Range<u64> {
    range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES)
}

/// The bytes of `flake` that lie in `range`.
fn part(flake: u64, range: &Range<u64>) -> Range<usize> {
    let start = flake * BLOCK_BYTES;
    range.start.saturating_sub(start) as usize..(range.end - start).min(BLOCK_BYTES) as usize
}

/// Flakes that change all together or not at all.
type Change = Vec<(u64, Block)>;

#[derive(Clone, Default)]
pub struct Model {
    /// The contents that the counter is known to cover, and the changes flushed since.
    counted: Contents,
    uncounted: Vec<Change>,
    flushed: Contents,
    unflushed: Vec<Change>,
    current: Contents,
}

impl Model {
    /// A volume that holds `contents` for good.
    pub fn holding(contents: Contents) -> Self {
        let (counted, flushed) = (contents.clone(), contents.clone());
        Self { counted, flushed, current: contents, ..Self::default() }
    }

    pub fn current(&self) -> &Contents {
        &self.current
    }

    /// One atomic write.
    pub fn write(&mut self, offset: u64, mut data: &[u8]) {
        let range = offset..offset + data.len() as u64;
        self.change(flakes(&range).collect(), &range, |bytes| {
            bytes.copy_from_slice(data.split_off(..bytes.len()).unwrap());
        });
    }

    /// One atomic zero.
    pub fn zero(&mut self, range: Range<u64>) {
        self.change(self.current.nonzero(&range).collect(), &range, |bytes| bytes.fill(0));
    }

    /// One atomic change of everything.
    pub fn replace(&mut self, contents: &Contents) {
        let flakes = self.current.differences(contents).into_iter();
        self.unflushed
            .push(flakes.map(|flake| (flake, Arc::new(*contents.flake(flake)))).collect());
        self.current = contents.clone();
    }

    /// Everything so far must survive any crash.
    pub fn flush(&mut self) {
        self.flushed = self.current.clone();
        self.uncounted.append(&mut self.unflushed);
    }

    /// Everything flushed so far must survive any rollback too.
    pub fn count(&mut self) {
        self.counted = self.flushed.clone();
        self.uncounted.clear();
    }

    /// A model that allows what a rollback may leave unnoticed.
    pub fn window(&self) -> Self {
        let unflushed = [&self.uncounted[..], &self.unflushed].concat();
        Self { unflushed, current: self.current.clone(), ..Self::holding(self.counted.clone()) }
    }

    /// Whether a crash may leave `found`.
    pub fn allows(&self, found: &Contents) -> Verdict {
        self.allows_around(found, &BTreeSet::new())
    }

    /// Whether a crash may leave `found`, leaving aside some flakes.
    pub fn allows_around(&self, found: &Contents, unknown: &BTreeSet<u64>) -> Verdict {
        let mut wrong = &self.flushed.differences(found) - unknown;
        let mut nearest = (0, wrong.clone());
        for (applied, change) in (1..).zip(&self.unflushed) {
            for (flake, block) in change {
                if unknown.contains(flake) || **block == *found.flake(*flake) {
                    wrong.remove(flake);
                } else {
                    wrong.insert(*flake);
                }
            }
            if wrong.len() < nearest.1.len() {
                nearest = (applied, wrong.clone());
            }
        }
        let ((applied, wrong), total) = (nearest, self.unflushed.len());
        if wrong.is_empty() {
            return Ok(());
        }
        Err(format!(
            "illegal contents: nearest is {applied} of {total} unflushed changes, but for flakes \
             {wrong:?}"
        ))
    }

    fn change(&mut self, flakes: Vec<u64>, range: &Range<u64>, mut edit: impl FnMut(&mut [u8])) {
        let mut change = Change::new();
        for flake in flakes {
            let mut block = *self.current.flake(flake);
            edit(&mut block[part(flake, range)]);
            let block = Arc::new(block);
            self.current.set(flake, Some(block.clone()));
            change.push((flake, block));
        }
        self.unflushed.push(change);
    }
}

#[test]
fn the_model_allows_prefixes_and_nothing_else() {
    let after = |writes: &[(u64, u8, usize)]| {
        let mut model = Model::default();
        writes.iter().for_each(|&(offset, byte, length)| model.write(offset, &vec![byte; length]));
        model.current
    };
    let (flushed, first, second) = ((0, 1, 100), (4000, 2, 200), (20_000, 3, 1));
    let mut model = Model::holding(after(&[flushed]));
    model.write(4000, &[2; 200]);
    model.write(20_000, &[3]);
    for legal in [&[flushed][..], &[flushed, first], &[flushed, first, second]] {
        model.allows(&after(legal)).unwrap();
    }
    let (lost, reordered, torn) = (&[][..], &[flushed, second], &[flushed, (4000, 2, 96)]);
    for illegal in [lost, reordered, torn] {
        model.allows(&after(illegal)).unwrap_err();
    }
}
