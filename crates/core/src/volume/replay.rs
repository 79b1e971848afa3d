//! Recovery: following the chain of commits from the root. It writes nothing.
//!
//! A commit is written only once the one before it is durable. So only the last can be torn, and an
//! authentic commit beyond a break proves that the break is damage and not a crash.

use zeroize::Zeroizing;

use super::commit::Log;
use super::read;
use crate::format::commit::{Change, Head, Preface};
use crate::format::root::Root;
use crate::keys::{self, Purpose};
use crate::overlay::Generation;
use crate::units::{BLOCK_BYTES, FLAKE_BYTES};
use crate::view::View;
use crate::{Error, Recovery, Result};

/// The state that the log adds to the root.
pub(super) struct Replayed {
    pub frozen: Option<Generation>,
    pub active: Generation,
    pub log: Log,
    /// The commits that this state provably descends from, ending with its last.
    pub lineage: Vec<Head>,
    /// The store block of a last commit whose flakes were torn.
    dropped: Option<u64>,
}

impl Replayed {
    pub fn nothing(root: &Root) -> Self {
        let log = Log::new(root.head, root.generation);
        let lineage = root.counter_heads.iter().copied().chain([root.head]).collect();
        Self { frozen: None, active: Generation::new(root.generation), log, lineage, dropped: None }
    }

    /// The next commit may go to the other half of the log and leave a dropped one standing, which
    /// would then hide it from the next recovery.
    pub fn erase_dropped(&self, view: &View) -> Result<()> {
        let Some(block) = self.dropped else { return Ok(()) };
        view.store.write(block, &[0; BLOCK_BYTES])?;
        view.store.sync()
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
        self.log.advance(commit.generation, commit.head);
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
    /// Where it lies in its half.
    blocks: std::ops::Range<u32>,
    changes: Zeroizing<Vec<u8>>,
}

impl Found {
    fn at(view: &View, half: &[u8], block: u32) -> Option<Self> {
        let (sealed, body) =
            view.sealer().open(Purpose::Commit, half.get(block as usize * BLOCK_BYTES..)?)?;
        let (Preface { previous, generation, root, flakes_synced }, changes) =
            Preface::decode(&body)?;
        Some(Self {
            head: Head { version: previous.version + 1, digest: keys::digest(sealed) },
            previous,
            generation,
            root,
            flakes_synced,
            blocks: block..block + (sealed.len() / BLOCK_BYTES) as u32,
            changes: Zeroizing::new(changes.to_vec()),
        })
    }

    fn changes(&self, view: &View) -> Result<Vec<Change>> {
        Change::decode_all(&self.changes, &view.geometry, view.root.size_bytes).ok_or_else(|| {
            Error::damaged("a commit in the journal makes no sense; restore a backup")
        })
    }

    /// Whether the flakes that were synced together with this commit all reached the store.
    fn is_whole(&self, view: &View) -> Result<bool> {
        if self.flakes_synced {
            return Ok(true);
        }
        // Flakes that the commit itself replaces do not count: a checkpoint may overwrite those.
        let mut outcome = Generation::new(self.generation);
        self.changes(view)?.into_iter().for_each(|change| outcome.apply(&view.geometry, change));
        let mut flake = [0; FLAKE_BYTES];
        for region in view.regions() {
            for (&nugget, delta) in &outcome.region(region.id).deltas {
                for (_, placed) in delta.iter().filter(|(_, placed)| placed.record.seal().is_some())
                {
                    if !read::salvage(region, nugget, placed.clone(), &mut flake)? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }
}

/// A commit that the counter names was durable, so it stands even if a flake of it is bad.
pub(super) fn replay(
    view: &View,
    counted: Option<Head>,
    recovery: &mut Recovery,
) -> Result<Replayed> {
    let (root, geometry) = (&view.root, &view.geometry);
    let half_blocks = geometry.journal().log_blocks;
    let mut half = vec![0; half_blocks as usize * BLOCK_BYTES];
    let (mut chain, mut head) = (Vec::new(), root.head);
    let mut newest_stray = 0;
    for generation in [root.generation, root.generation + 1] {
        view.store.read_around_damage(geometry.log_start(generation), &mut half)?;
        let mut block = 0;
        while let Some(commit) = Found::at(view, &half, block)
            && (commit.previous, commit.generation) == (head, generation)
        {
            (head, block) = (commit.head, commit.blocks.end);
            chain.push(commit);
        }
        while block < half_blocks {
            let stray = Found::at(view, &half, block);
            newest_stray = newest_stray.max(stray.as_ref().map_or(0, |stray| stray.head.version));
            block = stray.map_or(block + 1, |stray| stray.blocks.end);
        }
    }
    if newest_stray > head.version + 1 {
        return Err(Error::damaged(format!(
            "the journal is damaged: it breaks off after commit {} and goes on to commit \
             {newest_stray}; restore a backup",
            head.version
        )));
    }
    if chain.iter().any(|commit| !root.stamp.satisfies(&commit.root)) {
        return Err(Error::damaged(
            "the volume's root is older than its journal; restore a backup",
        ));
    }

    let mut replayed = Replayed::nothing(root);
    if let Some(last) = chain.last()
        && counted != Some(last.head)
        && !last.is_whole(view)?
    {
        replayed.dropped = Some(geometry.log_start(last.generation) + u64::from(last.blocks.start));
        recovery.dropped_commit = true;
        recovery.warnings.push(
            "the last writes before the volume stopped did not reach the store whole, and were \
             dropped; after a power cut in the middle of a flush that is expected"
                .to_owned(),
        );
        chain.pop();
    }
    recovery.replayed_commits = chain.len() as u64;
    chain.into_iter().try_for_each(|commit| replayed.apply(view, &commit))?;
    Ok(replayed)
}
