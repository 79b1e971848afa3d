//! What is written where, and under which crypt, as the journal and the tree say together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Base;
use super::gaps::unless_unreadable;
use crate::format::Usage;
use crate::journal::Placed;
use crate::store::Region;
use crate::units::{Block, ByteOffset, Flake, FlakeRanges, FlakeSet, Nugget, RegionId};
use crate::{Extent, Result};

/// Keeps one call to `extents` short, however much is written.
const MAX_NUGGETS_MAPPED: usize = 8192;

pub(crate) fn extents(
    base: &Base,
    offset: ByteOffset,
    length_bytes: u64,
    max_extents: usize,
) -> Result<Vec<Extent>> {
    let flakes = base.flakes_of(offset, length_bytes)?;
    let next = |nuggets: &Range<Nugget>| next_used(base, None, nuggets);
    extents_by(base, (flakes, offset, length_bytes), max_extents, next, |it| written(base, it))
}

/// The same for any content, given its [`next_used`] and its [`written`].
pub(crate) fn extents_by(
    base: &Base,
    (flakes, offset, length_bytes): (Range<Flake>, ByteOffset, u64),
    max_extents: usize,
    next_used: impl Fn(&Range<Nugget>) -> Result<Option<Nugget>>,
    written: impl Fn(Nugget) -> Result<FlakeSet>,
) -> Result<Vec<Extent>> {
    let mut extents: Vec<Extent> = Vec::new();
    let mut mapped = offset;
    // Adds an extent up to a flake, and says whether there was room for it.
    let mut extend_to = |flake: Flake, written: bool| {
        let end = flake.start().clamp(mapped, offset + length_bytes);
        let (length_bytes, full) = (end - mapped, extents.len() >= max_extents.max(1));
        match extents.last_mut() {
            _ if length_bytes == 0 => {}
            Some(last) if last.written == written => last.length_bytes += length_bytes,
            _ if full => return false,
            _ => extents.push(Extent { length_bytes, written }),
        }
        mapped = end;
        true
    };

    let mut nuggets = base.geometry.nuggets_of(&flakes);
    'map: for _ in 0..MAX_NUGGETS_MAPPED {
        let Some(nugget) = next_used(&nuggets)? else {
            extend_to(flakes.end, false);
            break;
        };
        let Range { start, end } = base.geometry.flakes_of(nugget);
        for run in written(nugget)?.runs() {
            if !(extend_to(start + run.start, false) && extend_to(start + run.end, true)) {
                break 'map;
            }
        }
        if !extend_to(end, false) {
            break;
        }
        nuggets.start = nugget + 1;
    }
    Ok(extents)
}

/// The first of `nuggets` that may have written flakes in a region, by default the primary.
pub(crate) fn next_used(
    base: &Base,
    region: Option<RegionId>,
    nuggets: &Range<Nugget>,
) -> Result<Option<Nugget>> {
    if nuggets.is_empty() {
        return Ok(None);
    }
    let current = base.current.lock();
    let view = Arc::clone(current.view());
    let Some(region) = region.map_or_else(|| Some(view.primary()), |id| view.region(id)) else {
        return Ok(None);
    };
    let changed = current.journal.next_changed(region.id, nuggets.clone());
    drop(current);
    Ok(region.next_written(&(nuggets.start..changed.unwrap_or(nuggets.end)))?.or(changed))
}

/// The flakes of a nugget that are written or lost.
pub(crate) fn written(base: &Base, nugget: Nugget) -> Result<FlakeSet> {
    base.tree.retry_without_checkpoint(|| {
        let current = base.current.lock();
        let view = Arc::clone(current.view());
        let region = view.primary();
        let [surely, possibly] = [FlakeSet::EMPTY, base.geometry.all_flakes()]
            .map(|in_tree| current.journal.written(region.id, nugget, in_tree));
        drop(current);
        Ok(surely | (possibly & region.entry(nugget)?.written))
    })
}

/// The root's count of `nuggets`, corrected for the overlay. The caller holds the tree lock.
pub(crate) fn usage(
    base: &Base,
    region: Region<'_>,
    (nuggets, counted): (Range<Nugget>, &Usage),
) -> Result<Usage> {
    let mut usage = counted.clone();
    let mut replaced: BTreeMap<Nugget, FlakeSet> = BTreeMap::new();
    let mut trims = FlakeRanges::default();
    let root = &region.view.root;
    if root.span_bytes > root.size_bytes {
        trims.insert(Flake::end_of(root.size_bytes)..Flake::end_of(root.span_bytes));
    }
    let trimmed = |trims: &FlakeRanges, nugget| base.geometry.flakes_in(nugget, trims);
    for generation in base.current.lock().journal.generations() {
        for (&nugget, delta) in generation.region(region.id).deltas.range(nuggets.clone()) {
            let newer = replaced.entry(nugget).or_default();
            let hidden = *newer | trimmed(&trims, nugget);
            let seals = delta.iter().filter(|&(index, _)| !hidden.contains(index));
            seals
                .filter_map(|(_, placed)| placed.record.seal())
                .for_each(|seal| usage.add_kind(seal.kind(), 1));
            *newer |= delta.present();
        }
        trims.extend(generation.trims.iter().cloned());
    }

    let Range { start: mut next, end } = nuggets;
    loop {
        let changed = replaced.range(next..).next().map(|(&nugget, _)| nugget);
        let end = changed.unwrap_or(end);
        let Some(nugget) = region.next_trimmed(&trims, next..end)?.or(changed) else {
            return Ok(usage);
        };
        next = nugget + 1;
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
