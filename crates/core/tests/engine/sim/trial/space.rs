//! A host that fills and empties.

use std::collections::BTreeSet;
use std::sync::Arc;

use flexcrypt_core::{ErrorKind, Volume};

use super::case::Case;
use super::{Outcome, Row, Rule, work};
use crate::rig::{self, BLOCK, BLOCK_BYTES, SECOND_STORE, layout};

pub const STEPS: &[Row] = &[
    ("fill the host", 10, fill_host),
    ("empty the host", 2, empty_host),
    ("delete on a full host", 3, delete),
    ("open again and again on a full host", 2, open_often),
    ("close on a full host, and zero a block of a copy", 3, close_and_zero),
];

/// A delete of fewer written flakes may free only spare slots and journal, which stay allocated.
const TELLING_FLAKES: usize = 20;

/// Some room may be left. Or a neighbour takes whatever is freed, at once, against which only
/// reservations help.
fn fill_host(case: &mut Case) -> Outcome {
    let reserves = case.reservations_hold;
    let (room, greedy) = (case.rng.pick(&[0, 0, 0, 1, 3, 10, 40]), case.rng.one_in(3) && reserves);
    let capacity = Some(case.rig.device.allocated().len() as u64 + room);
    case.note(format_args!("room for {room} blocks; greedy: {greedy}; reserves: {reserves}"));
    case.rig.device.behave(|it| (it.capacity_blocks, it.full) = (capacity, greedy));
    Ok(())
}

pub fn empty_host(case: &mut Case) -> Outcome {
    case.rig.device.behave(|it| (it.capacity_blocks, it.full) = (None, false));
    Ok(())
}

fn leave_only_a_full_host(case: &mut Case) -> Outcome {
    case.settle()?;
    if case.host_is_tight() { Ok(()) } else { fill_host(case) }
}

/// Flushes small changes, which may fill both halves of the log.
fn struggle(case: &mut Case, odds_of_filling: u64) -> Outcome {
    let rounds = if case.rng.one_in(odds_of_filling) { 130 } else { case.rng.below(4) };
    let last = case.volume().size_bytes() - BLOCK_BYTES;
    let mut done = 0;
    let flushed = case.attempt("trims and flushes", |volume| {
        (0..rounds).try_for_each(|_| {
            volume.zero(last, BLOCK_BYTES)?;
            done += 1;
            volume.flush()
        })
    })?;
    case.note(format_args!("{done} of {rounds} went through"));
    if done > 0 {
        case.model.zero(last..last + BLOCK_BYTES);
        flushed.inspect(|()| case.model.flush());
    }
    case.attempt("tick", Volume::tick).map(drop)
}

/// The allocated blocks past the log. The ballast before it comes and goes, and outweighs the data
/// of so small a volume.
fn region_blocks(case: &Case) -> BTreeSet<u64> {
    let is_past_log = |block: &&u64| *block % SECOND_STORE >= layout::log(64).end;
    case.rig.device.allocated().iter().filter(is_past_log).copied().collect()
}

fn delete(case: &mut Case) -> Outcome {
    leave_only_a_full_host(case)?;
    struggle(case, 8)?;
    let size_bytes = case.volume().size_bytes();
    let range = case.rng.pick(&[0, 0, 8 * BLOCK_BYTES]).min(size_bytes)..size_bytes;
    let written = case.model.current().nonzero(&range).count();
    let (volume, before) = (case.volume(), region_blocks(case));
    Rule::DeletingFrees.needs("trim", volume.zero(range.start, range.end - range.start))?;
    Rule::DeletingFrees.needs("flush", volume.flush())?;
    // What the background thread does, which only logs its failures.
    for _ in 0..3 {
        Rule::DeletingFrees.needs("tick", volume.tick())?;
        while volume.step().unwrap_or(false) {}
    }
    let after = region_blocks(case);
    let (freed, taken) = (before.difference(&after).count(), after.difference(&before).count());
    case.note(format_args!("{written} flakes in {range:?}: {freed} blocks freed, {taken} taken"));
    case.model.zero(range);
    case.model.flush();
    if written >= TELLING_FLAKES {
        case.events.push("delete on a full host");
        // Without reservations, this checkpoint pays for the pages of earlier writes.
        if freed <= if case.reservations_hold { taken } else { 0 } {
            return Rule::DeletingFrees.broken("nothing was freed");
        }
    }
    Ok(())
}

fn open_often(case: &mut Case) -> Outcome {
    leave_only_a_full_host(case)?;
    struggle(case, 3)?;
    work::flush(case)?;
    // The larger number outlasts an empty log.
    let times = if case.rng.one_in(50) { 140 } else { 10 };
    let (size_bytes, closes) = (case.volume().size_bytes(), case.rng.one_in(2));
    case.note(format_args!("{times} times; closing: {closes}"));
    for _ in 0..times {
        if let Some(volume) = case.volume.take().filter(|_| closes) {
            Rule::OpensWhenFull.needs("close", volume.close())?;
        }
        case.volume = Some(Rule::OpensWhenFull.needs("open", case.open(false))?);
    }
    case.events.push("many opens on a full host");
    case.volume = None;
    case.reopen(size_bytes)
}

fn close_and_zero(case: &mut Case) -> Outcome {
    leave_only_a_full_host(case)?;
    work::write(case)?;
    case.rig.device.take_log();
    if case.volume().close().is_err() {
        return case.restart();
    }
    case.model.flush();
    let (mut blocks, mut image) = (case.rig.device.take_log().written, case.rig.device.cut());
    if blocks.is_empty() || case.rng.one_in(3) {
        blocks = image.used_blocks();
    }
    let last_commit = blocks.iter().rfind(|block| layout::log(64).contains(block));
    let block = last_commit.copied().filter(|_| case.rng.one_in(2));
    let block = block.unwrap_or_else(|| case.rng.pick(&blocks));
    case.note(format_args!("closed; block {block} is zeroed"));
    case.events.push("block zeroed after a close on a full host");
    image.set_block(block, Arc::new([0; BLOCK]));

    let intact = case.rig.clone();
    case.rig = intact.with_image(image);
    let opened = case.open(true);
    case.rig = intact;
    match opened {
        Ok(volume) => expect_right_bytes_or_errors(case, &volume)?,
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::RolledBack) => {}
        Err(error) => return Rule::NoSilentLoss.needs("open", Err(error)),
    }
    case.restart()
}

fn expect_right_bytes_or_errors(case: &Case, volume: &Volume) -> Outcome {
    for flake in 0..volume.size_bytes() / BLOCK_BYTES {
        let found = rig::read(volume, flake * BLOCK_BYTES..(flake + 1) * BLOCK_BYTES);
        if found.is_ok_and(|found| found != case.model.current().flake(flake)) {
            return Rule::NoSilentLoss.broken(format_args!("flake {flake} reads wrongly"));
        }
    }
    Ok(())
}
