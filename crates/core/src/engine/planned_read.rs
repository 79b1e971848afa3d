//! A read in three steps: plan, transfer, finish. The caller does the second, and so can have many
//! reads in flight from one thread.
//!
//! Where a flake lies follows from its branch, so a leaf that is not cached is read beside the data
//! and not before it. A plan holds no lock, and promises nothing: if anything is amiss at the end,
//! the caller makes an ordinary read, which finds out what.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::Base;
use super::reader::{open, place_at_home};
use crate::FLAKE_BYTES;
use crate::format::{Entry, Leaf, PageId};
use crate::journal::Placed;
use crate::store::{Region, Transfer, View};
use crate::units::{Flake, FlakeSet, Nugget, RegionId, bytes_of};

/// The transfers of one read, and what it takes to verify them.
pub struct PlannedRead {
    base: Arc<Base>,
    view: Arc<View>,
    region: RegionId,
    handle: Arc<dyn Any + Send + Sync>,
    flakes: Range<Flake>,
    may_convert: bool,
    nuggets: Vec<NuggetRead>,
    transfers: Vec<Transfer>,
    buffer_bytes: usize,
}

struct NuggetRead {
    nugget: Nugget,
    run: Range<usize>,
    placed: Vec<Placed>,
    /// A leaf that is read too, and the flakes whose records are in it.
    awaited: Option<(Entry, FlakeSet)>,
}

impl PlannedRead {
    pub(super) fn new(
        base: &Arc<Base>,
        flakes: Range<Flake>,
        may_convert: bool,
        entry_of: impl Fn(Region<'_>, Nugget) -> Option<Entry>,
    ) -> Option<Self> {
        let (view, geometry) = (base.view(), &base.geometry);
        let region = view.region(view.primary().id)?;
        let handle = region.store.queue_handle()?;
        let (mut nuggets, mut transfers, mut end) = (Vec::new(), Vec::new(), 0);
        for (nugget, run) in geometry.split(flakes.clone()) {
            let mut placed = vec![Placed::UNWRITTEN; run.len()];
            let (seen, _, unknown) =
                base.current.look_up(Some(region.id), (nugget, run.clone()), &mut placed);
            let entry = match unknown.is_empty() {
                _ if !Arc::ptr_eq(&seen, &view) => return None,
                true => Entry::default(),
                false => entry_of(region, nugget)?,
            };
            let at_home = unknown & entry.written;
            let needs_leaf = !at_home.is_empty() && entry.has_leaf();
            let leaf = needs_leaf.then(|| view.cache.get(&entry).map(Leaf)).flatten();
            let awaited = (needs_leaf && leaf.is_none()).then_some((entry, at_home));
            let tree = (nugget, &entry, leaf.as_ref());
            place_at_home(geometry, tree, at_home, (run.start, &mut placed));
            for (index, placed) in run.clone().zip(&placed) {
                if at_home.contains(index) || placed.record.seal().is_some() {
                    region
                        .add_transfers(placed.block, end..end + FLAKE_BYTES, &mut transfers)
                        .ok()?;
                }
                end += FLAKE_BYTES;
            }
            nuggets.push(NuggetRead { nugget, run, placed, awaited });
        }
        let mut leaves = Vec::new();
        for NuggetRead { nugget, awaited, .. } in &nuggets {
            let Some((entry, _)) = awaited else { continue };
            let start = geometry.page_start(PageId::above(*nugget, 0), entry.place, 0);
            region.add_transfers(start, end..end + region.page_bytes(entry), &mut leaves).ok()?;
            end += region.page_bytes(entry);
        }
        transfers.append(&mut leaves);
        let (base, region, buffer_bytes) = (base.clone(), region.id, end);
        Some(Self {
            base,
            view,
            region,
            handle,
            flakes,
            may_convert,
            nuggets,
            transfers,
            buffer_bytes,
        })
    }

    /// The [handle](crate::BlockDevice::queue_handle) of the store to read.
    pub fn queue_handle(&self) -> Arc<dyn Any + Send + Sync> {
        self.handle.clone()
    }

    /// The length of the buffer: the data, then room for metadata.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// Each is an offset in the store, and the range of the buffer to fill from there.
    pub fn transfers(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        self.transfers.iter().map(|(block, bytes)| (block.offset_bytes(), bytes.clone()))
    }

    /// Verifies and decrypts, once every transfer has succeeded. If this says yes, `buffer` starts
    /// with the data. If not, none of it may be shown to anyone.
    #[must_use]
    pub fn finish(mut self, buffer: &mut [u8]) -> bool {
        let (data, leaves) = buffer.split_at_mut(self.data_bytes());
        if let Some(region) = self.view.region(self.region) {
            region.store.count_queued(self.transfers.iter().map(|it| it.1.len()).sum(), 0);
        }
        // What a shrink has trimmed meanwhile must not pass for zeros.
        let is_good = self.open(data, leaves).is_some()
            && self.flakes.end <= Flake::end_of(self.base.current.size_bytes());
        if is_good {
            self.base.requests.count_read(data.len());
        }
        is_good
    }

    /// All the steps on this thread, for a read that is counted already.
    pub(super) fn perform(mut self, data: &mut [u8]) -> bool {
        let Some(region) = self.view.region(self.region) else { return false };
        let mut leaves = vec![0; self.buffer_bytes - data.len()];
        let mut areas = [(0, &mut *data), (self.data_bytes(), &mut leaves[..])];
        let reads = self.transfers.iter().map(|(block, bytes)| {
            let (start, rest) = &mut areas[usize::from(bytes.start >= self.data_bytes())];
            let through = rest.split_off_mut(..bytes.end - *start).expect("transfers rise");
            (*block, &mut through[bytes.start - std::mem::replace(start, bytes.end)..])
        });
        region.store.read_many(reads.collect()).is_ok() && self.open(data, &leaves).is_some()
    }

    fn data_bytes(&self) -> usize {
        bytes_of(self.flakes.end - self.flakes.start) as usize
    }

    fn open(&mut self, mut data: &mut [u8], mut leaves: &[u8]) -> Option<()> {
        let region = self.view.region(self.region)?;
        for NuggetRead { nugget, run, placed, awaited } in &mut self.nuggets {
            if let Some((entry, flakes)) = awaited {
                let sealed = leaves.split_off(..region.page_bytes(entry))?;
                let leaf = region.admit_leaf(*nugget, entry, sealed)?;
                let tree = (*nugget, &*entry, Some(&leaf));
                place_at_home(region.geometry(), tree, *flakes, (run.start, placed));
            }
            let part = data.split_off_mut(..run.len() * FLAKE_BYTES)?;
            open(region, *nugget, placed, part).ok()?.then_some(())?;
            if self.may_convert {
                self.base.work.note_read(&*self.base.host, region, *nugget, run.clone(), placed);
            }
        }
        Some(())
    }
}
