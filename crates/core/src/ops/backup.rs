//! The sealed pieces of a backup. Keeping them in files is the caller's job.
//!
//! A chunk holds one nugget. Its flakes are verified, then sealed again under their own crypts and a
//! key of the chunk's own. Its fingerprint comes from the records alone, so an unchanged nugget is
//! recognised without reading it. The summary binds the list of fingerprints.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::image::Image;
use super::packs::{Mark, PackSealer};
use super::restore::LockedBackup;
use super::snapshot::OpenSnapshot;
use crate::crypto::{Digest, Keycounts, Purpose, RegionKey, VolumeKey, keys};
use crate::engine::Engine;
use crate::format::{ChunkHead, Record, RegionRoot, Root, Sealer};
use crate::sealing::{Choice, FlakeSealer};
use crate::store::View;
use crate::units::{Flake, FlakeSet, Nugget, RegionId, StoreId, bytes_of};
use crate::{Error, ErrorKind, FLAKE_BYTES, Point, Result};

/// The chunks of a backup, folded into one digest as they come, in rising order.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ChunkList(pub(super) Digest);

impl ChunkList {
    /// Adds the next chunk. Its fingerprint covers its nugget's number.
    pub fn push(&mut self, fingerprint: &[u8; 32]) {
        self.0 = keys::digest([self.0, *fingerprint].as_flattened());
    }
}

/// What the records of a nugget say of it.
#[non_exhaustive]
pub struct Survey {
    /// Tells this content of this nugget from any other.
    pub fingerprint: [u8; 32],
    /// The crypts that seal its flakes.
    pub crypts: Vec<String>,
}

/// The header and the settings of a volume at one moment.
pub struct Moment {
    header: Vec<u8>,
    root: Zeroizing<Vec<u8>>,
    point: Point,
}

impl Moment {
    /// The commit that the volume was at.
    pub fn point(&self) -> Point {
        self.point
    }
}

/// One nugget, sealed for a backup.
#[non_exhaustive]
pub struct Chunk {
    /// Equal to what [`Backup::survey`] gives for as long as the nugget does not change.
    pub fingerprint: [u8; 32],
    /// At most [`Self::MAX_BYTES`] of ciphertext.
    pub bytes: Vec<u8>,
    /// How much of the nugget could not be read. It is restored as lost.
    pub lost_bytes: u64,
    /// The crypts that seal its flakes.
    pub crypts: Vec<String>,
}

impl Chunk {
    /// The most bytes in a chunk.
    pub const MAX_BYTES: usize = (512 << 10) + ChunkHead::MAX_BYTES;
}

/// A backup being taken. To get one consistent moment, [`watch`](crate::Volume::watch) the volume, redo the
/// nuggets that change, and do the last of them and the [`Moment`] under
/// [`hold_writes`](crate::Volume::hold_writes).
pub struct Backup<'a> {
    engine: &'a Engine,
    image: Image<'a>,
    key: Arc<VolumeKey>,
    salvage: bool,
}

impl<'a> Backup<'a> {
    pub(crate) fn new(engine: &'a Engine, image: Image<'a>) -> Self {
        Self { engine, image, key: engine.roots.key(), salvage: false }
    }

    /// One under the same keys, of a snapshot or else of the volume itself.
    #[must_use]
    pub fn of<'s>(&'s self, snapshot: Option<&'s OpenSnapshot>) -> Backup<'s> {
        Backup { image: Image::new(self.engine, snapshot), key: self.key.clone(), ..*self }
    }

    /// The most bytes in a summary.
    pub const MAX_SUMMARY_BYTES: usize = 68 << 10;

    /// Whether blocks that will not read are stored as lost. Otherwise they are an error.
    #[must_use]
    pub fn salvage(self, salvage: bool) -> Self {
        Self { salvage, ..self }
    }

    /// The id of the volume.
    pub fn volume_id(&self) -> [u8; 16] {
        self.engine.volume_id
    }

    /// The size of what is being backed up.
    pub fn size_bytes(&self) -> u64 {
        self.image.size_bytes()
    }

    /// The most data in one chunk.
    pub fn nugget_bytes(&self) -> u64 {
        self.engine.geometry.nugget_bytes().into()
    }

    /// The first of these nuggets that may hold data.
    ///
    /// # Errors
    /// If the store fails.
    pub fn next_nugget(&self, among: Range<u32>) -> Result<Option<u32>> {
        let end = self.engine.geometry.end_nugget(self.size_bytes());
        let among = Nugget(among.start)..Nugget(among.end).min(end);
        Ok(self.image.next_used(&among)?.map(|nugget| nugget.0))
    }

    /// Looks at a nugget without reading its data. It gives `None` if nothing is written there.
    ///
    /// # Errors
    /// If the store fails.
    pub fn survey(&self, nugget: u32) -> Result<Option<Survey>> {
        let records = self.image.records(Nugget(nugget))?;
        let is_written = records.iter().any(|record| *record != Record::Unwritten);
        Ok(is_written.then(|| Survey {
            fingerprint: self.fingerprint_of(Nugget(nugget), &records),
            crypts: crypts_of(&self.engine.view(), &records),
        }))
    }

