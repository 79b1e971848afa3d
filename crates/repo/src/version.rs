//! The file of one version: the packs that it needs, the top of its index, and the volume's summary.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use flexcrypt_core::{ChunkList, Error, ErrorKind, Point, Result};

use crate::catalog::stored_versions;
use crate::index::PackRange;
use crate::names::{RunId, VERSIONS, VersionId};
use crate::wire::{array, put_list, signature, take_list};
use crate::{Catalog, CatalogEntry, Digest, Objects, damaged, sha256};

const KIND: &str = "version\n";
/// Room for about 200 TiB.
const MAX_BYTES: u64 = 64 << 20;
/// The most bytes in a pack.
pub(crate) const PACK_BYTES: usize = 16 << 20;

/// Its summary is sealed, and vouches for the rest.
#[derive(Clone, Debug)]
pub struct Version {
    /// Its file.
    pub id: VersionId,
    /// The volume that it is of.
    pub volume_id: [u8; 16],
    /// That volume's size.
    pub size_bytes: u64,
    /// When it was taken.
    pub unix_seconds: u64,
    /// The data that the volume had lost.
    pub lost_bytes: u64,
    /// The commit that the volume was at.
    pub point: Point,
    pub(crate) packs: PackTable,
    /// The branches of the index that are not empty, by number.
    pub(crate) top: BTreeMap<u32, PackRange>,
    /// The volume's header and settings.
    pub summary: Vec<u8>,
}

/// The packs of a version. Their numbers rise from one version to the next, and are never reused.
#[derive(Clone, Debug, Default)]
pub(crate) struct PackTable {
    pub next_pack: u32,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub id: RunId,
    pub first_pack: u32,
    /// Of the object that has the hash of each pack.
    pub digest: Digest,
    pub packs: Vec<PackUse>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PackUse {
    pub length_bytes: u32,
    /// How much of it the version needs, in 255ths. If that is none, the pack may be gone.
    pub share: u8,
}

impl PackTable {
    /// A pack's run, and its index there.
    pub fn find(&self, pack: u32) -> Option<(&Run, usize)> {
        let run = self.runs[..self.runs.partition_point(|run| run.first_pack <= pack)].last()?;
        Some((run, (pack - run.first_pack) as usize)).filter(|(run, at)| *at < run.packs.len())
    }

    /// Those that the version needs: each one's run, index and length.
    pub fn needed(&self) -> impl Iterator<Item = (&Run, usize, u64)> {
        let all = self.runs.iter().flat_map(|run| (0..).zip(&run.packs).map(move |it| (run, it)));
        all.filter(|(_, (_, pack))| pack.share > 0)
            .map(|(run, (at, pack))| (run, at, pack.length_bytes.into()))
    }
}

impl Version {
    /// The file of the version with this root, or else the catalog's entry for the newest version.
    pub fn find(
        objects: &dyn Objects,
        root: Option<Digest>,
    ) -> Result<(VersionId, Option<CatalogEntry>)> {
        let Some(root) = root else {
            let newest = Catalog::read(objects)?.and_then(|it| it.entries.last().copied());
            let problem =
                format!("{objects} has no backup: none was taken, or the first did not finish");
            return newest
                .map(|it| (it.id, Some(it)))
                .ok_or_else(|| Error::new(ErrorKind::NotAVolume, problem));
        };
        let problem = format!(
            "{objects} has no version with that root, so it was pruned or the repository was tampered \
             with; see `flexcrypt backups`"
        );
        let found = stored_versions(objects)?.into_iter().find(|id| id.root == root);
        found.map(|id| (id, None)).ok_or_else(|| Error::new(ErrorKind::Damaged, problem))
    }

    /// Reads a version's file, which must be as the catalog has it if `listed` is given.
    pub fn read(
        objects: &dyn Objects,
        id: VersionId,
        listed: Option<CatalogEntry>,
    ) -> Result<Self> {
        let version = Self::read_in(objects, VERSIONS, id)?;
        if listed.is_some_and(|entry| entry != version.entry()) {
            return Err(damaged(
                objects,
                &id.name(VERSIONS),
                "is not as the list of versions has it",
            ));
        }
        Ok(version)
    }

