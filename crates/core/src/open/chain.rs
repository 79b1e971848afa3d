//! The chain of commits that follows from a root, as the logs of its stores hold it.

use zeroize::Zeroizing;

use crate::crypto::keys::Purpose;
use crate::format::commit::{Change, Head, Preface};
use crate::format::envelope::claimed_blocks;
use crate::journal::generation::Generation;
use crate::store::view::View;
use crate::units::{BLOCK_BYTES, StoreId};
use crate::{Error, Result};

/// A write to the log of one store: where, and what.
pub(super) type Mend = (StoreId, u64, Vec<u8>);

/// An authentic commit in the log.
pub(super) struct Found {
    pub head: Head,
    pub previous: Head,
    pub generation: u64,
    pub root: Head,
    pub flakes_synced: bool,
    pub store_down: Option<StoreId>,
    /// Where it lies in its half.
    pub blocks: std::ops::Range<u32>,
    pub changes: Zeroizing<Vec<u8>>,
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

    pub fn changes(&self, view: &View) -> Result<Vec<Change>> {
        Change::decode_all(&self.changes, &view.geometry, view.root.span_bytes).ok_or_else(|| {
            Error::damaged("a commit in the journal makes no sense; restore a backup")
        })
    }

    /// The flakes that the commit leaves. Those that it replaces itself do not count: a checkpoint
    /// may overwrite them.
    pub fn outcome(&self, view: &View) -> Result<Generation> {
        let mut outcome = Generation::new(self.generation);
        self.changes(view)?.into_iter().for_each(|change| outcome.apply(&view.geometry, change));
        Ok(outcome)
    }
}

/// One half of the log.
#[derive(Default)]
struct Half {
    /// What each store holds.
    copies: Vec<(StoreId, Vec<u8>)>,
    /// The blocks of it that would not read.
    unreadable: Vec<(StoreId, u32, Error)>,
}

impl Half {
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
    pub commits: Vec<Found>,
    /// For each commit that only one store has: its version, and the write that gives it to the other.
    pub gaps: Vec<(u64, Mend)>,
    /// The authentic commits outside the chain: their versions, stores and blocks.
    pub strays: Vec<(u64, StoreId, u64)>,
    /// The gaps that are there for certain, and not for a block that would not read.
    pub missing: Vec<(u64, StoreId)>,
    /// Blocks that would not read, past the end of the chain.
    pub unreadable_ends: Vec<(StoreId, u64)>,
    /// Set if in every store one of them may belong to a further commit, so that the last commit may be missing.
    pub blind: Option<Error>,
}

impl Chain {
    pub fn read(view: &View) -> Result<Self> {
        let first = view.root.generation;
        Ok(Self::follow(view, [Half::read(view, first)?, Half::read(view, first + 1)?]))
    }

    /// Does no I/O.
    fn follow(view: &View, log: [Half; 2]) -> Self {
        let (root, geometry) = (&view.root, &view.geometry);
        let half_blocks = geometry.journal().log_blocks;
        let mut chain = Self::default();
        let mut head = root.head;
        for (generation, Half { copies: halves, mut unreadable }) in (root.generation..).zip(log) {
            let start = geometry.log_start(generation);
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
        chain
    }
}