    /// Proof, for a later backup, that the chunk with this fingerprint was stored as `file`
    /// describes. Nobody can make one without the volume's key.
    pub fn voucher(&self, fingerprint: &[u8; 32], file: &[u8]) -> [u8; 16] {
        let digest = self.key.voucher(fingerprint, file);
        std::array::from_fn(|at| digest[at])
    }

    /// Reads, verifies and seals a nugget.
    ///
    /// # Errors
    /// If the store fails or a crypt is missing. Damage is no error.
    pub fn chunk(&self, nugget: u32) -> Result<Chunk> {
        let (engine, nugget) = (self.engine, Nugget(nugget));
        let mut records = self.image.records(nugget)?;
        let mut plain = Zeroizing::new(vec![0; records.len() * FLAKE_BYTES]);
        let gaps = self.image.read_any(nugget, 0..records.len(), &mut plain)?;
        let bad = gaps.into_lost(self.salvage)?;
        // After the read, so that nothing written under new keys is sealed under the old.
        self.require_same_keys()?;
        // After a write in between, the data is newer than the records. A crash could bring those
        // records back, so such a chunk must never be recognised by them.
        let is_tree = self.image.records(nugget)? == records;
        bad.iter().for_each(|index| records[index] = Record::Lost);
        let mut fingerprint = self.fingerprint_of(nugget, &records);
        if !is_tree {
            engine.host.fill_random(&mut fingerprint)?;
        }

        let view = engine.view();
        let key = RegionKey::random(&*engine.host)?;
        let root = chunk_region(view.primary().sealer(), &key);
        let sealer = view.flake_sealer(&root);
        let mut keycounts = Keycounts::random(&*engine.host)?;
        let (mut flakes, mut sealed) = (Vec::with_capacity(plain.len()), Vec::new());
        for (index, (record, flake)) in
            records.iter().zip(plain.chunks_mut(FLAKE_BYTES)).enumerate()
        {
            let choice = match record {
                Record::Written(seal) => Choice { crypt: seal.crypt, chosen: seal.chosen },
                // The mirror had it.
                Record::Lost if !bad.contains(index) => {
                    let flake = engine.geometry.flake_at(nugget, index);
                    Choice { crypt: sealer.crypt_for(flake, None), chosen: false }
                }
                _ => {
                    sealed.push(record.clone());
                    continue;
                }
            };
            let choices = [Some(choice)].into_iter();
            sealed.extend(sealer.seal_each(nugget, choices, &mut keycounts, flake)?);
            flakes.extend_from_slice(flake);
        }
        let crypts = crypts_of(&view, &sealed);
        let crypt_names = view.root.crypt_names.clone();
        let head = ChunkHead { nugget, fingerprint, key, crypt_names, records: sealed };
        let sealer = Sealer { key: &self.key, ..view.sealer() };
        let mut bytes = sealer.seal(&*engine.host, Purpose::Chunk, &[&head.encode()])?;
        bytes.append(&mut flakes);
        Ok(Chunk { fingerprint, bytes, lost_bytes: bytes_of(bad.len() as u64), crypts })
    }

    /// Fills in a mark for each flake of a nugget, without reading its data.
    ///
    /// # Errors
    /// If the store fails.
    pub fn marks(&self, nugget: u32, marks: &mut [Mark]) -> Result<()> {
        marks.fill(Mark::Unwritten);
        if self.next_nugget(nugget..nugget.saturating_add(1))?.is_some() {
            let records = self.image.records(Nugget(nugget))?;
            marks.iter_mut().zip(&records).for_each(|(mark, record)| *mark = Mark::of(record));
        }
        Ok(())
    }

    /// Reads the `wanted` flakes of a nugget to their places in `plain`. Their `marks`, which were taken
    /// before, are corrected to fit what was read.
    ///
    /// # Errors
    /// As [`chunk`](Self::chunk).
    pub fn read_marked(
        &self,
        nugget: u32,
        wanted: &[bool],
        marks: &mut [Mark],
        plain: &mut [u8],
    ) -> Result<()> {
        let wanted: FlakeSet = (0..wanted.len()).filter(|&index| wanted[index]).collect();
        let (mut bad, mut now) = (FlakeSet::EMPTY, marks.to_vec());
        for run in wanted.runs() {
            let part = &mut plain[run.start * FLAKE_BYTES..run.end * FLAKE_BYTES];
            bad |= self.image.read_any(Nugget(nugget), run, part)?.into_lost(self.salvage)?;
        }
        self.require_same_keys()?;
        self.marks(nugget, &mut now)?;
        for index in wanted.iter() {
            if bad.contains(index) {
                marks[index] = Mark::Lost;
            } else if marks[index] != now[index] || now[index] == Mark::Lost {
                // It was written meanwhile, or came from the mirror. No later look must recognise it.
                let (crypt, chosen) = match (now[index], marks[index]) {
                    (Mark::Written { crypt, chosen, .. }, _)
                    | (_, Mark::Written { crypt, chosen, .. }) => (crypt, chosen),
                    _ => (self.engine.view().primary().root.crypt.0, false),
                };
                marks[index] =
                    Mark::written(Keycounts::random(&*self.engine.host)?.take(), crypt, chosen);
            }
        }
        Ok(())
    }

