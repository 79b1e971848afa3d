//! What is written where, and under which crypt, as the journal and the tree say together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::base::Base;
use super::gaps::unless_unreadable;
use crate::format::root::Usage;
use crate::journal::generation::Placed;
use crate::range_set::RangeSet;
use crate::store::region::Region;
use crate::units::{Block, FlakeSet, Nugget, RegionId, bytes_of};
use crate::{Extent, Result};

/// Keeps one call to `extents` short, however much is written.
const MAX_NUGGETS_MAPPED: usize = 8192;

pub(crate) fn extents(
    base: &Base,
    offset_bytes: u64,
    length_bytes: u64,
    max_extents: usize,
) -> Result<Vec<Extent>> {
    let flakes = base.flakes_of(offset_bytes, length_bytes)?;
    let mut extents: Vec<Extent> = Vec::new();
    let mut mapped_bytes = offset_bytes;
    // Adds an extent up to a flake, and says whether there was room for it.
    let mut extend_to = |flake: u64, written: bool| {
        let end_bytes = bytes_of(flake).clamp(mapped_bytes, offset_bytes + length_bytes);
        let (length_bytes, full) = (end_bytes - mapped_bytes, extents.len() >= max_extents.max(1));
        match extents.last_mut() {
            _ if length_bytes == 0 => {}
            Some(last) if last.written == written => last.length_bytes += length_bytes,
            _ if full => return false,
            _ => extents.push(Extent { length_bytes, written }),
        }
        mapped_bytes = end_bytes;
        true
    };

    let mut nuggets = base.geometry.nuggets_of(&flakes);
    'map: for _ in 0..MAX_NUGGETS_MAPPED {
        let Some(nugget) = next_used(base, None, &nuggets)? else {
            extend_to(flakes.end, false);
            break;
        };
        let Range { start, end } = base.geometry.flakes_of(nugget);
        for run in base.tree.retry_without_checkpoint(|| written(base, nugget))?.runs() {
            if !(extend_to(start + run.start as u64, false)
                && extend_to(start + run.end as u64, true))
            {
                break 'map;
            }
        }
        if !extend_to(end, false) {
            break;
        }
        nuggets.start = nugget.0 + 1;
    }
    Ok(extents)
}

/// The first of `nuggets` that may have written flakes in a region, by default the primary.
pub(crate) fn next_used(
    base: &Base,
    region: Option<RegionId>,
    nuggets: &Range<u32>,
) -> Result<Option<Nugget>> {
    if nuggets.is_empty() {
        return Ok(None);
    }
    let current = base.current.lock();
    let view = Arc::clone(current.view());
    let Some(region) = region.map_or_else(|| Some(view.primary()), |id| view.region(id)) else {
        return Ok(None);
    };
    let window = Nugget(nuggets.start)..Nugget(nuggets.end);
    let changed = current.journal.next_changed(region.id, window.clone());
    drop(current);
    Ok(region.next_written(&(nuggets.start..changed.unwrap_or(window.end).0))?.or(changed))
}

/// The flakes of a nugget that are written or lost.
pub(crate) fn written(base: &Base, nugget: Nugget) -> Result<FlakeSet> {
    let current = base.current.lock();
    let view = Arc::clone(current.view());
    let region = view.primary();
    let through_overlay = |in_tree| current.journal.written(region.id, nugget, in_tree);
    let (surely, possibly) =
        (through_overlay(FlakeSet::EMPTY), through_overlay(base.geometry.all_flakes()));
    drop(current);
    Ok(surely | (possibly & region.entry(nugget)?.written))
}

/// The root's count, corrected for the overlay. The caller holds the tree lock.
pub(crate) fn usage(base: &Base, region: Region<'_>) -> Result<Usage> {
    let mut usage = region.root.usage.clone();
    let mut replaced: BTreeMap<Nugget, FlakeSet> = BTreeMap::new();
    let mut trims = RangeSet::default();
    let root = &region.view.root;
    if root.span_bytes > root.size_bytes {
        trims.insert(root.size_bytes / bytes_of(1)..root.span_bytes / bytes_of(1));
    }
    let trimmed = |trims: &RangeSet, nugget| base.geometry.flakes_in(nugget, trims);
    for generation in base.current.lock().journal.generations() {
        for (&nugget, delta) in &generation.region(region.id).deltas {
            let newer = replaced.entry(nugget).or_default();
            let hidden = *newer | trimmed(&trims, nugget);
            let seals = delta.iter().filter(|&(index, _)| !hidden.contains(index));
            seals
                .filter_map(|(_, placed)| placed.record.seal())
                .for_each(|seal| usage.add_kind(seal.kind(), 1));
            *newer |= delta.present();
        }
        generation.trims.within(0..u64::MAX).for_each(|flakes| trims.insert(flakes));
    }

    let (mut next, count) = (0, base.geometry.nugget_count(root.span_bytes));
    loop {
        let changed = replaced.range(Nugget(next)..).next().map(|(&nugget, _)| nugget);
        let end = changed.map_or(count, |nugget| nugget.0);
        let Some(nugget) = region.next_trimmed(&trims, next..end)?.or(changed) else {
            return Ok(usage);
        };
        next = nugget.0 + 1;
        let entry = match region.entry(nugget) {
            Err(error) if error.is_local() => continue,
            entry => entry?,
        };
        let gone = entry.written
            & (replaced.get(&nugget).copied().unwrap_or_default() | trimmed(&trims, nugget));
        let is_uniform = entry.tagless == 0 || usize::from(entry.tagless) == entry.written.len();
        if let Some(crypt) = entry.sole_crypt.filter(|_| is_uniform) {
            let flakes = -(gone.len() as i64);
            usage.add(crypt, flakes, if entry.tagless == 0 { 0 } else { flakes });
        } else if !gone.is_empty()
            && let Some(leaf) = unless_unreadable(region.leaf(nugget, &entry))?
        {
            for record in gone.iter().map(|index| leaf.record(&base.geometry, index)) {
                record.seal().inspect(|seal| usage.add_kind(seal.kind(), -1));
            }
        }
    }
}

/// Where the slots would start in which recent writes to these nuggets lie, if they went straight
/// home.
pub(crate) fn recent_homes(
    base: &Base,
    region: RegionId,
    is_wanted: impl Fn(Nugget) -> bool,
) -> FxHashMap<Block, Nugget> {
    let mut starts = FxHashMap::default();
    for generation in base.current.lock().journal.generations() {
        for (&nugget, delta) in
            generation.region(region).deltas.iter().filter(|it| is_wanted(*it.0))
        {
            let start =
                |(index, placed): (usize, &Placed)| placed.block.0.wrapping_sub(index as u64);
            starts.extend(delta.iter().map(|flake| (Block(start(flake)), nugget)));
        }
    }
    starts
}
