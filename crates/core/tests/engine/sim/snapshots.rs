//! The operations on snapshots. Which ones exist is a setting, and what each holds never changes.

use flexcrypt_core::{OpenSnapshot, Volume};

use super::Sim;
use super::ops::{self, Operation};
use crate::rig::{self, Contents, Model, Verdict};

pub const OPERATIONS: &[(&str, u64, Operation)] = &[
    ("take a snapshot", 6, take),
    ("delete a snapshot", 3, delete),
    ("revert", 2, revert),
    ("write under a temporary snapshot", 2, write_under_temporary),
];

/// Reading more at each cut would only make runs slow.
const MAX_SNAPSHOTS: usize = 5;

/// The size and the contents of each snapshot that was ever begun. Its name is its index.
pub type Taken = Vec<(u64, Contents)>;

fn names(sim: &Sim<'_>) -> Verdict<Vec<String>> {
    sim.calmly(|| sim.volume().snapshot_names()).map_err(|error| format!("list: {error}"))
}

fn take(sim: &mut Sim<'_>) -> Verdict {
    if names(sim)?.len() >= MAX_SNAPSHOTS {
        return delete(sim);
    }
    let name = sim.taken.len().to_string();
    sim.taken.push((sim.volume().size_bytes(), sim.model.current().clone()));
    let done =
        sim.amend("cuts in taking a snapshot", |sim| sim.volume().create_snapshot(&name, 0))?;
    count_if(sim, done)
}

fn delete(sim: &mut Sim<'_>) -> Verdict {
    let names @ [_, ..] = &names(sim)?[..] else { return Ok(()) };
    let name = sim.rng.pick(names);
    sim.note(format_args!("    {name}"));
    let done =
        sim.amend("cuts in deleting a snapshot", |sim| sim.volume().delete_snapshot(&name))?;
    count_if(sim, done)
}

fn revert(sim: &mut Sim<'_>) -> Verdict {
    let names @ [_, ..] = &names(sim)?[..] else { return Ok(()) };
    let name = sim.rng.pick(names);
    let (size_bytes, contents) = sim.taken[name.parse::<usize>().unwrap()].clone();
    if size_bytes > sim.volume().size_bytes() || sim.is_read_only() {
        return Ok(());
    }
    sim.note(format_args!("    {name}"));
    sim.model.replace(&contents);
    let done =
        sim.amend("cuts in a revert", |sim| sim.volume().revert_to_snapshot(&name, false))?;
    count_if(sim, done)
}

/// Each of these is a step for the counter, after which no earlier copy may open.
fn count_if(sim: &mut Sim<'_>, done: bool) -> Verdict {
    if done && sim.guard.as_ref().is_some_and(|guard| guard.version.is_some()) {
        sim.model.count();
    }
    Ok(())
}

fn write_under_temporary(sim: &mut Sim<'_>) -> Verdict {
    let taken = sim.attempt("temporary snapshot", |sim| Ok(sim.volume().temporary_snapshot()))?;
    let Some(snapshot) = taken.flatten() else { return Ok(()) };
    let then = sim.model.current().clone();
    (0..sim.rng.within(1..6)).try_for_each(|_| ops::write(sim))?;
    if snapshot.has_given_way() {
        return Ok(());
    }
    sim.count("temporary snapshots", 1);
    sim.calmly(|| sim.holds(sim.volume(), &snapshot, then))
}

impl Sim<'_> {
    /// Whether every snapshot of `volume` holds just what it did.
    pub(super) fn admit_snapshots(&self, volume: &Volume) -> Verdict {
        for name in volume.snapshot_names().map_err(|error| format!("list: {error}"))? {
            let snapshot = volume.open_snapshot(&name).map_err(|error| error.to_string())?;
            let (size_bytes, contents) = self.taken[name.parse::<usize>().unwrap()].clone();
            assert_eq!(snapshot.size_bytes(), size_bytes);
            self.holds(volume, &snapshot, contents)
                .map_err(|it| format!("snapshot {name}: {it}"))?;
        }
        Ok(())
    }

    fn holds(&self, volume: &Volume, snapshot: &OpenSnapshot, contents: Contents) -> Verdict {
        let found = rig::observe_image(volume.image(Some(snapshot)), &self.scenario.windows)?;
        Model::holding(contents).allows(&found)
    }
}
