//! Recovery: following the chain of commits from the root. It writes nothing.
//!
//! A commit is written only once the one before it is durable. So only the last can be torn, and an
//! authentic commit beyond a break proves that the break is damage and not a crash. A block that
//! will not read proves neither, so where it matters the volume does not open until it does.

use super::chain::{Chain, LogWrite, LoggedCommit};
use super::decisions::{Landing, fate_of_last, names_root, newest_beyond_break};
use crate::engine::{Start, reader};
use crate::format::{Head, Preface};
use crate::journal::Generation;
use crate::store::{Region, View, closed_note};
use crate::units::{BLOCK_BYTES, Nugget, StoreId};
use crate::{Access, Error, FLAKE_BYTES, Recovery, Result};

/// The state that the log adds to the root.
pub(super) struct Replayed {
    pub start: Start,
    /// The commits that this state provably descends from, ending with its last.
    pub lineage: Vec<Head>,
    /// Writes that make the logs agree with what was replayed.
    mends: Vec<LogWrite>,
}

impl Replayed {
    pub fn mend_logs(&self, view: &View) -> Result<()> {
        for (id, block, bytes) in &self.mends {
            if let Some(store) = view.store(*id) {
                store.write(*block, bytes)?;
                store.sync()?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, view: &View, commit: &LoggedCommit) -> Result<()> {
        let (Preface { generation, root, .. }, start) = (&commit.preface, &mut self.start);
        if *generation != start.active.number {
            start.frozen = Some(std::mem::replace(&mut start.active, Generation::new(*generation)));
        }
        commit.replay_in(view, &mut start.active)?;
        start.log.advance(*generation, commit.head, root.digest);
        self.lineage.push(commit.head);
        Ok(())
    }
}

/// What one region has of a commit's flakes.
struct Landed<'v> {
    region: Region<'v>,
    /// The nuggets with a flake that is bad or will not read.
    bad: Vec<Nugget>,
    /// Some flake was read, and is not authentic.
    is_torn: bool,
    has_good_flake: bool,
    unreadable: Option<Error>,
}

impl<'v> Landed<'v> {
    fn verify(region: Region<'v>, outcome: &Generation) -> Result<Self> {
        let mut landed = Self {
            region,
            bad: Vec::new(),
            is_torn: false,
            has_good_flake: false,
            unreadable: None,
        };
        let mut flake = [0; FLAKE_BYTES];
        for (&nugget, delta) in &outcome.region(region.id).deltas {
            for (_, placed) in delta.iter().filter(|(_, placed)| placed.record.seal().is_some()) {
                match reader::salvage(region, nugget, placed.clone(), &mut flake) {
                    Ok(true) => {
                        landed.has_good_flake = true;
                        continue;
                    }
                    Ok(false) => landed.is_torn = true,
                    Err(error) if error.is_unreadable() => landed.unreadable = Some(error),
                    Err(error) => return Err(error),
                }
                landed.bad.push(nugget);
                break;
            }
        }
        Ok(landed)
    }

