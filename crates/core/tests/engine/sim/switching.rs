//! The operations of Forward, Selective and Mirrored switching.

use flexcrypt_core::{OnRead, RegionRole, Switch};

use super::ops::Operation;
use super::{Sim, settings};
use crate::rig::{self, BLOCK_BYTES, Verdict};

pub const OPERATIONS: &[(&str, u64, Operation)] = &[
    ("switch", 3, switch),
    ("pin", 2, pin),
    ("add a mirror", 4, add_mirror),
    ("drop a region", 2, drop_region),
];

pub const SWEEP_OPERATIONS: &[(&str, u64, Operation)] =
    &[("convert", 16, convert), ("finish the sweep", 2, finish_sweep)];

fn switch(sim: &mut Sim<'_>) -> Verdict {
    let mut switch = Switch::to(sim.scenario.crypt(&mut sim.rng));
    switch.on_read = sim.rng.pick(&[OnRead::First, OnRead::Second, OnRead::Never]);
    (switch.ahead, switch.converge) = (sim.rng.pick(&[0, 2]), sim.rng.one_in(2));
    sim.note(format_args!("    {switch:?}"));
    sim.amend("cuts in a switch", |sim| sim.volume().switch(&switch)).map(drop)
}

fn pin(sim: &mut Sim<'_>) -> Verdict {
    let range = sim.range();
    let offset = range.start / BLOCK_BYTES * BLOCK_BYTES;
    let length = (range.end - offset).next_multiple_of(BLOCK_BYTES);
    let crypt = (!sim.rng.one_in(3)).then(|| sim.scenario.crypt(&mut sim.rng));
    if length > 0 {
        sim.amend("cuts in a pin", |sim| match crypt {
            Some(crypt) => sim.volume().pin(offset, length, crypt),
            None => sim.volume().unpin(offset, length),
        })?;
    }
    Ok(())
}

fn add_mirror(sim: &mut Sim<'_>) -> Verdict {
    if sim.status()?.regions.len() == 1 {
        let crypt = sim.scenario.crypt(&mut sim.rng);
        let apart = sim.scenario.second_store && !sim.rng.one_in(4);
        sim.note(format_args!("    apart: {apart}"));
        sim.amend("cuts in adding a mirror", |sim| {
            sim.volume().add_mirror(crypt, apart.then(|| sim.rig.second_store()))
        })?;
    }
    Ok(())
}

fn drop_region(sim: &mut Sim<'_>) -> Verdict {
    let mut regions = sim.status()?.regions;
    if sim.rng.one_in(2) {
        regions.reverse();
    }
    let [dropped, kept] = &regions[..] else { return Ok(()) };
    sim.note(format_args!("    {dropped:?}"));
    if !matches!(kept.role, RegionRole::Serving | RegionRole::Mirror) {
        return match sim.volume().drop_region(dropped.number) {
            Ok(()) => Err("the only full copy was dropped".into()),
            Err(_) => Ok(()),
        };
    }
    if let Some(store) = settings::store_of(kept) {
        sim.rig.device.change_way(|way| way.store = store);
    }
    sim.amend("cuts in a drop", |sim| sim.volume().drop_region(dropped.number)).map(drop)
}

fn convert(sim: &mut Sim<'_>) -> Verdict {
    let is_filling = sim.volume().sweep_status().is_some_and(|sweep| sweep.filling);
    sim.attempt("convert", |sim| sim.volume().convert_step())?;
    sim.count("cuts in a fill", if is_filling { sim.cuts.len() as u64 } else { 0 });
    sim.in_flux(Sim::judge_cuts)
}

fn finish_sweep(sim: &mut Sim<'_>) -> Verdict {
    let finished = sim.attempt("sweep", |sim| rig::finish_sweep(sim.volume()))?.is_some();
    sim.count("cuts in a sweep", sim.cuts.len() as u64);
    sim.in_flux(Sim::judge_cuts)?;
    if finished && !sim.is_read_only() {
        sim.calmly(|| settings::check_converged(sim.volume()))?;
    }
    Ok(())
}
