//! Growing and shrinking, while the volume serves I/O.
//!
//! Either takes effect with one new root. Growing only appends blocks. After shrinking, the regions
//! still *span* the old size, since nuggets that stay may have moved to slots in the tail. Compacting
//! trades those for the slots of nuggets that went, with ordinary moves, and then cuts the tail off.
//! Every state on the way is a valid volume, and background work finishes what a crash interrupts.

use std::sync::atomic::Ordering::Relaxed;

use super::Volume;
use super::room::Need;
use crate::Result;
use crate::format::commit::Change;
use crate::format::layout::largest_fitting;
use crate::format::root::Root;
use crate::keys::Keycounts;
use crate::region::Region;
use crate::tree_writer::TreeWriter;
use crate::units::{Nugget, RegionId, Slot, bytes_of};
use crate::view::View;

impl Volume {
    /// Changes the size that clients see. New space reads as zeros. Shrinking destroys what lies
    /// past the new end.
    ///
    /// # Errors
    /// If the size is not a positive multiple of 4096, or a store cannot grow or fails.
    pub fn resize(&self, size_bytes: u64) -> Result<()> {
        self.geometry.check_size(size_bytes)?;
        let _admin = self.admin.lock();
        self.state.lock().check_writable()?;
        self.compact()?;
        let old_bytes = self.size_bytes();
        // A write that is under way must not end up past the end.
        let writers = (size_bytes < old_bytes).then(|| self.ranges.lock_all());
        let outcome = self.replace_root(|view| {
            if size_bytes < old_bytes {
                self.cut(&mut view.root, size_bytes);
                return Ok(());
            }
            self.extend(&mut view.root, size_bytes)?;
            view.regions().try_for_each(|region| {
                region.store.grow_to(region.root.end_block())?;
                if view.root.preallocated { region.reserve_fixed() } else { Ok(()) }
            })
        });
        self.size_bytes.store(self.view().root.size_bytes, Relaxed);
        drop(writers);
        outcome?;
        self.change_header(|_| Ok(()))?;
        self.compact()
    }

    /// The largest size that fits the stores as they are now, as after a device has grown. It is
    /// never less than the present size.
    ///
    /// # Errors
    /// If a store fails.
    pub fn largest_size_bytes(&self) -> Result<u64> {
        let view = self.view();
        let rooms = view
            .stores()
            .map(|(id, store)| Ok((id, store.size_bytes()?)))
            .collect::<Result<Vec<_>>>()?;
        let fits = |size_bytes| {
            let mut root = view.root.clone();
            self.extend(&mut root, size_bytes).is_ok()
                && root.regions.iter().flatten().all(|region| {
                    rooms.iter().all(|&(id, room)| {
                        id != region.store || bytes_of(region.end_block()) <= room
                    })
                })
        };
        let largest = largest_fitting(self.geometry.max_size_bytes(), fits);
        Ok(largest.unwrap_or(0).max(view.root.size_bytes))
    }

    fn extend(&self, root: &mut Root, size_bytes: u64) -> Result<()> {
        (root.size_bytes, root.span_bytes) = (size_bytes, size_bytes);
        for id in RegionId::ALL {
            let Some(region) = root.region(id) else { continue };
            let mut extents = region.extents.clone();
            let more = self.geometry.region_blocks(size_bytes).saturating_sub(region.blocks());
            root.allocate(&self.geometry, region.store, more, &mut extents)?;
            root.region_mut(id).extents = extents;
        }
        Ok(())
    }

    fn cut(&self, root: &mut Root, size_bytes: u64) {
        root.size_bytes = size_bytes;
        root.pins = root.pins.with(size_bytes / bytes_of(1)..u64::MAX, None);
        let count = self.geometry.nugget_count(size_bytes);
        if let Some(sweep) = root.sweep.take() {
            root.start_sweep(sweep.cursor.min(count)..sweep.nuggets.end.min(count), sweep.converge);
        }
    }

