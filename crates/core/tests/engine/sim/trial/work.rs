//! The commands and background jobs that troubles strike.

use flexcrypt_core::{CounterPolicy, ErrorKind, Integrity, Result, Switch, Volume};

use super::case::{Case, MAX_FLAKES, is_complete};
use super::{Outcome, Row, Rule, Trouble, errors};
use crate::rig::{self, BLOCK_BYTES, Image, Pieces, link, secret};
use crate::sim::settings::store_of;

pub const STEPS: &[Row] = &[
    ("write", 14, write),
    ("trim", 4, trim),
    ("read", 2, read),
    ("flush", 6, |case| flush(case).map(drop)),
    ("checkpoint", 2, |case| checkpoint(case).map(drop)),
    ("background work", 3, work_in_background),
    ("close and open", 2, close),
    ("kill and open", 1, Case::restart),
    ("check", 1, check),
    ("repair", 1, repair),
    ("switch", 1, switch),
    ("rekey", 2, rekey),
    ("change a key", 1, change_key),
    ("resize", 2, resize),
    ("add a mirror", 2, |case| add_mirror(case, false)),
    ("drop a region", 2, drop_region),
    ("convert", 3, |case| case.attempt("convert", Volume::convert_step).map(drop)),
    ("finish the sweep", 3, finish_sweep),
    ("back up and restore", 1, back_up),
];

/// Steps that leave work for the background.
pub const JOBS: [fn(&mut Case) -> Outcome; 5] =
    [write, |case| flush(case).map(drop), switch, rekey, |case| add_mirror(case, false)];

/// Far more steps than any sweep of a volume this small needs.
const MAX_SWEEP_STEPS: usize = 1000;

pub fn create(case: &mut Case, troubles: &[Trouble]) -> Outcome {
    let needs_mirror = troubles.contains(&Trouble::StaleStores);
    let (format, cache_bytes) = (&case.rig.format, case.rig.access.cache_bytes);
    let (size_bytes, integrity) = (format.size_bytes, format.integrity);
    let filled = case.rng.pick(&[0, size_bytes / 2, size_bytes, size_bytes]);
    case.story
        .push(format!("create {size_bytes}, {integrity:?}, cache {cache_bytes}, fill {filled}"));
    let volume = Rule::FailsForCause.needs("create", case.rig.create())?;
    let data = case.data.bytes(&mut case.rng, filled);
    Rule::FailsForCause.needs("fill", volume.write(0, &data).and_then(|()| volume.flush()))?;
    case.model.write(0, &data);
    case.model.flush();
    case.volume = Some(volume);
    // With a counter every open makes a commit. Forks would move it, though.
    if !troubles.contains(&Trouble::ForeignBlocks) && case.rng.one_in(3) {
        case.attempt("attach", |volume| volume.attach_counter(link("sim:first", 0), false))?;
    }
    if needs_mirror || case.rng.one_in(6) {
        add_mirror(case, needs_mirror)?;
        finish_sweep(case)?;
    }
    Ok(())
}

pub fn write(case: &mut Case) -> Outcome {
    try_write(case).map(drop)
}

/// Short enough to be all or nothing. Says whether it was accepted.
pub fn try_write(case: &mut Case) -> Outcome<bool> {
    let size_bytes = case.volume().size_bytes();
    let unit = case.rng.pick(&[512, BLOCK_BYTES, BLOCK_BYTES, 4 * BLOCK_BYTES]);
    let start = case.rng.below(size_bytes) / unit * unit;
    let length = (case.rng.pick(&[1, 1, 2, 4, 4, 6]) * BLOCK_BYTES).min(size_bytes - start);
    let data = case.data.bytes(&mut case.rng, length);
    case.note(format_args!("{length} bytes at {start}"));
    let written = case.attempt("write", |volume| volume.write(start, &data))?;
    Ok(written.inspect(|()| case.model.write(start, &data)).is_some())
}