    pub(crate) fn read_in(objects: &dyn Objects, folder: &str, id: VersionId) -> Result<Self> {
        let name = id.name(folder);
        let bytes = objects.get(&name, MAX_BYTES)?.ok_or_else(|| missing(objects, &name, id))?;
        let whole = Some(&*bytes).filter(|bytes| sha256(bytes) == id.root);
        let version = whole.and_then(|bytes| Self::decode(bytes, id));
        version.ok_or_else(|| damaged(objects, &name, "is damaged or was tampered with"))
    }

    /// What the catalog says of it.
    pub fn entry(&self) -> CatalogEntry {
        let &Self { id, unix_seconds, size_bytes, lost_bytes, .. } = self;
        CatalogEntry { id, unix_seconds, size_bytes, lost_bytes }
    }

    /// How many packs it needs, and their size.
    pub fn stored(&self) -> (u64, u64) {
        self.packs.needed().fold((0, 0), |(count, bytes), pack| (count + 1, bytes + pack.2))
    }

    /// What its summary must vouch for.
    pub fn binding(&self) -> ChunkList {
        let mut list = ChunkList::default();
        list.push(&sha256(&self.encode_head()));
        list
    }

    /// All but the summary.
    pub(crate) fn encode_head(&self) -> Vec<u8> {
        let mut out = signature(KIND);
        out.put_slice(&self.volume_id);
        out.extend(
            [self.size_bytes, self.unix_seconds, self.lost_bytes]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        out.put_slice(&self.point.to_bytes());
        out.put_u32_le(self.packs.next_pack);
        put_list(&mut out, &self.packs.runs, |run, out| {
            out.put_u64_le(run.id.epoch);
            out.put_slice(&run.id.salt);
            out.put_u32_le(run.first_pack);
            out.put_slice(&run.digest);
            put_list(out, &run.packs, |pack, out| {
                out.put_u32_le(pack.length_bytes);
                out.put_u8(pack.share);
            });
        });
        put_list(&mut out, &Vec::from_iter(&self.top), |(number, page), out| {
            out.put_u32_le(**number);
            page.encode(out);
        });
        out
    }

    pub(crate) fn decode(bytes: &[u8], id: VersionId) -> Option<Self> {
        let input = &mut bytes.strip_prefix(&*signature(KIND))?;
        let take_use = |input: &mut &[u8]| {
            let length_bytes =
                input.try_get_u32_le().ok().filter(|&it| it as usize <= PACK_BYTES)?;
            Some(PackUse { length_bytes, share: input.try_get_u8().ok()? })
        };
        let take_run = |input: &mut &[u8]| {
            Some(Run {
                id: RunId { epoch: input.try_get_u64_le().ok()?, salt: array(input)? },
                first_pack: input.try_get_u32_le().ok()?,
                digest: array(input)?,
                packs: take_list(input, take_use)?,
            })
        };
        let take_branch =
            |input: &mut &[u8]| Some((input.try_get_u32_le().ok()?, PackRange::decode(input)??));
        let version = Self {
            id,
            volume_id: array(input)?,
            size_bytes: input.try_get_u64_le().ok()?,
            unix_seconds: input.try_get_u64_le().ok()?,
            lost_bytes: input.try_get_u64_le().ok()?,
            point: Point::from_bytes(&array(input)?),
            packs: PackTable {
                next_pack: input.try_get_u32_le().ok()?,
                runs: take_list(input, take_run)?,
            },
            top: take_list(input, take_branch)?.into_iter().collect(),
            summary: input.to_vec(),
        };
        Some(version).filter(|it| it.packs.runs.is_sorted_by_key(|run| run.first_pack))
    }
}

/// The error for an object that a version needs. That is no damage if the version has been pruned.
pub(crate) fn missing(objects: &dyn Objects, name: &str, id: VersionId) -> Error {
    match Catalog::read(objects) {
        Ok(Some(it))
            if it.unfinished != Some(id) && it.entries.iter().all(|entry| entry.id != id) =>
        {
            let problem = format!(
                "this version has been pruned from {objects} since it was opened; see `flexcrypt \
                 backups` for those that are left"
            );
            Error::new(ErrorKind::Io, problem)
        }
        _ => damaged(objects, name, "is missing"),
    }
}
