//! Stores and blocks from another time, a fork or another volume. One good copy of everything is
//! always left, and the engine must not destroy it.

use std::sync::{Arc, LazyLock};

use flexcrypt_core::{RegionStatus, Result, Volume};

use super::case::{Case, is_complete};
use super::{Outcome, Row, Rule, work};
use crate::rig::{BLOCK, BLOCK_BYTES, Image, Rig, Rng, blocks_of, layout, secret, tiny_format};
use crate::sim::settings::store_of;

pub const STALE_STORES: &[Row] = &[
    ("copy the stores", 5, keep),
    ("put an old store back", 8, put_back),
    ("spoil a block of one store, and check", 2, spoil),
    ("drop a region", 3, work::drop_region),
];

pub const FOREIGN_BLOCKS: &[Row] = &[("copy the stores", 4, keep), ("graft blocks", 8, graft)];

/// The copies that were taken, and what was done with them.
#[derive(Default)]
pub struct Shelf {
    /// With the regions at the time.
    kept: Vec<(Image, Vec<RegionStatus>)>,
    pub replaced: Option<Replaced>,
    /// From now on the other store may have the only good copy of some block.
    spoiled: Option<usize>,
}

/// A store that an old copy has replaced, and that has not been refilled since.
pub struct Replaced {
    pub store: usize,
    /// A copy that needs no partner opens as the volume once was, which only a counter could tell.
    pub knows_its_partner: bool,
}

impl Shelf {
    pub fn learn(&mut self, regions: &[RegionStatus]) {
        self.replaced.take_if(|replaced| is_complete_in(regions, replaced.store));
    }
}

fn is_complete_in(regions: &[RegionStatus], store: usize) -> bool {
    regions.iter().any(|region| store_of(region) == Some(store) && is_complete(region))
}

fn keep(case: &mut Case) -> Outcome {
    let regions = case.regions()?;
    case.shelf.kept.push((case.rig.device.copy(), regions));
    Ok(())
}

/// An earlier copy, or else one that is about to be just one commit behind.
fn old_copy(case: &mut Case) -> Outcome<(Image, Vec<RegionStatus>)> {
    if !case.shelf.kept.is_empty() && !case.rng.one_in(3) {
        return Ok(case.rng.pick(&case.shelf.kept));
    }
    case.note(format_args!("the copy is taken now"));
    let copy = (case.rig.device.copy(), case.regions()?);
    work::write(case)?;
    Ok(copy)
}

/// Picks a store whose partner holds everything.
fn expendable_store(case: &mut Case) -> Outcome<Option<usize>> {
    case.settle()?;
    let store = case.shelf.spoiled.unwrap_or(case.rng.pick(&[0, 1]));
    Ok(is_complete_in(&case.regions()?, 1 - store).then_some(store))
}

/// Closes the volume, or flushes and kills it. Gives its size, unless that failed.
fn put_away(case: &mut Case, closes: bool) -> Outcome<Option<u64>> {
    let done = match closes {
        true => work::make_durable(case, "close", Volume::close)?,
        false => work::flush(case)?,
    };
    if !done {
        return case.restart().map(|()| None);
    }
    Ok(case.volume.take().map(|volume| volume.size_bytes()))
}

fn put_back(case: &mut Case) -> Outcome {
    let Some(store) = expendable_store(case)? else { return Ok(()) };
    let ((old, regions), closes) = (old_copy(case)?, case.rng.one_in(2));
    let Some(size_bytes) = put_away(case, closes)? else { return Ok(()) };
    let mut image = case.rig.device.copy();
    image.replace_store(store, &old);
    image.way.store = case.rng.pick(&[0, 1]);
    case.note(format_args!("store {store} is replaced; opening through {}", image.way.store));
    case.events.push("old store put back");
    case.reservations_hold = false;
    case.rig.device.behave(|behaviour| behaviour.full = false);
    let knows_its_partner = is_complete_in(&regions, 0) && is_complete_in(&regions, 1);
    (case.shelf.replaced, case.is_pristine) = (Some(Replaced { store, knows_its_partner }), false);
    case.replace_image(image);
    case.reopen(size_bytes)
}

/// Damage that nothing has read may be all that a drop leaves, so a check comes at once.
fn spoil(case: &mut Case) -> Outcome {
    let Some(store) = expendable_store(case)? else { return Ok(()) };
    if !is_complete_in(&case.regions()?, store) || !work::checkpoint(case)? {
        return Ok(());
    }
    let Some(size_bytes) = put_away(case, true)? else { return Ok(()) };
    let (mut image, own) = (case.rig.device.copy(), blocks_of(store));
    let mut blocks = image.used_blocks();
    blocks.retain(|block| (own.start + layout::log(64).end..own.end).contains(block));
    if !blocks.is_empty() {
        let block = case.rng.pick(&blocks);
        case.note(format_args!("block {} of store {store}", block - own.start));
        case.events.push("block of a mirror spoiled");
        image.set_block(block, Arc::new([0x77; BLOCK]));
        (case.shelf.spoiled, case.is_pristine) = (Some(store), false);
    }
    case.replace_image(image);
    case.reopen(size_bytes)?;
    case.attempt("check", |volume| volume.check(&mut |_, _| Ok(()))).map(drop)
}

