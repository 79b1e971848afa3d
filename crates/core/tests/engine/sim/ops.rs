//! The things that can happen to a volume. A new kind is one function and one row of the table.

use flexcrypt_core::{CounterPolicy, Volume};

use super::{Sabotage, Scenario, Sim, guard, life, queue, snapshots, switching};
use crate::rig::{self, BLOCK, BLOCK_BYTES, Call, Fault, Rng, Verdict};

pub type Operation = fn(&mut Sim<'_>) -> Verdict;

/// Name, weight and code.
const OPERATIONS: &[(&str, u64, Operation)] = &[
    ("write", 40, write),
    ("queue requests", 6, queue::run),
    ("zero", 6, zero),
    ("read", 6, read),
    ("read everything", 1, read_everything),
    ("check", 1, check),
    ("flush", 10, flush),
    ("checkpoint", 1, |sim| make_durable(sim, "checkpoint", Volume::checkpoint).map(drop)),
    ("step", 12, |sim| sim.attempt("step", |sim| sim.volume().step()).map(drop)),
    ("tick", 2, |sim| sim.attempt("tick", |sim| sim.volume().tick()).map(drop)),
    ("close", 1, close),
    ("kill", 2, kill),
    ("cut power", 2, cut_power),
    ("arm a fault", 4, arm_fault),
    ("fill or free the host", 1, fill_or_free_host),
    ("back up or restore", 1, back_up_or_restore),
];

/// The further operations of runs that use counters.
const COUNTER_OPERATIONS: &[(&str, u64, Operation)] = &[
    ("attach", 2, guard::attach),
    ("detach", 1, guard::detach),
    ("advance the counter", 2, guard::advance),
    ("set the counter aside", 1, guard::set_aside),
    ("open a second copy", 1, guard::open_second_copy),
    ("roll back unnoticed", 2, guard::roll_back_unnoticed),
    ("offer a copy", 16, guard::offer_a_copy),
];

/// A list to pick from. Each run leaves out some operations and favours others, because a bug
/// that needs a long stretch without flushes or crashes never shows in an even mix.
pub fn draw_mix(rng: &mut Rng, scenario: &Scenario) -> Vec<(&'static str, Operation)> {
    let tables = [
        (OPERATIONS, true),
        (COUNTER_OPERATIONS, scenario.mishap_odds.is_some()),
        (switching::OPERATIONS, scenario.switches),
        (switching::SWEEP_OPERATIONS, scenario.switches || scenario.lives || scenario.snapshots),
        (snapshots::OPERATIONS, scenario.snapshots),
        (life::OPERATIONS, scenario.lives),
    ];
    let mut mix = Vec::new();
    for &(name, weight, operation) in tables.iter().filter(|it| it.1).flat_map(|it| it.0) {
        let factor = if name == "write" { 1 } else { rng.pick(&[0, 1, 1, 3]) };
        mix.extend((0..weight * factor).map(|_| (name, operation)));
    }
    mix
}

pub fn write(sim: &mut Sim<'_>) -> Verdict {
    let range = sim.range();
    let data = sim.scenario.data.bytes(&mut sim.rng, range.end - range.start);
    let scratch = sim.rng.one_in(2);
    sim.note(format_args!("    {range:?}"));
    sim.cursor = range.end;
    let named =
        (sim.scenario.switches && sim.rng.one_in(12)).then(|| sim.scenario.crypt(&mut sim.rng));
    let outcome = sim.attempt("write", |sim| match named {
        Some(crypt) => sim.volume().write_scratch_as(range.start, &mut data.clone(), crypt),
        None if scratch => sim.volume().write_scratch(range.start, &mut data.clone()),
        None => sim.volume().write(range.start, &data),
    })?;
    if data.len() as u64 <= sim.scenario.atomic_bytes() {
        if outcome.is_some() {
            sim.model.write(range.start, &data);
        }
        return Ok(());
    }
    // A longer write is split between flakes, and keeps its first pieces if a later one fails.
    let found = sim.calmly(|| rig::read(sim.volume(), range.clone())).map_err(|e| e.to_string())?;
    let mut done = 0;
    while done < data.len() {
        let offset = range.start + done as u64;
        let piece = done..data.len().min(done + BLOCK - (offset % BLOCK_BYTES) as usize);
        if outcome.is_none() && found[piece.clone()] != data[piece.clone()] {
            break;
        }
        done = piece.end;
        sim.model.write(offset, &data[piece]);
    }
    Ok(())
}

fn zero(sim: &mut Sim<'_>) -> Verdict {
    let mut range = sim.range();
    if sim.rng.one_in(4) {
        let other = sim.range();
        range = range.start.min(other.start)..range.end.max(other.end);
    }
    sim.note(format_args!("    {range:?}"));
    let length = range.end - range.start;
    if sim.attempt("zero", |sim| sim.volume().zero(range.start, length))?.is_some() {
        sim.model.zero(range);
    }
    Ok(())
}

fn read(sim: &mut Sim<'_>) -> Verdict {
    let range = sim.range();
    match sim.attempt("read", |sim| rig::read(sim.volume(), range.clone()))? {
        Some(found) if found != sim.model.current().bytes(range.clone()) => {
            Err(format!("wrong bytes in {range:?}"))
        }
        _ => Ok(()),
    }
}

pub fn read_everything(sim: &mut Sim<'_>) -> Verdict {
    let found = sim.calmly(|| sim.observe(sim.volume()))?;
    rig::Model::holding(sim.model.current().clone()).allows(&found)?;
    sim.calmly(|| sim.admit_snapshots(sim.volume()))
}

fn check(sim: &mut Sim<'_>) -> Verdict {
    // After a failed write of a root, one copy of it may well be bad.
    let stopped = sim.is_read_only() || sim.scenario.second_store;
    match sim.attempt("check", |sim| sim.volume().check(&mut |_, _| Ok(())))? {
        Some(report) if report.damaged_bytes > 0 || !(stopped || report.is_clean()) => {
            Err(format!("check found damage: {report:?}"))
        }
        _ => Ok(()),
    }
}

/// Says whether the call succeeded.
pub fn make_durable(
    sim: &mut Sim<'_>,
    name: &'static str,
    call: fn(&Volume) -> flexcrypt_core::Result<()>,
) -> Verdict<bool> {
    match sim.attempt(name, |sim| call(sim.volume()))? {
        Some(()) => sim.flushed().map(|()| true),
        None => Ok(false),
    }
}

pub fn flush(sim: &mut Sim<'_>) -> Verdict {
    let moves_counter = sim.guard.as_ref().is_some_and(|guard| guard.interval_seconds == 0)
        || matches!(sim.sabotage, Sabotage::ForgetInterval);
    if make_durable(sim, "flush", Volume::flush)? && moves_counter {
        sim.model.count();
    }
    Ok(())
}

pub fn close(sim: &mut Sim<'_>) -> Verdict {
    // A counter that was set aside has no version, and stays where it is.
    let moves_counter = sim.guard.as_ref().is_some_and(|guard| guard.version.is_some());
    if make_durable(sim, "close", Volume::close)? && moves_counter {
        sim.model.count();
        guard::offer_a_copy(sim)?;
    }
    sim.judge_cuts()?;
    kill(sim)
}

pub fn kill(sim: &mut Sim<'_>) -> Verdict {
    sim.count("kills", 1);
    sim.stop();
    sim.recover()
}

pub fn cut_power(sim: &mut Sim<'_>) -> Verdict {
    sim.count("cuts", 1);
    sim.stop();
    sim.replace_store(sim.rig.device.cut());
    sim.recover()
}

pub fn draw_fault(rng: &mut Rng) -> Fault {
    let call = rng.pick(&[Call::Read, Call::Write, Call::Write, Call::Sync, Call::Space]);
    let horizon = rng.pick(&[3, 20]);
    Fault { call: Some(call), after: rng.below(horizon), count: rng.within(1..4) }
}

fn arm_fault(sim: &mut Sim<'_>) -> Verdict {
    let outage = Fault::outage(sim.rng.below(40));
    let fault = if sim.rng.one_in(3) { outage } else { draw_fault(&mut sim.rng) };
    sim.note(format_args!("    {fault:?}"));
    let spared = sim.rng.pick(&[None, Some(0), Some(1)]).filter(|_| sim.scenario.second_store);
    sim.rig.device.behave(|behaviour| (behaviour.fault, behaviour.spared) = (Some(fault), spared));
    Ok(())
}

fn fill_or_free_host(sim: &mut Sim<'_>) -> Verdict {
    sim.rig.device.behave(|behaviour| behaviour.full = !behaviour.full);
    Ok(())
}

fn back_up_or_restore(sim: &mut Sim<'_>) -> Verdict {
    let Some((image, model)) = sim.backup.clone().filter(|_| !sim.rng.one_in(3)) else {
        sim.backup = Some((sim.rig.device.copy(), sim.model.clone()));
        return Ok(());
    };
    sim.count("restores", 1);
    sim.keep_copy();
    sim.stop();
    if sim.scenario.mishap_odds.is_some() {
        sim.count("accepted restores", 1);
        sim.offer(image.clone())?;
        sim.rig.access.counter = CounterPolicy::Accept;
    }
    sim.replace_store(image);
    sim.model = model;
    sim.forget_settings();
    sim.recover()
}
