//! The list of a repository's versions, which is its one object that changes.

use bytes::{Buf, BufMut};
use flexcrypt_core::Result;

use crate::names::{CATALOG, VERSIONS, VersionId};
use crate::wire::{array, put_list, signature, take_list};
use crate::{Keep, Objects, damaged, sha256};

const KIND: &str = "catalog\n";
/// Room for half a million versions.
pub(crate) const MAX_BYTES: u64 = 32 << 20;
/// The most that a name has digits for.
pub(crate) const MAX_EPOCH: u64 = (1 << 48) - 2;

/// Only a checksum protects it. What it says of a version is compared when that is opened.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// The volume of all its versions.
    pub volume_id: [u8; 16],
    /// Random, so that no two writers ever store the same bytes.
    pub(crate) token: [u8; 16],
    /// Rises with each claim.
    pub(crate) epoch: u64,
    /// The rule that each backup applies.
    pub keep: Keep,
    pub(crate) unfinished: Option<VersionId>,
    /// Oldest first.
    pub entries: Vec<CatalogEntry>,
}

/// One version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CatalogEntry {
    /// Its file.
    pub id: VersionId,
    /// When it was taken.
    pub unix_seconds: u64,
    /// The volume's size then.
    pub size_bytes: u64,
    /// The data that the volume had lost.
    pub lost_bytes: u64,
}

impl Catalog {
    /// Whether a file that starts so is meant to be one.
    pub fn is_one(start: &[u8]) -> bool {
        start.starts_with(&signature(KIND))
    }

    /// The catalog, unless `objects` are no repository.
    pub fn read(objects: &dyn Objects) -> Result<Option<Self>> {
        let stored = objects.get(CATALOG, MAX_BYTES)?;
        if let found @ Some(_) = stored.as_deref().and_then(Self::decode) {
            return Ok(found);
        }
        let has_versions = || Ok(stored_versions(objects)?.iter().any(|id| id.epoch > 0));
        if stored.as_deref().is_some_and(Self::is_one) || has_versions()? {
            let fault = "is damaged or missing; the next backup will list the versions anew, and \
                         --root opens one meanwhile";
            return Err(damaged(objects, CATALOG, fault));
        }
        Ok::<_, flexcrypt_core::Error>(None)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let put_id = |id: &VersionId, out: &mut Vec<u8>| {
            out.put_u64_le(id.epoch);
            out.put_slice(&id.root);
        };
        let (mut out, Keep { last, daily, weekly, monthly }) = (signature(KIND), self.keep);
        out.extend([self.volume_id, self.token].as_flattened());
        out.put_u64_le(self.epoch);
        [last, daily, weekly, monthly].into_iter().for_each(|count| out.put_u32_le(count));
        put_list(&mut out, self.unfinished.as_slice(), put_id);
        put_list(&mut out, &self.entries, |entry, out| {
            put_id(&entry.id, out);
            out.extend(
                [entry.unix_seconds, entry.size_bytes, entry.lost_bytes]
                    .map(u64::to_le_bytes)
                    .as_flattened(),
            );
        });
        out.extend(sha256(&out));
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| sha256(body) == **sum)?;
        let input = &mut body.strip_prefix(&*signature(KIND))?;
        let take_id = |input: &mut &[u8]| {
            Some(VersionId { epoch: input.try_get_u64_le().ok()?, root: array(input)? })
        };
        let count = |input: &mut &[u8]| input.try_get_u32_le().ok();
        let catalog = Self {
            volume_id: array(input)?,
            token: array(input)?,
            epoch: input.try_get_u64_le().ok().filter(|&epoch| epoch <= MAX_EPOCH)?,
            keep: Keep {
                last: count(input)?,
                daily: count(input)?,
                weekly: count(input)?,
                monthly: count(input)?,
            },
            unfinished: take_list(input, take_id)?.pop(),
            entries: take_list(input, |input| {
                Some(CatalogEntry {
                    id: take_id(input)?,
                    unix_seconds: input.try_get_u64_le().ok()?,
                    size_bytes: input.try_get_u64_le().ok()?,
                    lost_bytes: input.try_get_u64_le().ok()?,
                })
            })?,
        };
        Some(catalog).filter(|it| it.entries.is_sorted_by_key(|entry| entry.id))
    }
}

/// The files of versions, oldest first, whether the catalog has them or not.
pub(crate) fn stored_versions(objects: &dyn Objects) -> Result<Vec<VersionId>> {
    let mut ids = Vec::new();
    objects.list(VERSIONS, &mut |name, _| {
        ids.extend(VersionId::parse(VERSIONS, name).filter(|id| id.epoch <= MAX_EPOCH));
        match ids.len() as u64 > MAX_BYTES / 32 {
            true => Err(damaged(objects, VERSIONS, "has more files than any repository")),
            false => Ok(()),
        }
    })?;
    ids.sort_unstable();
    Ok(ids)
}