pub fn trim(case: &mut Case) -> Outcome {
    let size_bytes = case.volume().size_bytes();
    let start = case.rng.below(size_bytes / BLOCK_BYTES) * BLOCK_BYTES;
    let length = (case.rng.pick(&[1, 1, 4, 9]) * BLOCK_BYTES).min(size_bytes - start);
    case.note(format_args!("{length} bytes at {start}"));
    if case.attempt("trim", |volume| volume.zero(start, length))?.is_some() {
        case.model.zero(start..start + length);
    }
    Ok(())
}

fn read(case: &mut Case) -> Outcome {
    let size_bytes = case.volume().size_bytes();
    let range = case.rng.below(size_bytes)..size_bytes;
    match case.attempt("read", |volume| rig::read(volume, range.clone()))? {
        Some(found) if found != case.model.current().bytes(range.clone()) => {
            Rule::ReadsBack.broken(format_args!("wrong bytes in {range:?}"))
        }
        _ => Ok(()),
    }
}

/// Says whether the call succeeded.
pub fn make_durable(
    case: &mut Case,
    name: &'static str,
    call: impl FnOnce(&Volume) -> Result<()>,
) -> Outcome<bool> {
    let succeeded = case.attempt(name, call)?.is_some();
    if succeeded {
        case.model.flush();
    }
    Ok(succeeded)
}

pub fn flush(case: &mut Case) -> Outcome<bool> {
    make_durable(case, "flush", Volume::flush)
}

pub fn checkpoint(case: &mut Case) -> Outcome<bool> {
    make_durable(case, "checkpoint", Volume::checkpoint)
}

fn work_in_background(case: &mut Case) -> Outcome {
    case.attempt("tick", Volume::tick)?;
    let steps = case.rng.within(1..6);
    case.attempt("step", |volume| (0..steps).try_for_each(|_| volume.step().map(drop))).map(drop)
}

pub fn close(case: &mut Case) -> Outcome {
    make_durable(case, "close", Volume::close)?;
    case.restart()
}

fn check(case: &mut Case) -> Outcome {
    let report = case.attempt("check", |volume| volume.check(&mut |_, _| Ok(())))?;
    match report {
        Some(report) if case.is_pristine && !report.is_clean() => {
            Rule::CrashIsNoDamage.broken(format_args!("{report:?}"))
        }
        _ => Ok(()),
    }
}

/// A repair may give up on what it cannot read, so the owner waits for the errors to end.
fn repair(case: &mut Case) -> Outcome {
    case.settle()?;
    match case.attempt("repair", |volume| volume.repair(&mut |_, _| Ok(())))? {
        Some(report) if report.damaged_bytes > 0 => {
            Rule::ReadsBack.broken(format_args!("{report:?}"))
        }
        _ => Ok(()),
    }
}

fn crypt(case: &mut Case) -> &'static str {
    let wide = case.rig.format.integrity == Integrity::Entropy;
    case.rng.pick(&["aes256-gcm", if wide { "adiantum" } else { "chacha8" }])
}

fn switch(case: &mut Case) -> Outcome {
    let mut switch = Switch::to(crypt(case));
    switch.converge = true;
    case.attempt("switch", |volume| volume.switch(&switch)).map(drop)
}

/// The number of the secret in slot 0.
pub fn own_secret(volume: &Volume) -> u8 {
    volume.key_slots()[0].1.salt[0]
}

fn rekey(case: &mut Case) -> Outcome {
    let (_, key) = secret(own_secret(case.volume()));
    let rekey = |volume: &Volume| match volume.rekey(&[(0, &key)]) {
        // An earlier one is still under way.
        Err(error) if error.kind() == ErrorKind::InUse => Ok(()),
        outcome => outcome,
    };
    case.attempt("rekey", rekey).map(drop)
}

fn change_key(case: &mut Case) -> Outcome {
    // The owner remembers two secrets, and an earlier change may have left either.
    if case.volume().is_read_only() {
        return Ok(());
    }
    let (old, number) = (own_secret(case.volume()), case.rng.pick(&[0, 1]));
    let (slot, key) = secret(if number == 0 { old + 1 } else { 255 });
    if number == 0 {
        case.rig.device.change_way(|way| way.secrets = [old + 1, old]);
    }
    case.note(format_args!("slot {number}"));
    case.attempt("key change", |volume| volume.set_key_slot(number, Some((&slot, &key)))).map(drop)
}

