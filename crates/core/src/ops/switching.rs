//! Forward and Selective switching: saying which crypt belongs where.
//!
//! These calls only change the root. New writes obey at once; what is already written is converted
//! by reads and sweeps.

use std::ops::Range;

use crate::engine::Engine;
use crate::format::{MAX_AHEAD, MAX_CRYPTS, MAX_PINS, ReadRule};
use crate::sealing::requested_crypt;
use crate::store::{Region, View};
use crate::units::{ByteOffset, CryptId, Flake, bytes_of};
use crate::{Error, Result, Switch};

pub(crate) fn switch(engine: &Engine, switch: &Switch) -> Result<()> {
    if switch.ahead > MAX_AHEAD {
        return Err(Error::invalid(format!(
            "reads can look at most {MAX_AHEAD} block groups ahead"
        )));
    }
    change_settings(engine, |view| {
        let crypt = intern(engine, view, &switch.cipher)?;
        let was = view.primary();
        let takes_over =
            |region: &Region<'_>| region.root.crypt == crypt && region.root.is_complete();
        let serving = [was].into_iter().chain(view.regions()).find(takes_over).unwrap_or(was);
        let (id, changed) = (serving.id, serving.root.crypt != crypt);
        let (nuggets, root) = (view.swept_nuggets(), &mut view.root);
        root.primary = id;
        root.region_mut(id).crypt = crypt;
        root.read_rule = ReadRule { on_read: switch.on_read, ahead: switch.ahead };

        let converging = root.sweep.as_ref().is_some_and(|sweep| sweep.converge);
        if switch.converge && (changed || !converging) {
            root.start_sweep(nuggets, true);
        } else if let Some(sweep) = root.sweep.clone().filter(|_| changed && converging) {
            // Nobody asked to converge on this crypt, but the sweep may have other work.
            root.sweep = None;
            root.start_sweep(sweep.cursor..sweep.nuggets.end, false);
        }
        Ok(())
    })
}

pub(crate) fn pin(
    engine: &Engine,
    offset: ByteOffset,
    length_bytes: u64,
    crypt: &str,
) -> Result<()> {
    change_settings(engine, |view| {
        let flakes = whole_flakes(engine, offset, length_bytes)?;
        let crypt = intern(engine, view, crypt)?;
        set_pins(view, flakes.clone(), Some(crypt))?;
        view.root.start_sweep(engine.geometry.nuggets_of(&flakes), false);
        Ok(())
    })
}

pub(crate) fn unpin(engine: &Engine, offset: ByteOffset, length_bytes: u64) -> Result<()> {
    change_settings(engine, |view| {
        set_pins(view, whole_flakes(engine, offset, length_bytes)?, None)
    })
}

pub(crate) fn crypt_id(engine: &Engine, name: &str) -> Result<CryptId> {
    if let Some(id) = known_crypt_id(engine, name) {
        return Ok(id);
    }
    let (_admin, mut id) = (engine.lock_admin(), CryptId::default());
    engine.update_root(|view| intern(engine, view, name).map(|interned| id = interned))?;
    Ok(id)
}

/// The id of a crypt that the volume has used, and this program has.
pub(crate) fn known_crypt_id(engine: &Engine, name: &str) -> Option<CryptId> {
    let view = engine.view();
    view.root.crypt_id(name).filter(|&id| view.primary().sealer().crypt(id).is_ok())
}

/// Finds a crypt in the volume's table, or adds it.
pub(crate) fn intern(engine: &Engine, view: &mut View, name: &str) -> Result<CryptId> {
    let crypt = requested_crypt(&*engine.host, name, engine.geometry.extra_room_bytes())?;
    if let Some(id) = view.root.crypt_id(name) {
        view.crypts[usize::from(id.0)] = Some(crypt);
        return Ok(id);
    }
    if view.crypts.len() >= MAX_CRYPTS {
        return Err(Error::invalid(format!(
            "a volume can use {MAX_CRYPTS} different ciphers in its life; pick one that it has used"
        )));
    }
    view.root.crypt_names.push(name.to_owned());
    view.crypts.push(Some(crypt));
    Ok(CryptId(view.crypts.len() as u8 - 1))
}

fn change_settings(engine: &Engine, change: impl FnOnce(&mut View) -> Result<()>) -> Result<()> {
    let _admin = engine.lock_admin();
    let outcome = engine.update_root(change);
    // A write that began under the old settings must end before a sweep looks for its flakes.
    drop(engine.ranges.lock_all());
    engine.host.work_ready();
    outcome
}

fn whole_flakes(engine: &Engine, offset: ByteOffset, length_bytes: u64) -> Result<Range<Flake>> {
    let flakes = engine.flakes_of(offset, length_bytes)?;
    if length_bytes == 0 || bytes_of(flakes.end - flakes.start) != length_bytes {
        return Err(Error::invalid(format!(
            "a pin covers whole 4 KiB blocks; the nearest range is {} bytes at {}",
            bytes_of((flakes.end - flakes.start).max(1)),
            flakes.start.start().0
        )));
    }
    Ok(flakes)
}

fn set_pins(view: &mut View, flakes: Range<Flake>, crypt: Option<CryptId>) -> Result<()> {
    view.root.pins = view.root.pins.with(flakes, crypt);
    if view.root.pins.all().len() > MAX_PINS {
        return Err(Error::invalid(format!(
            "a volume has at most {MAX_PINS} pinned ranges; unpin one first"
        )));
    }
    Ok(())
}