    /// Makes the regions span no more than the size. The caller holds the admin lock.
    pub(super) fn compact(&self) -> Result<()> {
        let Root { size_bytes, span_bytes, .. } = self.view().root;
        if span_bytes == size_bytes {
            return Ok(());
        }
        let tail = size_bytes / bytes_of(1)..span_bytes / bytes_of(1);
        self.check_branches_over(&tail)?;
        self.transact(Vec::new(), Some(tail))?;

        let kept = self.geometry.nugget_count(size_bytes);
        let mut cursors = RegionId::ALL.map(|_| Cursors { kept: 0, gone: kept });
        let _writers = loop {
            let writers = self.quiesce()?;
            let view = self.view();
            let mut moves = Vec::new();
            for region in view.regions() {
                cursors[region.id.index()].trade(region, &mut moves)?;
            }
            if moves.is_empty() {
                break writers;
            }
            for change in &moves {
                if let Change::Move { region, nugget, slot } = *change
                    && let Some(region) = view.region(region).filter(|_| nugget.0 < kept)
                {
                    Need::Slot(region.id, slot).reserve(region)?;
                }
            }
            let mut state = self.state.lock();
            moves.into_iter().for_each(|change| state.record(change));
            state.published += 1;
            state.recount_free_slots();
        };

        let before = self.view();
        self.replace_root(|view| {
            view.root.span_bytes = size_bytes;
            for id in RegionId::ALL.into_iter().filter(|&id| before.root.region(id).is_some()) {
                if let Some(region) = before.region(id) {
                    let mut tree = TreeWriter::new(region, Keycounts::random(&*self.host)?);
                    tree.cut_after(region, Nugget(kept - 1))?;
                    view.root.region_mut(id).top = tree.finish(region)?;
                }
                view.root.region_mut(id).split_off(self.geometry.region_blocks(size_bytes));
            }
            Ok(())
        })?;
        self.give_back_tails(&before, size_bytes)
    }

    fn give_back_tails(&self, before: &View, size_bytes: u64) -> Result<()> {
        for (id, store) in before.stores() {
            let in_store = before.regions().filter(|region| region.root.store == id);
            let blocks = self.geometry.region_blocks(size_bytes);
            let tails: Vec<_> =
                in_store.flat_map(|region| region.root.clone().split_off(blocks)).collect();
            self.give_back(store, &tails)?;
        }
        Ok(())
    }
}

/// How far the search has come, among the nuggets that stay and those that went.
struct Cursors {
    kept: u32,
    gone: u32,
}

impl Cursors {
    /// Plans one generation's worth of moves in a region whose tree is up to date. With none left,
    /// no nugget that went holds a slot below the new end; so those that stay, and the spare ones,
    /// hold all of these.
    fn trade(&mut self, region: Region<'_>, moves: &mut Vec<Change>) -> Result<()> {
        let (geometry, root) = (region.geometry(), &region.view.root);
        let (kept, span) =
            (geometry.nugget_count(root.size_bytes), geometry.nugget_count(root.span_bytes));
        let is_low = |slot: Slot| slot < geometry.first_slot(Nugget(kept));
        let find = |cursor: &mut u32, end: u32, low: bool| -> Result<Option<Nugget>> {
            while let Some(nugget) = region.next_touched(&(*cursor..end))? {
                *cursor = nugget.0 + 1;
                if is_low(region.entry(nugget)?.home(geometry, nugget)) == low {
                    return Ok(Some(nugget));
                }
            }
            *cursor = end;
            Ok(None)
        };

        let mut planned = Vec::new();
        // Writers may have moved a nugget to the tail behind the cursor, so it goes round again.
        for from_the_start in [false, true] {
            if from_the_start && planned.is_empty() {
                self.kept = 0;
            } else if from_the_start {
                break;
            }
            for &slot in &region.root.spare {
                if planned.len() == geometry.journal().spare_slots as usize {
                    break;
                }
                let found = if is_low(slot) {
                    find(&mut self.kept, kept, false)
                } else {
                    find(&mut self.gone, span, true)
                };
                planned.extend(found?.map(|nugget| Change::Move {
                    region: region.id,
                    nugget,
                    slot,
                }));
            }
        }
        moves.append(&mut planned);
        Ok(())
    }
}
