//! Reading a version: any part of it, or all of it in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use flexcrypt_core::{Error, ErrorKind, FLAKE_BYTES, Mark, PackSealer, Result};
use quick_cache::sync::Cache;
use zeroize::Zeroizing;

use crate::fetch::Fetcher;
use crate::index::{BRANCH_GROUPS, Branch, GROUP_BYTES, GROUP_FLAKES, Leaf};
use crate::{Objects, Version};

/// About 24 MiB.
const CACHED_LEAVES: usize = 64;
/// How many leaves are fetched together when all are wanted.
pub(crate) const LEAF_BATCH: usize = 16;

/// A version whose summary has vouched for it. Any number of threads may use it.
pub struct VersionReader {
    objects: Arc<dyn Objects>,
    version: Version,
    sealer: PackSealer,
    branches: Cache<u32, Arc<Branch>>,
    leaves: Cache<u64, Arc<Leaf>>,
}

impl VersionReader {
    /// `sealer` is from the version's summary.
    pub fn new(objects: Arc<dyn Objects>, version: Version, sealer: PackSealer) -> Self {
        Self {
            objects,
            version,
            sealer,
            branches: Cache::new(256),
            leaves: Cache::new(CACHED_LEAVES),
        }
    }

    /// Fills `buffer` with whole flakes. Data that the volume had lost is an error.
    pub fn read(&self, mut flake: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let first = (flake % GROUP_FLAKES as u64) as usize;
            let count = (buffer.len() / FLAKE_BYTES).min(GROUP_FLAKES - first);
            let part = buffer.split_off_mut(..count * FLAKE_BYTES).expect("it holds whole flakes");
            part.fill(0);
            if let Some(leaf) = self.leaf(flake / GROUP_FLAKES as u64)? {
                let flakes = &leaf.flakes[first..first + count];
                if flakes.iter().any(|flake| flake.mark == Mark::Lost) {
                    let problem = "the volume had lost this data when it was backed up; try an earlier version";
                    return Err(Error::new(ErrorKind::Damaged, problem));
                }
                self.fetcher().flakes(flakes, part)?;
            }
            flake += count as u64;
        }
        Ok(())
    }

    /// Whether a flake is written or lost, and how many flakes from it on are known to be alike.
    pub fn run_at(&self, flake: u64) -> Result<(bool, u64)> {
        let (group, first) = (flake / GROUP_FLAKES as u64, (flake % GROUP_FLAKES as u64) as usize);
        let leaf = match self.leaf(group) {
            Ok(Some(leaf)) => leaf,
            // Reading it will tell of the damage, and salvaging can go on.
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            other => return Ok((other.is_err(), (GROUP_FLAKES - first) as u64)),
        };
        let mut is_stored = leaf.flakes[first..].iter().map(|flake| flake.mark != Mark::Unwritten);
        let kind = is_stored.next().unwrap_or_default();
        Ok((kind, 1 + is_stored.take_while(|&other| other == kind).count() as u64))
    }

    /// The written bytes under each crypt. It fetches the whole index.
    pub fn bytes_by_crypt(&self) -> Result<BTreeMap<String, u64>> {
        let mut flakes = [0; 256];
        self.for_each_leaf(|_, leaf| {
            for flake in leaf.flakes {
                if let Mark::Written { crypt, .. } = flake.mark {
                    flakes[usize::from(crypt)] += FLAKE_BYTES as u64;
                }
            }
            Ok(())
        })?;
        Ok(self.sealer.crypt_names().iter().cloned().zip(flakes).filter(|it| it.1 > 0).collect())
    }

    /// Gives `visit` each 32 MiB that is not empty: its offset, its flakes' marks, and its data where
    /// those are written. The next is fetched meanwhile.
    pub fn for_each_group(
        &self,
        mut visit: impl FnMut(u64, &[Mark], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let ((filled, to_visit), (emptied, to_fill)) =
            (crossbeam_channel::bounded(2), crossbeam_channel::bounded(2));
        let length =
            GROUP_BYTES.min(self.version.size_bytes.next_multiple_of(FLAKE_BYTES as u64)) as usize;
        (0..2).for_each(|_| drop(emptied.send(Zeroizing::new(vec![0; length]))));
        let fetch = move || {
            self.for_each_leaf(|group, Leaf { flakes, .. }| {
                let stopped = || Error::new(ErrorKind::Io, "the restore has stopped");
                let (mut plain, flakes) =
                    (to_fill.recv().map_err(|_| stopped())?, &flakes[..length / FLAKE_BYTES]);
                self.fetcher().flakes(flakes, &mut plain)?;
                let marks = Vec::from_iter(flakes.iter().map(|flake| flake.mark));
                filled.send((group, marks, plain)).map_err(|_| stopped())
            })
        };
        thread::scope(move |scope| {
            let fetching =
                thread::Builder::new().name("flexcrypt-fetch".into()).spawn_scoped(scope, fetch);
            let fetching = fetching.map_err(|error| Error::io("start a thread", error))?;
            for (group, marks, mut plain) in to_visit {
                visit(group * GROUP_BYTES, &marks, &mut plain)?;
                drop(emptied.send(plain));
            }
            fetching.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn for_each_leaf(&self, mut visit: impl FnMut(u64, Leaf) -> Result<()>) -> Result<()> {
        for (&number, &page) in &self.version.top {
            let groups =
                (u64::from(number) * BRANCH_GROUPS as u64..).zip(self.fetcher().branch(page)?);
            for batch in
                Vec::from_iter(groups.filter(|(_, leaf)| leaf.is_some())).chunks(LEAF_BATCH)
            {
                let leaves = self.fetcher().leaves(&Vec::from_iter(batch.iter().map(|it| it.1)))?;
                batch.iter().zip(leaves).try_for_each(|(&(group, _), leaf)| visit(group, leaf?))?;
            }
        }
        Ok(())
    }

    fn leaf(&self, group: u64) -> Result<Option<Arc<Leaf>>> {
        let number = (group / BRANCH_GROUPS as u64) as u32;
        let Some(&page) = self.version.top.get(&number) else { return Ok(None) };
        let branch = self
            .branches
            .get_or_insert_with(&number, || self.fetcher().branch(page).map(Arc::new))?;
        let page @ Some(_) = branch[(group % BRANCH_GROUPS as u64) as usize] else {
            return Ok(None);
        };
        self.leaves
            .get_or_insert_with(&group, || self.fetcher().leaves(&[page])?.remove(0).map(Arc::new))
            .map(Some)
    }

    fn fetcher(&self) -> Fetcher<'_> {
        let Self { objects, version, sealer, .. } = self;
        Fetcher { objects: &**objects, version: version.id, packs: &version.packs, sealer }
    }
}
