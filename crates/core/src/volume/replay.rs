//! Recovery: following the chain of commits from the root. It writes nothing.
//!
//! A commit is written only once the one before it is durable. So only the last can be torn, and an
//! authentic commit beyond a break proves that the break is damage and not a crash. A block that
//! will not read proves neither, so where it matters the volume does not open until it does.

use zeroize::Zeroizing;

use super::commit::Log;
use super::{closed_note, read};
use crate::format::commit::{Change, Head, Preface};
use crate::format::envelope::claimed_blocks;
use crate::format::root::{RegionState, Root};
use crate::keys::Purpose;
use crate::overlay::Generation;
use crate::region::Region;
use crate::units::{BLOCK_BYTES, FLAKE_BYTES, Nugget, RegionId, StoreId};
use crate::view::View;
use crate::{Access, Error, Recovery, Result};

/// A write to the log of one store: where, and what.
type Mend = (StoreId, u64, Vec<u8>);

/// The state that the log adds to the root.
pub(super) struct Replayed {
    pub frozen: Option<Generation>,
    pub active: Generation,
    pub log: Log,
    /// The commits that this state provably descends from, ending with its last.
    pub lineage: Vec<Head>,
    /// Nuggets whose flakes of the last commit are bad in one region of two.
    pub torn: Vec<(RegionId, Nugget)>,
    /// Writes that make the logs agree with what was replayed.
    mends: Vec<Mend>,
}

impl Replayed {
    pub fn nothing(root: &Root) -> Self {
        let log = Log::new(root.head, root.generation);
        let lineage = root.counter_heads.iter().copied().chain([root.head]).collect();
        Self {
            frozen: None,
            active: Generation::new(root.generation),
            log,
            lineage,
            torn: Vec::new(),
            mends: Vec::new(),
        }
    }

