//! Which blocks of the volume hold which blocks of a file.

use std::ops::Range;

use super::Filesystem;
use super::fault::Result;
use super::record::{Ino, Key, Topic, length, pack, run, split_key, unpack};
use super::store::{Order, Store};

/// The most extents that one change touches, so that it fits the reserve.
pub(super) const BATCH: usize = 32;

/// Blocks of a file that lie side by side in the volume, from `start` on.
#[derive(Clone, Debug)]
pub(super) struct Extent {
    pub blocks: Range<u64>,
    pub start: u64,
}

impl Extent {
    pub fn decode(key: &[u8], value: &[u8]) -> Result<Self> {
        let ([first], [start, count]) = (unpack(split_key(key)?.2)?, unpack(value)?);
        Ok(Self { blocks: run(first, count)?, start: run(start, count)?.start })
    }

    pub fn in_volume(&self) -> Range<u64> {
        self.start..self.start + length(&self.blocks)
    }

    /// The part that lies in `blocks`, which may be empty.
    pub fn clip(&self, blocks: &Range<u64>) -> Self {
        let within = |block: u64| block.clamp(self.blocks.start, self.blocks.end);
        let blocks = within(blocks.start)..within(blocks.end.max(blocks.start));
        Self { start: self.start + (blocks.start - self.blocks.start), blocks }
    }
}

impl Store {
    /// The last extent that starts before `block`.
    pub(super) fn extent_before(&self, ino: Ino, block: u64) -> Result<Option<Extent>> {
        let keys = Key::span(ino, Topic::Extent, 0..block);
        Ok(self.table.list(keys, Order::Falling, 1, Extent::decode)?.pop())
    }

    /// About `limit` extents that reach into `blocks`, whole and in order.
    pub(super) fn extents(
        &self,
        ino: Ino,
        blocks: &Range<u64>,
        limit: usize,
    ) -> Result<Vec<Extent>> {
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        let first = self.extent_before(ino, blocks.start + 1)?;
        let first = first.filter(|extent| extent.blocks.end > blocks.start);
        let from = first.as_ref().map_or(blocks.start + 1, |extent| extent.blocks.end);
        let keys = Key::span(ino, Topic::Extent, from..blocks.end);
        Ok(first
            .into_iter()
            .chain(self.table.list(keys, Order::Rising, limit, Extent::decode)?)
            .collect())
    }

    fn put_extent(&mut self, ino: Ino, extent: &Extent) {
        if !extent.blocks.is_empty() {
            let key = Key::at(ino, Topic::Extent, extent.blocks.start);
            self.table.put(key, pack(&[extent.start, length(&extent.blocks)]));
        }
    }

    /// Finds blocks for the start of a hole. They are loose until they are attached or abandoned.
    pub(super) fn loosen(&mut self, hole: &Range<u64>, hint: u64) -> Result<Extent> {
        self.require_room(length(hole))?;
        let taken = self.allocate(length(hole), hint)?;
        self.mark(Topic::Loose, &taken);
        Ok(Extent { blocks: hole.start..hole.start + length(&taken), start: taken.start })
    }

    /// Where blocks would best go that follow those before `block`.
    pub(super) fn hint(&self, ino: Ino, block: u64) -> Result<u64> {
        Ok(self.extent_before(ino, block)?.map_or(0, |before| before.in_volume().end))
    }

    /// Gives a file loose blocks. The caller adds them to the inode's count.
    pub(super) fn attach(&mut self, ino: Ino, extent: &Extent) -> Result<()> {
        self.unmark(Topic::Loose, &extent.in_volume())?;
        let before = self.extent_before(ino, extent.blocks.start)?;
        let joined = match before {
            Some(it)
                if (it.blocks.end, it.in_volume().end) == (extent.blocks.start, extent.start) =>
            {
                Extent { blocks: it.blocks.start..extent.blocks.end, start: it.start }
            }
            _ => extent.clone(),
        };
        self.put_extent(ino, &joined);
        Ok(())
    }
}

impl Filesystem {
    /// Passes on the outcome of filling loose blocks, and gives them up if it is a failure.
    pub(super) fn or_abandon<T>(&self, loose: &[Extent], outcome: Result<T>) -> Result<T> {
        if outcome.is_err() && !loose.is_empty() {
            // Failing that, the next mount frees them.
            let _ = self.change(|store| {
                loose.iter().map(Extent::in_volume).try_for_each(|blocks| {
                    store.retire(&blocks);
                    store.unmark(Topic::Loose, &blocks)
                })
            });
        }
        outcome
    }

    /// Makes a hole of `blocks`, a batch at a time. The caller holds the file's lock.
    pub(super) fn unmap(&self, ino: Ino, mut blocks: Range<u64>) -> Result<()> {
        while !blocks.is_empty() {
            blocks.start = self.change(|store| {
                let (extents, mut freed) = (store.extents(ino, &blocks, BATCH)?, 0);
                for extent in &extents {
                    store.table.remove(Key::at(ino, Topic::Extent, extent.blocks.start))?;
                    store.put_extent(ino, &extent.clip(&(0..blocks.start)));
                    store.put_extent(ino, &extent.clip(&(blocks.end..u64::MAX)));
                    let gone = extent.clip(&blocks).in_volume();
                    store.retire(&gone);
                    freed += length(&gone);
                }
                if freed > 0 {
                    store.edit(ino, |inode| inode.blocks = inode.blocks.saturating_sub(freed))?;
                }
                Ok(extents.get(BATCH - 1).map_or(blocks.end, |extent| extent.blocks.end))
            })?;
        }
        Ok(())
    }

    /// Calls `visit`, without the store's lock, on the parts of `blocks` that are no hole.
    pub(super) fn each_extent(
        &self,
        ino: Ino,
        mut blocks: Range<u64>,
        mut visit: impl FnMut(Extent) -> Result<()>,
    ) -> Result<()> {
        loop {
            let extents = self.look(|store| store.extents(ino, &blocks, BATCH))?;
            extents.iter().try_for_each(|extent| visit(extent.clip(&blocks)))?;
            match extents.last() {
                Some(last) if extents.len() >= BATCH => blocks.start = last.blocks.end,
                _ => return Ok(()),
            }
        }
    }
}

/// The parts of `blocks` that none of `extents` covers.
pub(super) fn holes(blocks: &Range<u64>, extents: &[Extent]) -> Vec<Range<u64>> {
    let starts = [blocks.start].into_iter().chain(extents.iter().map(|it| it.blocks.end));
    let ends = extents.iter().map(|it| it.blocks.start).chain([blocks.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|hole| !hole.is_empty()).collect()
}