fn resize(case: &mut Case) -> Outcome {
    if case.volume().is_read_only() {
        return Ok(());
    }
    let (old, new) = (case.volume().size_bytes(), case.rng.within(8..MAX_FLAKES) * BLOCK_BYTES);
    case.note(format_args!("{old} to {new}"));
    let succeeded = case.attempt("resize", |volume| volume.resize(new))?.is_some();
    if case.volume().size_bytes() < old {
        case.model.zero(new..old);
    }
    case.other_size_bytes = (!succeeded).then_some(new);
    Ok(())
}

fn add_mirror(case: &mut Case, must_be_apart: bool) -> Outcome {
    if case.regions()?.len() == 1 {
        let apart = must_be_apart || !case.rng.one_in(4);
        let (crypt, second) = (crypt(case), apart.then(|| case.rig.second_store()));
        case.note(format_args!("in a store of its own: {apart}"));
        case.attempt("mirror add", |volume| volume.add_mirror(crypt, second))?;
    }
    Ok(())
}

/// The owner asks for either region, whatever state they are in. The engine must refuse, or lose
/// nothing.
pub fn drop_region(case: &mut Case) -> Outcome {
    let mut regions = case.regions()?;
    if case.rng.one_in(2) {
        regions.reverse();
    }
    let [dropped, kept] = &regions[..] else { return Ok(()) };
    let (number, role) = (dropped.number, dropped.role);
    case.note(format_args!(
        "region {number}, {role:?}, in {:?}; the other: {:?}",
        dropped.store, kept.role
    ));
    if case.is_pristine && is_complete(kept) {
        case.attempt("drop", |volume| volume.drop_region(number))?;
    } else if case.watch("drop", |case| case.volume().drop_region(number)).0.is_err() {
        case.events.push("drop refused");
    }
    if let Some(store) = store_of(kept)
        && case.regions()?.len() == 1
    {
        case.rig.device.change_way(|way| way.store = store);
    }
    Ok(())
}

pub fn finish_sweep(case: &mut Case) -> Outcome {
    let sweep = |volume: &Volume| {
        let mut steps = (0..MAX_SWEEP_STEPS).map(|_| volume.convert_step());
        steps.find(|more| !matches!(more, Ok(true))).transpose()
    };
    let name = match case.volume().sweep_status() {
        Some(sweep) if sweep.filling => "mirror fill",
        Some(sweep) if sweep.rekeying => "rekey sweep",
        _ => "sweep",
    };
    let may_be_held_up = case.host_is_tight() || case.rig.device.behave(|it| !it.spells.is_empty());
    match case.attempt(name, sweep)? {
        Some(None) if !may_be_held_up => Rule::FailsForCause.broken("the sweep never ends"),
        _ => Ok(()),
    }
}

/// The restore meets errors of its own, and is repeated after them.
fn back_up(case: &mut Case) -> Outcome {
    if case.volume().is_read_only() {
        return Ok(());
    }
    let Some(pieces) = case.attempt("backup", Pieces::take)? else { return Ok(()) };
    let mut target = case.rig.with_image(Image::blank(0, case.rng.one_in(2)));
    target.access.counter = CounterPolicy::SetAside;
    target.device.change_way(|way| way.secrets = [own_secret(case.volume()); 2]);
    let spells = errors::draw_spells(case);
    target.device.behave(|behaviour| (behaviour.spells, behaviour.late_discards) = (spells, true));
    let first_try = pieces.restore(&target);
    target.device.behave(|behaviour| behaviour.spells.clear());
    target.device.end_process();
    if first_try.is_err() {
        case.events.push("restore");
        Rule::BackupIsWhole.needs("a second restore", pieces.restore(&target))?;
    }
    let restored = target.with_image(target.device.cut()).open_read_only();
    case.expect_everything(&Rule::BackupIsWhole.needs("open", restored)?, Rule::BackupIsWhole)
}