    /// Seals and opens what a repository stores, under the crypts that the volume has had so far.
    pub fn pack_sealer(&self) -> PackSealer {
        let (view, host, key) = (self.engine.view(), self.engine.host.clone(), self.key.clone());
        PackSealer {
            host,
            key,
            metadata_crypt: view.metadata_crypt.clone(),
            crypt_names: view.root.crypt_names.clone(),
        }
    }

    /// Whether `summary` is under the volume's present key, is bound to `list`, and numbers the crypts
    /// as the volume does.
    pub fn can_build_on(&self, summary: &[u8], list: &ChunkList) -> bool {
        let (view, locked) =
            (self.engine.view(), LockedBackup::parse(summary, self.engine.host.clone()));
        let opened = locked.ok().and_then(|it| it.open(&self.key, &*view.metadata_crypt));
        opened.is_some_and(|(_, bound, root)| {
            bound == *list && view.root.crypt_names.starts_with(&root.crypt_names)
        })
    }

    /// The header and the settings as they are now. Mirrors and snapshots are left out.
    ///
    /// # Errors
    /// If the volume was rekeyed or erased since the backup began.
    pub fn moment(&self) -> Result<Moment> {
        let (engine, view) = (self.engine, self.engine.view());
        let mut keyed = engine.roots.header();
        self.require_same_keys()?;
        (keyed.header.old_key, keyed.header.has_had_snapshots) = (None, false);
        let (geometry, size_bytes) = (&engine.geometry, self.size_bytes());
        keyed.header.size_bytes = size_bytes;
        // A restore draws its own key.
        let (crypt, no_key) = (view.primary().root.crypt, RegionKey::from_bytes(&[0; 32]));
        let root = Root {
            header: keyed.header.stamp,
            head: engine.log.head(),
            size_bytes,
            span_bytes: size_bytes,
            pins: view.root.pins.with(Flake::end_of(size_bytes)..Flake::ALL.end, None),
            snapshots: None,
            primary: RegionId::ALL[0],
            regions: [Some(RegionRoot::new(geometry, size_bytes, crypt, no_key)), None],
            counter_heads: Vec::new(),
            addresses: Default::default(),
            sweep: None,
            pairing: Default::default(),
            replaced_tops: Default::default(),
            closed_at_version: 0,
            preallocated: false,
            ..view.root.clone()
        };
        let header = keyed.block_for(StoreId::default());
        Ok(Moment { header, root: root.encode(), point: Point::of(root.head) })
    }

    /// Seals a moment, bound to the chunks that the volume had then.
    ///
    /// # Errors
    /// If the host has no randomness.
    pub fn summary(&self, moment: Moment, chunks: &ChunkList) -> Result<Vec<u8>> {
        let view = self.engine.view();
        let sealer = Sealer { key: &self.key, ..view.sealer() };
        let sealed =
            sealer.seal(&*self.engine.host, Purpose::Summary, &[&chunks.0, &moment.root])?;
        Ok([moment.header, sealed].concat())
    }

    fn require_same_keys(&self) -> Result<()> {
        // An erased volume has no size, and must not pass for one that was emptied.
        if self.engine.current.size_bytes() == 0 {
            return Err(Error::new(
                ErrorKind::NotAVolume,
                "the volume was erased during the backup",
            ));
        }
        if !Arc::ptr_eq(&self.engine.roots.key(), &self.key) {
            let message = "the volume was rekeyed during the backup; run it again";
            return Err(Error::new(ErrorKind::InUse, message));
        }
        Ok(())
    }

    fn fingerprint_of(&self, nugget: Nugget, records: &[Record]) -> Digest {
        let mut bytes = nugget.0.to_le_bytes().to_vec();
        bytes.extend(records.iter().flat_map(Record::encode));
        // A lost record says nothing of what the mirror holds there, so it must match no other time.
        if records.contains(&Record::Lost) {
            bytes.extend(self.engine.log.head().digest);
            bytes.extend(self.engine.current.published().to_le_bytes());
        }
        self.key.fingerprint(&bytes)
    }
}

fn crypts_of(view: &View, records: &[Record]) -> Vec<String> {
    let ids: BTreeSet<u8> = records.iter().filter_map(Record::seal).map(|s| s.crypt.0).collect();
    ids.into_iter().filter_map(|id| view.root.crypt_names.get(usize::from(id)).cloned()).collect()
}

/// A stand-in for the serving region, with a chunk's key.
pub(super) fn chunk_region(serving: FlakeSealer<'_>, key: &RegionKey) -> RegionRoot {
    let key = RegionKey::from_bytes(key.expose());
    RegionRoot::new(serving.geometry, serving.root.size_bytes, serving.region.crypt, key)
}