/// Gives a volume a history of its own, so that its versions may run ahead of the original's.
fn diverge(volume: &Volume, rng: &mut Rng) -> Result<()> {
    for _ in 0..rng.within(1..7) {
        let (slot, key) = secret(254);
        match rng.below(8) {
            0 | 1 => volume.set_key_slot(2, Some((&slot, &key)))?,
            // It is refused while an earlier one is under way.
            2 => _ = volume.rekey(&[(0, &secret(work::own_secret(volume)).1)]),
            3 => volume.zero(0, 4 * BLOCK_BYTES).and_then(|()| volume.flush())?,
            4 => volume.write(0, &[0xf0; BLOCK]).and_then(|()| volume.flush())?,
            _ => volume.write(0, &[0xf1; 2 * BLOCK]).and_then(|()| volume.checkpoint())?,
        }
    }
    if rng.one_in(2) { volume.close() } else { Ok(()) }
}

/// Other volumes with the same passphrase.
static STRANGERS: LazyLock<Vec<Image>> = LazyLock::new(|| {
    let stranger = |seed| {
        let rig = Rig::new(tiny_format(40 * BLOCK_BYTES), u64::MAX - seed);
        rig.create().and_then(|volume| diverge(&volume, &mut Rng::new(seed))).unwrap();
        rig.device.copy()
    };
    (0..32).map(stranger).collect()
});

/// Where grafts come from, and the first block there of the store that stands for `store`.
fn donor(case: &mut Case, store: usize) -> Outcome<(Image, u64)> {
    let origin = case.rng.pick(&["another volume", "the past", "a fork", "a fork"]);
    case.note(format_args!("from {origin}"));
    if origin == "another volume" {
        return Ok((case.rng.pick(&STRANGERS), 0));
    }
    let mut image = old_copy(case)?.0;
    if origin == "a fork" {
        let fork = case.rig.with_image(image);
        // A copy that was taken amid errors may need more of its owner than this.
        if fork.open().and_then(|volume| diverge(&volume, &mut case.rng)).is_ok() {
            case.events.push("fork");
        }
        image = fork.device.copy();
    }
    Ok((image, blocks_of(store).start))
}

/// Replaces one header, one root, a part of an empty log, or several of these. If the volume is
/// then refused, it must be whole once the blocks are put right.
fn graft(case: &mut Case) -> Outcome {
    case.settle()?;
    let store = case.rig.device.way().store;
    let (donor, donor_start) = donor(case, store)?;
    // Until the original has a root of its own, a fork is simply its future.
    if !(work::try_write(case)? && work::checkpoint(case)?) {
        return Ok(());
    }
    let closes = case.rng.one_in(2);
    let Some(size_bytes) = put_away(case, closes)? else { return Ok(()) };

    let (log, parts) = (layout::log(64), case.rng.within(1..10).min(7));
    let side = case.rng.pick(&[0, 1]);
    let (header, root) =
        (layout::HEADERS[side], layout::ROOTS[side ^ usize::from(case.rng.one_in(4))]);
    let half = case.rng.pick(&[log.start, log.start + 64]);
    let commits = case.rng.pick(&[log, half..half + 1, half + 1..half + 64]);
    let ranges = [header..header + 1, root..root + 1, commits].into_iter().enumerate();
    let ranges: Vec<_> = ranges.filter(|(bit, _)| parts >> bit & 1 == 1).map(|it| it.1).collect();
    case.note(format_args!("blocks {ranges:?} of store {store}"));
    let graft_from = |case: &mut Case, from: &Image, from_start: u64| {
        let mut image = case.rig.device.copy();
        for block in ranges.iter().cloned().flatten() {
            image.set_block(blocks_of(store).start + block, from.block(from_start + block).clone());
        }
        case.replace_image(image);
    };
    let original = case.rig.device.copy();
    graft_from(case, &donor, donor_start);
    case.is_pristine = false;
    if let (Ok(volume), _) = case.watch("open", |case| case.open(false)) {
        case.events.push("graft overcome");
        return case.admit(volume, size_bytes);
    }
    case.events.push("graft refused");
    case.note(format_args!("the blocks are put right"));
    graft_from(case, &original, blocks_of(store).start);
    let volume = Rule::ReadsBack.needs("open", case.open(false))?;
    case.admit(volume, size_bytes)
}
