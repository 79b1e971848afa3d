//! The operations of a long life: changes of keys and of size.

use flexcrypt_core::{ErrorKind, Volume};

use super::Sim;
use super::ops::Operation;
use crate::rig::{BLOCK_BYTES, Verdict, secret};

pub const OPERATIONS: &[(&str, u64, Operation)] = &[
    ("add or remove a secret", 1, add_or_remove_secret),
    ("change the secret", 1, change_secret),
    ("rekey", 2, rekey),
    ("resize", 4, resize),
    ("repair", 1, repair),
];

/// Never the one that the volume is opened with.
const SPARE_SECRET: u8 = 255;

/// The number of the secret that the volume is opened with. It is in slot 0.
fn own_secret(sim: &Sim<'_>) -> u8 {
    sim.volume().key_slots()[0].1.salt[0]
}

fn must_not_open(sim: &Sim<'_>, number: u8) -> Verdict {
    // A store that is out of use keeps its slots.
    let opens = sim.rig.with_image(sim.rig.device.cut()).unlock(number).is_ok();
    match opens && !sim.scenario.second_store {
        true => Err(format!("secret {number} still opens the volume")),
        false => Ok(()),
    }
}

fn add_or_remove_secret(sim: &mut Sim<'_>) -> Verdict {
    let (slot, key) = secret(SPARE_SECRET);
    let content = (sim.volume().key_slots().len() == 1).then_some((&slot, &key));
    let done = sim.amend("cuts in a change of slots", |sim| {
        sim.volume().set_key_slot(Volume::KEY_SLOTS - 1, content)
    })?;
    if done && content.is_none() { must_not_open(sim, SPARE_SECRET) } else { Ok(()) }
}

fn change_secret(sim: &mut Sim<'_>) -> Verdict {
    let old = own_secret(sim);
    let (slot, key) = secret(old + 1);
    sim.rig.device.change_way(|way| way.secrets = [old + 1, old]);
    let change = |sim: &Sim<'_>| sim.volume().set_key_slot(0, Some((&slot, &key)));
    if sim.amend("cuts in a change of slots", change)? { must_not_open(sim, old) } else { Ok(()) }
}

fn rekey(sim: &mut Sim<'_>) -> Verdict {
    if sim.volume().sweep_status().is_some_and(|sweep| sweep.rekeying) {
        return Ok(());
    }
    let (_, key) = secret(own_secret(sim));
    let done = sim.amend("cuts in a rekey", |sim| sim.volume().rekey(&[(0, &key)]))?;
    if done { must_not_open(sim, SPARE_SECRET) } else { Ok(()) }
}

fn resize(sim: &mut Sim<'_>) -> Verdict {
    let (old, first) = (sim.volume().size_bytes(), sim.scenario.format.size_bytes);
    let size = match sim.rng.below(3) {
        0 => first,
        1 => sim.range().end.max(1),
        _ => sim.rng.within(1..first + first / 4),
    };
    let size = size.next_multiple_of(BLOCK_BYTES);
    sim.note(format_args!("    {old} to {size}"));
    let name = if size < old { "cuts in shrinking" } else { "cuts in growing" };
    if sim.amend(name, |sim| sim.volume().resize(size))? && size < old {
        sim.model.zero(size..old);
        sim.flushed()?;
        if sim.guard.as_ref().is_some_and(|guard| guard.version.is_some()) {
            sim.model.count();
        }
    }
    Ok(())
}

fn repair(sim: &mut Sim<'_>) -> Verdict {
    let repaired = sim.attempt("repair", |sim| match sim.volume().repair(&mut |_, _| Ok(())) {
        Err(error) if error.kind() == ErrorKind::ReadOnly => Ok(0),
        report => report.map(|report| report.damaged_bytes),
    })?;
    match repaired {
        Some(1..) => Err("a repair gave up data".into()),
        _ => Ok(()),
    }
}
