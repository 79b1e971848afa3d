//! Errors that come and go, and crashes in the middle of a call.

use super::case::Case;
use super::{Outcome, Row, Rule, work};
use crate::rig::{Call, SECOND_STORE, Spell, blocks_of, layout};

pub const ERRORS: &[Row] =
    &[("errors begin", 8, begin), ("errors end", 3, end), ("errors during a job", 16, strike)];
pub const CRASHES: &[Row] = &[("crash", 12, crash)];

/// One spell for the store that the volume is opened through, or for the other, or for both.
pub fn draw_spells(case: &mut Case) -> Vec<Spell> {
    use Call::{Read, Space, Sync, Write};
    let (rng, image) = (&mut case.rng, case.rig.device.copy());
    let store = image.way.store ^ usize::from(rng.one_in(4));
    let call = rng.pick(&[Read, Read, Read, Read, Write, Write, Sync, Space]);
    let (log, place) = (layout::log(64), rng.pick(&[layout::HEADERS, layout::ROOTS].concat()));
    let in_log = rng.pick(&[log.start, log.start + 64]) + rng.below(4);
    let in_use = rng.pick(&image.used_blocks()) % SECOND_STORE;
    let blocks = match rng.below(8) {
        0 => place..place + 1,
        1 => in_log..in_log + rng.pick(&[1, 8]),
        2 => log.start..SECOND_STORE,
        3 => log.end..SECOND_STORE,
        4..7 => in_use..in_use + rng.pick(&[1, 8, 40, 1000]),
        _ => blocks_of(0),
    };
    let call = Some(call).filter(|_| !rng.one_in(8));
    let (after, odds) = (rng.pick(&[0, 0, 0, 1, 3, 10]), rng.pick(&[1, 1, 1, 2, 5]));
    let count = rng.pick(&[1, 2, 10, 30, u64::MAX, u64::MAX]);
    let stores = [store, 1 - store].into_iter().take(if rng.one_in(3) { 2 } else { 1 });
    let spell = |first| Spell {
        call,
        blocks: first + blocks.start..first + blocks.end,
        after,
        count,
        odds,
    };
    stores.map(|store| spell(blocks_of(store).start)).collect()
}

fn begin(case: &mut Case) -> Outcome {
    for spell in draw_spells(case) {
        let (store, first) = (spell.blocks.start / SECOND_STORE, spell.blocks.start % SECOND_STORE);
        let blocks = first..spell.blocks.end - store * SECOND_STORE;
        case.note(format_args!("store {store}: {:?}", Spell { blocks, ..spell.clone() }));
        case.rig.device.behave(|behaviour| behaviour.spells.push(spell));
    }
    Ok(())
}

fn end(case: &mut Case) -> Outcome {
    case.end_errors();
    case.expect_everything(case.volume(), Rule::ReadsBack)
}

/// A sweep or a checkpoint has work to do when the errors begin.
fn strike(case: &mut Case) -> Outcome {
    case.settle()?;
    work::write(case)?;
    case.rng.pick(&work::JOBS)(case)?;
    begin(case)?;
    let (name, _, step) = case.rng.pick(work::STEPS);
    case.note(format_args!("{name}"));
    step(case)?;
    work::finish_sweep(case)?;
    work::checkpoint(case)?;
    if case.rng.one_in(2) { end(case) } else { Ok(()) }
}

/// Both stores fall silent during some step, and the process ends.
fn crash(case: &mut Case) -> Outcome {
    case.settle()?;
    let was_pristine = case.is_pristine;
    if case.rng.one_in(3) {
        case.rng.pick(&work::JOBS)(case)?;
    }
    let steps = work::STEPS.iter().filter(|row| !row.0.ends_with("open") && row.0 != "repair");
    let (name, _, step) = case.rng.pick(&steps.copied().collect::<Vec<_>>());
    let horizon = case.rng.pick(&[4, 12, 50]);
    let after = case.rng.below(horizon);
    case.note(format_args!("after {after} calls of: {name}"));
    let silence = Spell { call: None, blocks: 0..u64::MAX, after, count: u64::MAX, odds: 1 };
    case.rig.device.behave(|it| (it.spells, it.failed_writes_vanish) = (vec![silence], true));
    step(case)?;
    work::flush(case)?;
    let size_bytes = case.volume().size_bytes();
    case.stop();
    case.rig.device.behave(|it| (it.spells, it.failed_writes_vanish) = (Vec::new(), false));
    case.is_pristine = was_pristine;
    if was_pristine {
        case.events.push("check after a crash");
        let checked = case.open(true).and_then(|volume| volume.check(&mut |_, _| Ok(())));
        let report = Rule::CrashIsNoDamage.needs("check", checked)?;
        if !report.is_clean() {
            return Rule::CrashIsNoDamage.broken(format_args!("{report:?}"));
        }
    }
    case.reopen(size_bytes)
}
