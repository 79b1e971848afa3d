//! The operations of rollback protection, and an adversary who keeps copies of the store.
//!
//! That no crash is called a rollback needs no code here: every recovery and every imagined cut
//! opens under the counters as they were at that moment, and must succeed.

use std::collections::BTreeSet;
use std::sync::Arc;

use flexcrypt_core::{CounterPolicy, ErrorKind, Volume};

use super::{Sim, ops};
use crate::rig::{self, BLOCK, BLOCK_BYTES, Contents, Cut, Image, Verdict, layout, link};

const ADDRESSES: [&str; 2] = ["sim:first", "sim:second"];
const KEPT_COPIES: usize = 8;

/// A copy of the store that the adversary kept.
#[derive(Clone)]
pub struct Kept {
    image: Image,
    /// [`Sim::claims`] at the time.
    claims: u64,
}

pub fn attach(sim: &mut Sim<'_>) -> Verdict {
    let force = sim.rng.one_in(2);
    attach_with(sim, force)
}

fn attach_with(sim: &mut Sim<'_>, force: bool) -> Verdict {
    let (address, interval_seconds) = (sim.rng.pick(&ADDRESSES), sim.rng.pick(&[0, 0, 600]));
    sim.note(format_args!("    {address}, interval {interval_seconds}, force {force}"));
    let is_own = sim.guard.as_ref().is_some_and(|guard| guard.address == address);
    let attached = sim.attempt("attach", |sim| {
        match sim.volume().attach_counter(link(address, interval_seconds), force) {
            Err(error) if error.kind() == ErrorKind::WouldOverwrite && !force && !is_own => {
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    })?;
    sim.count("occupied counters", (attached == Some(false)).into());
    let had_one = sim.guard.is_some();
    sim.learn_guard()?;
    if attached != Some(true) {
        return Ok(());
    }
    sim.count(if had_one { "replaced counters" } else { "attached counters" }, 1);
    sim.claims += 1;
    sim.flushed()?;
    sim.model.count();
    match &sim.guard {
        Some(now) if (&*now.address, now.interval_seconds) == (address, interval_seconds) => Ok(()),
        now => Err(format!("attach left {now:?}")),
    }
}

pub fn detach(sim: &mut Sim<'_>) -> Verdict {
    let detached = sim.attempt("detach", |sim| sim.volume().detach_counter())?.is_some();
    sim.count("detached counters", (detached && sim.guard.is_some()).into());
    sim.learn_guard()?;
    match &sim.guard {
        Some(guard) if detached => Err(format!("detach left {guard:?}")),
        _ => Ok(()),
    }
}

pub fn advance(sim: &mut Sim<'_>) -> Verdict {
    if sim.attempt("advance", |sim| sim.volume().advance_counter())?.is_some() {
        sim.model.count();
    }
    Ok(())
}

/// Opens without the counter, to detach or replace it, or to think better of that.
pub fn set_aside(sim: &mut Sim<'_>) -> Verdict {
    if sim.guard.is_none() {
        return Ok(());
    }
    sim.count("counters set aside", 1);
    sim.rig.access.counter = CounterPolicy::SetAside;
    ops::kill(sim)?;
    sim.attempt("step", |sim| sim.volume().step())?;
    match sim.rng.below(3) {
        0 => detach(sim)?,
        1 => attach_with(sim, true)?,
        _ => {}
    }
    ops::close(sim)
}

/// A copy of the live store is opened under the same counter, and history goes on from there.
pub fn open_second_copy(sim: &mut Sim<'_>) -> Verdict {
    if sim.guard.is_none() || sim.is_read_only() {
        return Ok(());
    }
    sim.count("second live copies", 1);
    sim.rig.device.behave(|behaviour| behaviour.full = false);
    let second = sim.rig.with_image(sim.rig.device.copy());
    sim.calmly(|| second.open()).map_err(|error| format!("the second copy: {error}"))?;
    let (first, offset) =
        (sim.volume(), sim.scenario.windows[0].start.min(sim.volume().size_bytes() - 100));
    let outcome = sim.calmly(|| {
        first.write(offset, &[0x66; 100])?;
        first.flush()?;
        match sim.guard.as_ref().is_some_and(|guard| guard.interval_seconds > 0) {
            true => first.advance_counter(),
            false => Ok(()),
        }
    });
    if !(outcome.is_err_and(|error| error.kind() == ErrorKind::RolledBack) && first.is_read_only())
    {
        return Err("two copies take writes under one counter".into());
    }
    sim.keep_copy();
    sim.stop();
    sim.replace_store(second.device.cut());
    sim.recover()
}

/// The adversary puts back a recent copy that the counter allows, and keeps the newer one.
pub fn roll_back_unnoticed(sim: &mut Sim<'_>) -> Verdict {
    // A swap on its way may yet take the copy out of the window.
    if sim.kept.is_empty() || !sim.rig.host.counters.chips().are_settled() {
        return Ok(());
    }
    let image = sim.kept[sim.kept.len() - 1].image.clone();
    let (rig, window) = (sim.rig.with_image(image.clone()), sim.model.window());
    if !sim.offer(image)? {
        return Ok(());
    }
    sim.count("branches held back", 1);
    sim.keep_copy();
    sim.stop();
    (sim.rig, sim.model) = (rig, window);
    sim.forget_settings();
    sim.recover()
}

/// Offers a kept copy or the present store, whole or with parts of another.
pub fn offer_a_copy(sim: &mut Sim<'_>) -> Verdict {
    if sim.guard.is_some() && !sim.kept.is_empty() {
        let kept = sim.rng.pick(&sim.kept);
        if sim.rng.one_in(2) {
            if sim.offer(kept.image)? && kept.claims < sim.claims {
                return Err("a copy from before the last open or attach was accepted".into());
            }
        } else {
            let mixed = sim.mix(kept.image);
            let accepted = sim.offer(mixed)?;
            sim.count(if accepted { "mixed copies accepted" } else { "mixed copies refused" }, 1);
        }
    }
    sim.keep_copy();
    Ok(())
}

impl Sim<'_> {
    pub(super) fn learn_guard(&mut self) -> Verdict {
        let status = self.calmly(|| self.volume().status());
        self.guard = status.map_err(|error| format!("status: {error}"))?.counter;
        Ok(())
    }

    pub(super) fn keep_copy(&mut self) {
        if self.kept.len() == KEPT_COPIES {
            self.kept.remove(self.rng.below(KEPT_COPIES as u64) as usize);
        }
        let device = &self.rig.device;
        let image = if self.rng.one_in(2) { device.copy() } else { device.cut() };
        self.kept.push(Kept { image, claims: self.claims });
    }

    fn mix(&mut self, kept: Image) -> Image {
        let (mut image, mut donor) = (self.rig.device.copy(), kept);
        if self.rng.one_in(3) {
            std::mem::swap(&mut image, &mut donor);
        }
        let log = layout::log(self.scenario.format.journal.map_or(64, |size| size.log_blocks));
        let [first_root, second_root] = layout::ROOTS;
        let headers = layout::HEADERS.to_vec();
        let roots = self.rng.pick(&[&[first_root][..], &[second_root], &layout::ROOTS]).to_vec();
        for part in [headers, roots, log.clone().collect()] {
            if self.rng.one_in(2) {
                part.into_iter().for_each(|at| image.set_block(at, donor.block(at).clone()));
            }
        }
        let mut commits = image.used_blocks();
        commits.retain(|block| log.contains(block));
        if !commits.is_empty() && self.rng.one_in(2) {
            // Either half of the log may be the later one.
            let (start, middle) = (self.rng.pick(&commits), log.start.midpoint(log.end));
            let whole_other_half = self.rng.one_in(2);
            commits.retain(|&at| match (at < middle) == (start < middle) {
                true => at >= start,
                false => whole_other_half,
            });
            commits.into_iter().for_each(|at| image.set_block(at, Arc::new([0; BLOCK])));
        }
        image
    }

    /// Whether `image` opens under the volume's present counter. If so, all that can be read of it
    /// must be at least as new as the counter's last known move.
    pub(super) fn offer(&mut self, image: Image) -> Verdict<bool> {
        let rig = self.rig.after(Cut { image, chips: self.rig.host.counters.chips() });
        let volume = match rig.open_read_only() {
            Ok(volume) => volume,
            Err(error) if matches!(error.kind(), ErrorKind::RolledBack | ErrorKind::Damaged) => {
                self.count("rollbacks refused", (error.kind() == ErrorKind::RolledBack).into());
                return Ok(false);
            }
            // Parts of another time may lack the secret, or belong to no volume.
            Err(error)
                if matches!(error.kind(), ErrorKind::WrongSecret | ErrorKind::NotAVolume)
                    && (self.scenario.lives || self.scenario.second_store) =>
            {
                return Ok(false);
            }
            Err(error) => return Err(format!("an old copy failed to open: {error}")),
        };
        // A copy that names no counter, or another, is refused by whoever insists on this one.
        let named = rig.host.counters.with(|state| state.connected.clone());
        if named.is_none() || named.as_ref() != self.guard.as_ref().map(|guard| &guard.address) {
            return Ok(false);
        }
        let (found, unreadable) = self.salvage(&volume)?;
        let verdict = self.model.window().allows_around(&found, &unreadable);
        verdict.map_err(|broken| format!("a stale copy was accepted: {broken}"))?;
        let in_window = self.model.allows_around(&found, &unreadable).is_err();
        self.count("rollbacks within the window", in_window.into());
        Ok(true)
    }

    /// The contents, and the flakes that are damaged.
    fn salvage(&self, volume: &Volume) -> Verdict<(Contents, BTreeSet<u64>)> {
        let (mut found, mut unreadable) = (Contents::default(), self.past_the_end(volume));
        let windows = self.scenario.windows.iter();
        for offset in windows
            .flat_map(|window| (window.start..window.end.min(volume.size_bytes())).step_by(BLOCK))
        {
            let flake = offset / BLOCK_BYTES;
            match rig::read(volume, offset..offset + BLOCK_BYTES) {
                Ok(bytes) => found.set(flake, bytes.first_chunk().copied().map(Arc::new)),
                Err(error) if error.kind() == ErrorKind::Damaged => _ = unreadable.insert(flake),
                Err(error) => return Err(format!("read flake {flake} of an old copy: {error}")),
            }
        }
        Ok((found, unreadable))
    }
}