    /// A region that is still filling has no say.
    fn landing(&self) -> Option<Landing> {
        (self.region.root.is_complete()).then_some(match self.is_torn {
            true => Landing::Torn,
            false if self.bad.is_empty() => Landing::Whole,
            false => Landing::Unknown,
        })
    }
}

/// The commits that follow from the root of `view`.
pub(super) fn heads(view: &View) -> Result<Vec<Head>> {
    let Chain { commits, blind, .. } = Chain::read(view)?;
    let end = commits.last().map_or(view.root.head, |last| last.head);
    match blind.filter(|_| !closed_note::names(view, end)) {
        Some(error) => Err(error),
        None => Ok(commits.iter().map(|commit| commit.head).collect()),
    }
}

/// Whether the stores of `view` hold any flake of the commits that follow from its root.
pub(super) fn leads_to_data(view: &View) -> Result<bool> {
    let Chain { commits, blind: mut unreadable, .. } = Chain::read(view)?;
    for commit in commits.iter().rev() {
        let outcome = commit.outcome(view)?;
        for region in view.regions() {
            let landed = Landed::verify(region, &outcome)?;
            if landed.has_good_flake {
                return Ok(true);
            }
            unreadable = unreadable.or(landed.unreadable);
        }
    }
    unreadable.map_or(Ok(false), Err)
}

/// A commit that the counter or a close names was durable, so it stands even if a flake of it is
/// bad. A store that turns out to have missed writes is marked down.
pub(super) fn replay(
    view: &View,
    is_counted: impl Fn(Head) -> bool,
    access: &Access,
    recovery: &mut Recovery,
) -> Result<Replayed> {
    let root = &view.root;
    let Chain { mut commits, mut gaps, strays, missing, unreadable_ends, blind } =
        Chain::read(view)?;
    let end = commits.last().map_or(root.head, |last| last.head);
    let version = end.version;
    let lineage = root.counter_heads.iter().copied().chain([root.head]).collect();
    let mut replayed = Replayed { start: Start::at(root), lineage, mends: Vec::new() };
    let skips_unreadable = access.salvage || access.skip_unreadable;
    let counts_every_flush = root.counter.as_ref().is_some_and(|link| link.interval_seconds == 0);
    if let Some(error) = blind.filter(|_| !(counts_every_flush && is_counted(end))) {
        // The first release does not remove the note, and a full host may refuse to. So it lets the
        // volume open, but does not spare the warning.
        if !skips_unreadable && !closed_note::names(view, end) {
            return Err(error);
        }
        let warning = "a block of the journal cannot be read; if the volume was not closed cleanly, \
                       the writes of its last flush may be lost";
        recovery.warnings.push(warning.to_owned());
    }
    // A commit that came back later would hide those that are made from now on. Writing a bad
    // sector also has a disk replace it.
    let wipe = |(id, block)| (id, block, vec![0; BLOCK_BYTES]);
    replayed.mends.extend(unreadable_ends.into_iter().map(wipe));

    let stray_versions = strays.iter().map(|stray| stray.0);
    if let Some(newest) = newest_beyond_break(version, stray_versions, root.closed_at_version) {
        let finding = format!(
            "the journal is damaged: it breaks off after version {version} and goes on to version \
             {newest}"
        );
        if !access.salvage {
            return Err(Error::damaged(format!(
                "{finding}; restore a backup, copy the earlier state out with `flexcrypt export \
                 --salvage`, or give up the later writes with `flexcrypt check --repair --force`"
            )));
        }
        recovery.warnings.push(format!("{finding}; the writes after the break are lost"));
        recovery.lost_commits = newest - version;
        let later = strays.into_iter().filter(|stray| stray.0 > version);
        replayed.mends.extend(later.map(|(_, id, block)| wipe((id, block))));
    }
    if commits.last().is_some_and(|it| !names_root(it.preface.root, root.stamp, &root.marks)) {
        return Err(Error::damaged(
            "the volume's metadata is older than its journal; restore a backup",
        ));
    }
    for id in
        commits.iter().filter_map(|it| it.preface.store_down).filter(|&id| root.uses(id.other()))
    {
        view.store(id).inspect(|store| store.mark_down());
    }

    // A crash keeps only the last commit from a store. One that lacks more is an old copy.
    let lacks = |id: StoreId, version: u64| missing.contains(&(version, id));
    for (id, store) in view.stores() {
        if lacks(id, version) && lacks(id, version - 1) && view.can_do_without(id) {
            store.mark_down();
        }
    }

    if let Some(last) = commits.last() {
        // An old copy of a store lacks the flakes of the last commit even if those were synced.
        let is_unsure = !last.preface.flakes_synced || gaps.iter().any(|(gap, _)| *gap == version);
        let outcome = if is_unsure { last.outcome(view)? } else { Generation::new(0) };
        let mut landed = (view.regions().map(|region| Landed::verify(region, &outcome)))
            .collect::<Result<Vec<_>>>()?;
        let was_durable = last.preface.flakes_synced
            || is_counted(last.head)
            || root.closed_at_version == version;
        let fate = fate_of_last(was_durable, landed.iter().filter_map(Landed::landing));
        let undecided = landed.iter_mut().find(|it| it.landing() == Some(Landing::Unknown));
        if let Some(error) = undecided.and_then(|it| it.unreadable.take())
            && fate == Landing::Unknown
            && !skips_unreadable
        {
            return Err(error);
        }
        if fate != Landing::Torn {
            if landed.len() > 1 {
                for Landed { region, bad, .. } in landed {
                    replayed.start.torn.extend(bad.into_iter().map(|nugget| (region.id, nugget)));
                }
            }
        } else {
            // The next commit may go to the other half of the log and leave this one standing,
            // which would then hide it from the next recovery.
            let block =
                view.geometry.log_start(last.preface.generation) + u64::from(last.blocks.start);
            replayed.mends.extend(view.stores().map(|(id, _)| wipe((id, block))));
            gaps.retain(|(gap, _)| *gap != version);
            recovery.dropped_commit = true;
            recovery.warnings.push(
                "the last writes before the volume stopped did not reach the store whole, and were \
                 dropped; after a power cut in the middle of a flush that is expected"
                    .to_owned(),
            );
            commits.pop();
        }
    }
    replayed.mends.extend(gaps.into_iter().map(|(_, write)| write));
    recovery.replayed_commits = commits.len() as u64;
    commits.into_iter().try_for_each(|commit| replayed.apply(view, &commit))?;
    Ok(replayed)
}
