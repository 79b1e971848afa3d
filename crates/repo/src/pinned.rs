//! Reading packs again after their hashes were checked.
//!
//! A provider can answer the second request differently. The tags would notice that only if it
//! lacks the volume's key, which everyone has who may use a published image.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use flexcrypt_core::{Error, ErrorKind, Result};

use crate::names::PACKS;
use crate::{Objects, Visit, damaged, sha256};

/// Each has 16 bytes of its hash in memory, which is 128 MiB for each TiB.
const BLOCK_BYTES: u64 = 128 << 10;

/// A read-only view of a repository, in which a pack gives the bytes that were pinned or an error.
pub struct PinnedObjects {
    objects: Arc<dyn Objects>,
    packs: HashMap<String, Vec<[u8; 16]>>,
}

fn hashes(bytes: &[u8]) -> impl Iterator<Item = [u8; 16]> {
    bytes.chunks(BLOCK_BYTES as usize).map(|block| sha256(block).as_chunks().0[0])
}

fn read_only<T>() -> Result<T> {
    Err(Error::new(ErrorKind::ReadOnly, "the repository was opened for a restore"))
}

impl PinnedObjects {
    /// With no pack yet.
    pub fn new(objects: Arc<dyn Objects>) -> Self {
        Self { objects, packs: HashMap::new() }
    }

    /// Remembers a whole pack.
    pub fn pin(&mut self, name: &str, bytes: &[u8]) {
        self.packs.insert(name.to_owned(), hashes(bytes).collect());
    }
}

impl Objects for PinnedObjects {
    fn get_each(&self, parts: &[(String, Range<u64>)], visit: Visit<'_>) -> Result<()> {
        let blocks_of =
            |range: &Range<u64>| range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES);
        let widen = |(name, range): &(String, Range<u64>)| {
            let Range { start, end } = blocks_of(range);
            (name.clone(), start * BLOCK_BYTES..end * BLOCK_BYTES)
        };
        self.objects.get_each(&Vec::from_iter(parts.iter().map(widen)), &mut |number, found| {
            let (Some(found), (name, range)) = (found, &parts[number]) else {
                return visit(number, None);
            };
            let first = blocks_of(range).start as usize;
            let pinned = self.packs.get(name).and_then(|all| all.get(first..)).unwrap_or_default();
            let count = found.len().div_ceil(BLOCK_BYTES as usize);
            if name.starts_with(PACKS) && !hashes(found).eq(pinned.iter().copied().take(count)) {
                return Err(damaged(self, name, "has changed since it was verified"));
            }
            let (start, length) = (range.start % BLOCK_BYTES, found.len() as u64);
            let end = length.min(start + (range.end - range.start));
            visit(number, Some(&mut found[start.min(end) as usize..end as usize]))
        })
    }

    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64) -> Result<()>) -> Result<()> {
        self.objects.list(folder, visit)
    }

    fn put(&self, _: &str, _: Bytes) -> Result<()> {
        read_only()
    }

    fn replace(&self, _: &str, _: Option<&[u8]>, _: &[u8]) -> Result<bool> {
        read_only()
    }

    fn delete(&self, _: &[String]) -> Result<()> {
        read_only()
    }
}

impl fmt::Display for PinnedObjects {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.fmt(formatter)
    }
}
