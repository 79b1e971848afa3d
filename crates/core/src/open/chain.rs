//! The chain of commits that follows from a root, as the logs of its stores hold it.

use zeroize::Zeroizing;

use crate::crypto::Purpose;
use crate::format::{Change, Head, Preface, claimed_blocks};
use crate::journal::Generation;
use crate::store::View;
use crate::units::{BLOCK_BYTES, StoreBlock, StoreId};
use crate::{Error, Result};

/// A write to the log of one store: where, and what.
pub(super) type LogWrite = (StoreId, StoreBlock, Vec<u8>);

/// An authentic commit in the log.
pub(super) struct LoggedCommit {
    pub head: Head,
    pub preface: Preface,
    /// Where it lies in its half.
    pub blocks: std::ops::Range<u32>,
    changes: Zeroizing<Vec<u8>>,
}

impl LoggedCommit {
    fn at(view: &View, half: &[u8], block: u32) -> Option<Self> {
        let (sealed, body) =
            view.sealer().open(Purpose::Commit, half.get(block as usize * BLOCK_BYTES..)?)?;
        let mut changes = &body[..];
        let preface = Preface::decode(&mut changes)?;
        let version = preface.previous.version + 1;
        Some(Self {
            head: Head { version, digest: view.key.commit_digest(sealed) },
            preface,
            blocks: block..block + (sealed.len() / BLOCK_BYTES) as u32,
            changes: Zeroizing::new(changes.to_vec()),
        })
    }

    /// Makes the commit's changes in `generation`.
    pub fn replay_in(&self, view: &View, generation: &mut Generation) -> Result<()> {
        let changes = Change::decode_all(&self.changes, &view.geometry, &view.root);
        let problem = "an entry in the journal makes no sense; restore a backup";
        let changes = changes.ok_or_else(|| Error::damaged(problem))?;
        generation.replay(&view.geometry, changes, self.blocks.end);
        Ok(())
    }

    /// The flakes that the commit leaves. Those that it replaces itself do not count: a checkpoint
    /// may overwrite them.
    pub fn outcome(&self, view: &View) -> Result<Generation> {
        let mut outcome = Generation::new(self.preface.generation);
        self.replay_in(view, &mut outcome).map(|()| outcome)
    }
}

/// One half of the log.
#[derive(Default)]
struct LogHalf {
    /// What each store holds.
    copies: Vec<(StoreId, Vec<u8>)>,
    /// The blocks of it that would not read.
    unreadable: Vec<(StoreId, u32, Error)>,
}

impl LogHalf {
    fn read(view: &View, generation: u64) -> Result<Self> {
        let (mut half, start) = (Self::default(), view.geometry.log_start(generation));
        for (id, store) in view.stores() {
            let mut bytes = vec![0; view.geometry.journal().log_blocks as usize * BLOCK_BYTES];
            let failed = store.read_around_errors(start, &mut bytes)?.into_iter();
            half.unreadable
                .extend(failed.map(|(block, error)| (id, (block - start) as u32, error)));
            half.copies.push((id, bytes));
        }
        Ok(half)
    }
}

/// The commits that follow from the root.
#[derive(Default)]
pub(super) struct Chain {
    pub commits: Vec<LoggedCommit>,
    /// For each commit that only one store has: its version, and the write that gives it to the other.
    pub gaps: Vec<(u64, LogWrite)>,
    /// The authentic commits outside the chain: their versions, stores and blocks.
    pub strays: Vec<(u64, StoreId, StoreBlock)>,
    /// The gaps that are there for certain, and not for a block that would not read.
    pub missing: Vec<(u64, StoreId)>,
    /// Blocks that would not read, past the end of the chain.
    pub unreadable_ends: Vec<(StoreId, StoreBlock)>,
    /// Set if in every store one of them may belong to a further commit, so that the last commit may be missing.
    pub blind: Option<Error>,
}

impl Chain {
    pub fn read(view: &View) -> Result<Self> {
        let first = view.root.generation;
        Ok(Self::follow(view, [LogHalf::read(view, first)?, LogHalf::read(view, first + 1)?]))
    }

    /// Does no I/O.
    fn follow(view: &View, log: [LogHalf; 2]) -> Self {
        let (root, geometry) = (&view.root, &view.geometry);
        let half_blocks = geometry.journal().log_blocks;
        let mut chain = Self::default();
        let mut head = root.head;
        for (generation, LogHalf { copies: halves, mut unreadable }) in (root.generation..).zip(log)
        {
            let start = geometry.log_start(generation);
            let mut block = 0;
            while let Some((commit, source)) = halves.iter().find_map(|(_, half)| {
                let commit = LoggedCommit::at(view, half, block)?;
                ((commit.preface.previous, commit.preface.generation) == (head, generation))
                    .then_some((commit, half))
            }) {
                let bytes = block as usize * BLOCK_BYTES..commit.blocks.end as usize * BLOCK_BYTES;
                let sealed = &source[bytes.clone()];
                for (id, _) in halves.iter().filter(|(_, half)| half[bytes.clone()] != *sealed) {
                    let write = (*id, start + u64::from(block), sealed.to_vec());
                    chain.gaps.push((commit.head.version, write));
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
                    let (stray, at) =
                        (LoggedCommit::at(view, half, block), start + u64::from(block));
                    chain.strays.extend(stray.iter().map(|stray| (stray.head.version, *id, at)));
                    block = stray.map_or(block + 1, |stray| stray.blocks.end);
                }
            }
        }
        chain
    }
}
