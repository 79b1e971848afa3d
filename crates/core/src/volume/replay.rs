//! Recovery: following the chain of commits from the root. It writes nothing.
//!
//! A commit is written only once the one before it is durable. So only the last can be torn, and an
//! authentic commit beyond a break proves that the break is damage and not a crash.

use zeroize::Zeroizing;

use super::commit::Log;
use super::read;
use crate::format::commit::{Change, Head, Preface};
use crate::format::root::{RegionState, Root};
use crate::keys::Purpose;
use crate::overlay::Generation;
use crate::region::Region;
use crate::units::{BLOCK_BYTES, FLAKE_BYTES, Nugget, RegionId, StoreId};
use crate::view::View;
use crate::{Error, Recovery, Result};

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

    /// For each region, the nuggets with a flake that was to be synced with this commit, and is bad.
    fn torn_nuggets<'v>(&self, view: &'v View) -> Result<Vec<(Region<'v>, Vec<Nugget>)>> {
        // Flakes that the commit itself replaces do not count: a checkpoint may overwrite those.
        let mut outcome = Generation::new(self.generation);
        if !self.flakes_synced {
            self.changes(view)?
                .into_iter()
                .for_each(|change| outcome.apply(&view.geometry, change));
        }
        let mut flake = [0; FLAKE_BYTES];
        let mut torn_in = |region: Region<'v>| {
            let mut torn = Vec::new();
            for (&nugget, delta) in &outcome.region(region.id).deltas {
                for (_, placed) in delta.iter().filter(|(_, placed)| placed.record.seal().is_some())
                {
                    if !read::salvage(region, nugget, placed.clone(), &mut flake)? {
                        torn.push(nugget);
                        break;
                    }
                }
            }
            Ok((region, torn))
        };
        view.regions().map(&mut torn_in).collect()
    }
}

/// The commits that follow from the root.
struct Chain {
    commits: Vec<Found>,
    /// For each commit that only one store has: its version, and the write that gives it to the other.
    gaps: Vec<(u64, Mend)>,
    /// The authentic commits outside the chain: their versions, stores and blocks.
    strays: Vec<(u64, StoreId, u64)>,
    /// No store could read all of one half, so the last commit may be missing.
    has_bad_block: bool,
}

impl Chain {
    fn read(view: &View) -> Result<Self> {
        let (root, geometry) = (&view.root, &view.geometry);
        let half_blocks = geometry.journal().log_blocks;
        let mut chain = Self {
            commits: Vec::new(),
            gaps: Vec::new(),
            strays: Vec::new(),
            has_bad_block: false,
        };
        let mut head = root.head;
        for generation in [root.generation, root.generation + 1] {
            let start = geometry.log_start(generation);
            let (mut halves, mut has_whole_copy) = (Vec::new(), false);
            for (id, store) in view.stores() {
                let mut half = vec![0; half_blocks as usize * BLOCK_BYTES];
                has_whole_copy |= store.read_around_damage(start, &mut half)?;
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
                }
                (head, block) = (commit.head, commit.blocks.end);
                chain.commits.push(commit);
            }
            chain.has_bad_block |= !has_whole_copy;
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

/// A commit that the counter names was durable, so it stands even if a flake of it is bad. A store
/// that turns out to have missed writes is marked down.
pub(super) fn replay(
    view: &View,
    is_counted: impl Fn(Head) -> bool,
    salvage: bool,
    recovery: &mut Recovery,
) -> Result<Replayed> {
    let root = &view.root;
    let Chain { mut commits, mut gaps, strays, has_bad_block } = Chain::read(view)?;
    let version = commits.last().map_or(root.head, |last| last.head).version;
    let mut replayed = Replayed::nothing(root);
    if let Some(newest) =
        strays.iter().map(|stray| stray.0).max().filter(|&newest| newest > version + 1)
    {
        let finding = format!(
            "the journal is damaged: it breaks off after commit {version} and goes on to commit {newest}"
        );
        if !salvage {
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
    if has_bad_block {
        let warning = "a block of the journal cannot be read; if the volume was not closed cleanly, \
                       the writes of its last flush may be lost";
        recovery.warnings.push(warning.to_owned());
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

    if let Some(last) = commits.last() {
        let torn = last.torn_nuggets(view)?;
        let is_whole = |(region, torn): &(Region<'_>, Vec<Nugget>)| {
            region.root.state == RegionState::Complete && torn.is_empty()
        };
        if is_counted(last.head) || torn.iter().any(is_whole) {
            if torn.len() > 1 {
                for (region, nuggets) in torn {
                    replayed.torn.extend(nuggets.into_iter().map(|nugget| (region.id, nugget)));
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