    pub fn mend_logs(&self, view: &View) -> Result<()> {
        for (id, block, bytes) in &self.mends {
            if let Some(store) = view.store(*id) {
                store.write(*block, bytes)?;
                store.sync()?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, view: &View, commit: &Found) -> Result<()> {
        if commit.generation != self.active.number {
            self.frozen =
                Some(std::mem::replace(&mut self.active, Generation::new(commit.generation)));
        }
        for change in commit.changes(view)? {
            self.active.apply(&view.geometry, change);
        }
        self.active.log_blocks = commit.blocks.end;
        self.log.advance(commit.generation, commit.head, commit.root.digest);
        self.lineage.push(commit.head);
        Ok(())
    }
}

/// An authentic commit in the log.
struct Found {
    head: Head,
    previous: Head,
    generation: u64,
    root: Head,
    flakes_synced: bool,
    store_down: Option<StoreId>,
    /// Where it lies in its half.
    blocks: std::ops::Range<u32>,
    changes: Zeroizing<Vec<u8>>,
}

impl Found {
    fn at(view: &View, half: &[u8], block: u32) -> Option<Self> {
        let (sealed, body) =
            view.sealer().open(Purpose::Commit, half.get(block as usize * BLOCK_BYTES..)?)?;
        let (Preface { previous, generation, root, flakes_synced, store_down }, changes) =
            Preface::decode(&body)?;
        Some(Self {
            head: Head { version: previous.version + 1, digest: view.key.commit_digest(sealed) },
            previous,
            generation,
            root,
            flakes_synced,
            store_down,
            blocks: block..block + (sealed.len() / BLOCK_BYTES) as u32,
            changes: Zeroizing::new(changes.to_vec()),
        })
    }

    fn changes(&self, view: &View) -> Result<Vec<Change>> {
        Change::decode_all(&self.changes, &view.geometry, view.root.span_bytes).ok_or_else(|| {
            Error::damaged("a commit in the journal makes no sense; restore a backup")
        })
    }

    /// The flakes that the commit leaves. Those that it replaces itself do not count: a checkpoint
    /// may overwrite them.
    fn outcome(&self, view: &View) -> Result<Generation> {
        let mut outcome = Generation::new(self.generation);
        self.changes(view)?.into_iter().for_each(|change| outcome.apply(&view.geometry, change));
        Ok(outcome)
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
                match read::salvage(region, nugget, placed.clone(), &mut flake) {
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

    fn is_complete(&self) -> bool {
        self.region.root.state == RegionState::Complete
    }
}

/// The commits that follow from the root.
#[derive(Default)]
struct Chain {
    commits: Vec<Found>,
    /// For each commit that only one store has: its version, and the write that gives it to the other.
    gaps: Vec<(u64, Mend)>,
    /// The authentic commits outside the chain: their versions, stores and blocks.
    strays: Vec<(u64, StoreId, u64)>,
    /// The gaps that are there for certain, and not for a block that would not read.
    missing: Vec<(u64, StoreId)>,
    /// Blocks that would not read, past the end of the chain.
    unreadable_ends: Vec<(StoreId, u64)>,
    /// Set if in every store one of them may belong to a further commit, so that the last commit may be missing.
    blind: Option<Error>,
}

impl Chain {
    fn read(view: &View) -> Result<Self> {
        let (root, geometry) = (&view.root, &view.geometry);
        let half_blocks = geometry.journal().log_blocks;
        let mut chain = Self::default();
        let mut head = root.head;
        for generation in [root.generation, root.generation + 1] {
            let start = geometry.log_start(generation);
            let (mut halves, mut unreadable) = (Vec::new(), Vec::new());
            for (id, store) in view.stores() {
                let mut half = vec![0; half_blocks as usize * BLOCK_BYTES];
                let failed = store.read_around_errors(start, &mut half)?.into_iter();
                unreadable.extend(failed.map(|(block, error)| (id, (block - start) as u32, error)));
                halves.push((id, half));
            }
            let mut block = 0;
            while let Some((commit, source)) = halves.iter().find_map(|(_, half)| {
                let commit = Found::at(view, half, block)?;
                ((commit.previous, commit.generation) == (head, generation))
                    .then_some((commit, half))
            }) {
                let bytes = block as usize * BLOCK_BYTES..commit.blocks.end as usize * BLOCK_BYTES;
                let sealed = &source[bytes.clone()];
                for (id, _) in halves.iter().filter(|(_, half)| half[bytes.clone()] != *sealed) {
                    chain.gaps.push((
                        commit.head.version,
                        (*id, start + u64::from(block), sealed.to_vec()),
                    ));
                    if !unreadable.iter().any(|it| it.0 == *id && commit.blocks.contains(&it.1)) {
                        chain.missing.push((commit.head.version, *id));
                    }
                }
                (head, block) = (commit.head, commit.blocks.end);
                chain.commits.push(commit);
            }
            let past_end = unreadable.iter().filter(|it| it.1 >= block);
            chain.unreadable_ends.extend(past_end.map(|it| (it.0, start + u64::from(it.1))));
            let mut errors = Vec::new();
            for (id, half) in &halves {
                let claimed = half.get(block as usize * BLOCK_BYTES..).and_then(claimed_blocks);
                let next = block..block.saturating_add(claimed.unwrap_or(1) as u32);
                let is_in_next = |it: &(StoreId, u32, Error)| it.0 == *id && next.contains(&it.1);
                if let Some(at) = unreadable.iter().position(is_in_next) {
                    errors.push(unreadable.swap_remove(at).2);
                }
            }
            // Commits in this half show that the one before had no more.
            let earlier = chain.blind.take().filter(|_| block == 0);
            chain.blind =
                earlier.or((errors.len() == halves.len()).then(|| errors.pop()).flatten());
            for (id, half) in &halves {
                let mut block = block;
                while block < half_blocks {
                    let stray = Found::at(view, half, block);
                    chain.strays.extend(
                        stray
                            .iter()
                            .map(|stray| (stray.head.version, *id, start + u64::from(block))),
                    );
                    block = stray.map_or(block + 1, |stray| stray.blocks.end);
                }
            }
        }
        Ok(chain)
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
    let mut replayed = Replayed::nothing(root);
    let skips_unreadable = access.salvage || access.skip_unreadable;
    let counts_every_flush = root.counter.as_ref().is_some_and(|link| link.interval_seconds == 0);
    let is_known_end = || (counts_every_flush && is_counted(end)) || closed_note::names(view, end);
    if let Some(error) = blind.filter(|_| !is_known_end()) {
        if !skips_unreadable {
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

    let beyond_break = strays.iter().map(|stray| stray.0).filter(|&stray| stray > version + 1);
    let closed_at = Some(root.closed_at_version).filter(|&closed_at| closed_at > version);
    if let Some(newest) = beyond_break.chain(closed_at).max() {
        let finding = format!(
            "the journal is damaged: it breaks off after commit {version} and goes on to commit {newest}"
        );
        if !access.salvage {
            return Err(Error::damaged(format!(
                "{finding}; restore a backup, copy the earlier state out with `flexcrypt export \
                 --salvage`, or give up the later writes with `flexcrypt check --repair --force`"
            )));
        }
        recovery.warnings.push(format!("{finding}; the writes of the later commits are lost"));
        recovery.lost_commits = newest - version;
        let later = strays.into_iter().filter(|stray| stray.0 > version);
        replayed.mends.extend(later.map(|(_, id, block)| (id, block, vec![0; BLOCK_BYTES])));
    }
    let disowns_root = |last: &Found| {
        last.root.version > root.stamp.version || !root.marks.contains(&last.root.digest)
    };
    if commits.last().is_some_and(disowns_root) {
        return Err(Error::damaged(
            "the volume's root is older than its journal; restore a backup",
        ));
    }
    for id in
        commits.iter().filter_map(|commit| commit.store_down).filter(|&id| root.uses(id.other()))
    {
        view.store(id).inspect(|store| store.mark_down());
    }

    // A crash keeps only the last commit from a store. One that lacks more is an old copy.
    let lacks = |id: StoreId, version: u64| missing.contains(&(version, id));
    for (id, store) in view.stores().filter(|&(id, _)| lacks(id, version) && lacks(id, version - 1))
    {
        let is_cover =
            |it: Region<'_>| it.root.store != id && it.root.state == RegionState::Complete;
        if view.regions().any(is_cover) {
            store.mark_down();
        }
    }

    if let Some(last) = commits.last() {
        // An old copy of a store lacks the flakes of the last commit even if those were synced.
        let is_unsure = !last.flakes_synced || gaps.iter().any(|(gap, _)| *gap == version);
        let outcome = if is_unsure { last.outcome(view)? } else { Generation::new(0) };
        let mut landed = (view.regions().map(|region| Landed::verify(region, &outcome)))
            .collect::<Result<Vec<_>>>()?;
        let mut stands = last.flakes_synced
            || is_counted(last.head)
            || root.closed_at_version == version
            || landed.iter().any(|landed| landed.is_complete() && landed.bad.is_empty());
        let undecided = landed.iter_mut().find(|landed| landed.is_complete() && !landed.is_torn);
        if let Some(error) = undecided.filter(|_| !stands).and_then(|it| it.unreadable.take()) {
            if !skips_unreadable {
                return Err(error);
            }
            stands = true;
        }
        if stands {
            if landed.len() > 1 {
                for Landed { region, bad, .. } in landed {
                    replayed.torn.extend(bad.into_iter().map(|nugget| (region.id, nugget)));
                }
            }
        } else {
            // The next commit may go to the other half of the log and leave this one standing,
            // which would then hide it from the next recovery.
            let block = view.geometry.log_start(last.generation) + u64::from(last.blocks.start);
            replayed.mends.extend(view.stores().map(|(id, _)| (id, block, vec![0; BLOCK_BYTES])));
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
