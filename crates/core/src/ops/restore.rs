//! Making a volume from the pieces of a backup.
//!
//! Every chunk is authenticated, and the list of them is checked against the summary, before the
//! header is written. Until then the store is no volume, so half a restore cannot pass for a whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::backup::{ChunkList, chunk_region};
use super::packs::{Mark, PackSealer};
use crate::crypto::{Digest, Keycounts, Purpose, RegionKey, VolumeKey};
use crate::engine::{Engine, Start};
use crate::format::{
    ChunkHead, HEADER_BLOCKS, KeyedHeader, ROOT_BLOCKS, Record, Root, Sealer, StoredHeader,
    UnverifiedHeader,
};
use crate::journal::Piece;
use crate::sealing::{Choice, FlakeSealer, missing_crypt};
use crate::store::{Store, View, closed_note, copies, destroy_keys, wipe_log};
use crate::units::{BLOCK_BYTES, CryptId, FlakeSet, Nugget, StoreId, bytes_of};
use crate::{
    Access, BlockDevice, CounterLink, Crypt, Error, ErrorKind, FLAKE_BYTES, HeaderClaims, Host,
    KeySlot, Point, Result, SlotKey,
};

fn damaged(what: &str) -> Error {
    Error::damaged(format!(
        "{what} of the backup is damaged or was tampered with; use another copy"
    ))
}

/// The summary of a backup. Nothing that it says is authenticated yet.
pub struct LockedBackup {
    host: Arc<dyn Host>,
    header: UnverifiedHeader,
    sealed: Vec<u8>,
}

/// A backup whose summary is authentic.
pub struct UnlockedBackup {
    host: Arc<dyn Host>,
    header: KeyedHeader,
    metadata_crypt: Arc<dyn Crypt>,
    root: Root,
    chunks: ChunkList,
}

/// A restore under way. Dropping it leaves a store that holds no volume.
pub struct Restore {
    engine: Engine,
    expected: ChunkList,
    seen: ChunkList,
    lost_bytes: u64,
    /// Kept out of the root until the end, since nothing here may move the counter.
    counter: Option<Arc<CounterLink>>,
}

impl LockedBackup {
    /// # Errors
    /// If `summary` is damaged, is no summary, or has a newer format.
    pub fn parse(summary: &[u8], host: Arc<dyn Host>) -> Result<Self> {
        let (block, sealed) =
            summary.split_first_chunk::<BLOCK_BYTES>().ok_or_else(|| damaged("the summary"))?;
        let header = UnverifiedHeader::parse(block).map_err(|error| match error.kind() {
            ErrorKind::NewerFormat => error,
            _ => damaged("the summary"),
        })?;
        Ok(Self { host, header, sealed: sealed.to_vec() })
    }

    /// The key slots that the volume had, with their numbers.
    pub fn slots(&self) -> Vec<(usize, KeySlot)> {
        self.header.claims.key_slots().collect()
    }

    pub(super) fn header_version(&self) -> u64 {
        self.header.claims.stamp.version
    }

    /// What its header says.
    pub fn claims(&self) -> HeaderClaims {
        self.header.claims.public()
    }

    /// What the summary holds, if `key` opens it.
    pub(super) fn open(
        &self,
        key: &VolumeKey,
        crypt: &dyn Crypt,
    ) -> Option<(StoredHeader, ChunkList, Root)> {
        let header = self.header.verify(key)?.clone();
        let (_, body) = Sealer { key, crypt }.open(Purpose::Summary, &self.sealed)?;
        let (chunks, root) = body.split_first_chunk()?;
        let root =
            Root::decode(root, &header.geometry).filter(|root| root.header == header.stamp)?;
        let is_plain = root.regions[1].is_none() && !root.uses(StoreId::default().other());
        is_plain.then_some((header, ChunkList(*chunks), root))
    }

    /// Tries one slot.
    ///
    /// # Errors
    /// [`ErrorKind::WrongSecret`] if `slot_key` does not open it; another slot may still.
    pub fn unlock(&self, slot: &KeySlot, slot_key: &SlotKey) -> Result<UnlockedBackup> {
        let claims = &self.header.claims;
        let crypt =
            self.host.crypt(&claims.metadata_crypt).filter(|crypt| crypt.extra_bytes() == 0);
        let metadata_crypt = crypt.ok_or_else(|| missing_crypt(&claims.metadata_crypt))?;
        let key = claims.slot(slot).and_then(|slot| slot.wrapped.open(&*metadata_crypt, slot_key));
        let key = key.ok_or_else(|| {
            Error::new(ErrorKind::WrongSecret, "no key slot of the backup opens with this secret")
        })?;
        let opened = self.open(&key, &*metadata_crypt);
        let (header, chunks, root) = opened.ok_or_else(|| damaged("the summary"))?;
        let header = KeyedHeader::new(&header, key, &*metadata_crypt);
        Ok(UnlockedBackup { host: Arc::clone(&self.host), header, metadata_crypt, root, chunks })
    }
}

impl UnlockedBackup {
    /// The size of the store that a restore needs.
    pub fn store_bytes(&self) -> u64 {
        self.root.primary_region().end_block().offset_bytes()
    }

    /// See [`Access::fingerprint`].
    ///
    /// # Errors
    /// If the volume did not have it.
    pub fn insist_on_fingerprint(&self, fingerprint: Option<&[u8; 32]>) -> Result<()> {
        self.root.identities.insist_on(fingerprint, &self.header.key)
    }

    /// The id of the volume.
    pub fn volume_id(&self) -> [u8; 16] {
        self.header.header.volume_id
    }

    /// Its size.
    pub fn size_bytes(&self) -> u64 {
        self.root.size_bytes
    }

    /// The size of its nuggets.
    pub fn nugget_bytes(&self) -> u64 {
        self.header.header.geometry.nugget_bytes().into()
    }

    /// The crypt of its new writes.
    pub fn crypt_name(&self) -> &str {
        self.root.crypt_name(self.root.primary_region().crypt)
    }

    /// Its counter. The restored volume is older than that until it is opened with
    /// [`CounterPolicy::Accept`](crate::CounterPolicy::Accept).
    pub fn counter(&self) -> Option<&CounterLink> {
        self.root.counter.as_deref()
    }

    /// Opens what a repository stores.
    pub fn pack_sealer(&self) -> PackSealer {
        let (host, key) = (self.host.clone(), self.header.key.clone());
        PackSealer {
            host,
            key,
            metadata_crypt: self.metadata_crypt.clone(),
            crypt_names: self.root.crypt_names.clone(),
        }
    }

    /// # Errors
    /// Unless the summary is bound to `list`.
    pub fn vouch_for(&self, list: &ChunkList) -> Result<()> {
        (*list == self.chunks).then_some(()).ok_or_else(|| damaged("the list of chunks"))
    }

    /// Authenticates every byte of `chunks`, and that they are exactly those of the backup. It lets
    /// a caller find out before overwriting anything; the restore checks again. Gives the written
    /// bytes under each crypt.
    ///
    /// # Errors
    /// The first one in `chunks`, or if they are not the right ones or a crypt is missing.
    pub fn check(
        &self,
        chunks: impl IntoIterator<Item = Result<Vec<u8>>>,
    ) -> Result<BTreeMap<String, u64>> {
        let (mut seen, mut flakes) = (ChunkList::default(), BTreeMap::new());
        for chunk in chunks {
            let chunk = self.open(&chunk?)?;
            chunk
                .choices
                .iter()
                .flatten()
                .for_each(|it| *flakes.entry(it.crypt.0).or_default() += 1);
            seen.push(&chunk.fingerprint);
        }
        self.vouch_for(&seen)?;
        let name = |crypt| self.root.crypt_name(CryptId(crypt)).to_owned();
        Ok(flakes.into_iter().map(|(crypt, count)| (name(crypt), bytes_of(count))).collect())
    }

    /// The marks and the data of a whole nugget. Whether the chunk is of this very backup is not known.
    ///
    /// # Errors
    /// If `chunk` is damaged or of another nugget, or a crypt is missing.
    pub fn open_chunk(&self, nugget: u32, chunk: &[u8]) -> Result<(Vec<Mark>, Zeroizing<Vec<u8>>)> {
        let chunk = Some(self.open(chunk)?)
            .filter(|it| it.nugget.0 == nugget)
            .ok_or_else(|| damaged("a chunk"))?;
        let mut data = Zeroizing::new(vec![0; self.nugget_bytes() as usize]);
        let mut marks = vec![Mark::Unwritten; data.len() / FLAKE_BYTES];
        for ((index, choice), flake) in
            chunk.flakes.iter().zip(chunk.choices).zip(chunk.data.chunks(FLAKE_BYTES))
        {
            marks[index] =
                choice.map_or(Mark::Lost, |it| Mark::written([0; _], it.crypt.0, it.chosen));
            data[index * FLAKE_BYTES..][..FLAKE_BYTES].copy_from_slice(flake);
        }
        Ok((marks, data))
    }

    fn open(&self, chunk: &[u8]) -> Result<OpenChunk> {
        let (root, geometry) = (&self.root, &self.header.header.geometry);
        let crypts: Vec<_> = root.crypt_names.iter().map(|name| self.host.crypt(name)).collect();
        let serving =
            FlakeSealer { geometry, root, region: root.primary_region(), crypts: &crypts };
        let envelopes = Sealer { key: &self.header.key, crypt: &*self.metadata_crypt };
        let chunk = open_chunk(envelopes, serving, chunk)?;
        chunk.choices.iter().flatten().try_for_each(|to| serving.crypt(to.crypt).map(drop))?;
        Ok(chunk)
    }

    /// Begins to restore onto `device`, over whatever it holds, growing it if need be.
    ///
    /// # Errors
    /// If the device is too small or fails.
    pub fn restore(self, device: Arc<dyn BlockDevice>, access: &Access) -> Result<Restore> {
        let store = Arc::new(Store::new(device));
        let Self { host, header, metadata_crypt, root, chunks } = self;
        let (keys, stores) =
            ((Arc::clone(&header.key), metadata_crypt), [Some(Arc::clone(&store)), None]);
        let mut view =
            View::new(&*host, (root, header.header.geometry), keys, stores, access.cache_bytes);
        let (geometry, root) = (view.geometry, &mut view.root);
        root.region_mut(root.primary).key = Arc::new(RegionKey::random(&*host)?);
        root.history.add(Point::of(root.head));
        // A new branch of the volume's history, which no counter names.
        (root.head, root.stamp) = (root.head.next(&*host)?, root.stamp.next(&*host)?);
        // The header is no secret, so until the end no root may name it.
        root.header = root.header.next(&*host)?;
        let counter = root.counter.take();
        store.grow_to(view.primary().root.end_block())?;
        view.primary().reserve_with_log()?;
        destroy_keys(&store)?;
        // The store may have held this same volume, whose later commits would open under our key.
        wipe_log(&store, &geometry)?;
        copies::write_in_turn(&store, ROOT_BLOCKS, &copies::seal_root(&*host, &view)?)?;

        let start = Start::at(&view.root);
        let engine = Engine::new(host, header, view, start, false)?;
        Ok(Restore { engine, expected: chunks, seen: ChunkList::default(), lost_bytes: 0, counter })
    }
}

impl Restore {
    /// Verifies and writes the next chunk, in the order of the backup's list.
    ///
    /// # Errors
    /// If the chunk is damaged, a crypt is missing, or the store fails.
    pub fn add(&mut self, chunk: &[u8]) -> Result<()> {
        let view = self.engine.view();
        let OpenChunk { nugget, fingerprint, flakes, choices, mut data } =
            open_chunk(view.sealer(), view.primary().sealer(), chunk)?;
        self.seen.push(&fingerprint);
        self.write(nugget, flakes, choices, &mut data)
    }

    /// Writes whole nuggets from a repository, in place of chunks. `data` holds garbage afterwards.
    ///
    /// # Errors
    /// If they lie past the volume's end, a crypt is missing, or the store fails.
    pub fn add_marked(&mut self, offset_bytes: u64, marks: &[Mark], data: &mut [u8]) -> Result<()> {
        let (geometry, view) = (self.engine.geometry, self.engine.view());
        let parts = marks
            .chunks(geometry.nugget_flakes())
            .zip(data.chunks_mut(geometry.nugget_bytes() as usize));
        for (nugget, (marks, data)) in
            (offset_bytes / u64::from(geometry.nugget_bytes())..).zip(parts)
        {
            let flakes: FlakeSet =
                (0..marks.len()).filter(|&index| marks[index] != Mark::Unwritten).collect();
            let Some(last) = flakes.iter().last() else { continue };
            if nugget * geometry.nugget_flakes() as u64 + last as u64
                >= view.root.size_bytes / bytes_of(1)
            {
                return Err(damaged("the index"));
            }
            let (nugget, mut choices) = (Nugget(nugget as u32), Vec::new());
            for (rank, index) in flakes.iter().enumerate() {
                if rank != index {
                    data.copy_within(
                        index * FLAKE_BYTES..(index + 1) * FLAKE_BYTES,
                        rank * FLAKE_BYTES,
                    );
                }
                let crypt_for = |own| {
                    view.primary()
                        .sealer()
                        .crypt_for(geometry.flake_at(nugget, index), Some(CryptId(own)))
                };
                choices.push(match marks[index] {
                    Mark::Written { crypt, chosen, .. } => {
                        Some(Choice { crypt: crypt_for(crypt), chosen })
                    }
                    _ => None,
                });
            }
            self.write(nugget, flakes, choices, &mut data[..flakes.len() * FLAKE_BYTES])?;
        }
        Ok(())
    }

    /// Says that all of the repository's version with this binding has been added.
    pub fn add_binding(&mut self, binding: ChunkList) {
        self.seen = binding;
    }

    fn write(
        &mut self,
        nugget: Nugget,
        flakes: FlakeSet,
        choices: Vec<Option<Choice>>,
        data: &mut [u8],
    ) -> Result<()> {
        let (engine, view) = (&self.engine, self.engine.view());
        self.lost_bytes +=
            bytes_of(choices.iter().filter(|choice| choice.is_none()).count() as u64);
        let (region, keycounts) = (view.primary(), &mut Keycounts::random(&*engine.host)?);
        let records = region.sealer().seal_each(nugget, choices.into_iter(), keycounts, data)?;
        engine
            .transactions
            .apply(vec![Piece { region: region.id, nugget, flakes, records, data }], &[])
    }

    /// Makes the store a closed volume, and gives the bytes that the backup had recorded as lost.
    ///
    /// # Errors
    /// If the chunks were not exactly those of the backup, or the store fails.
    pub fn finish(self) -> Result<u64> {
        if self.seen != self.expected {
            return Err(damaged("the list of chunks"));
        }
        self.engine.checkpointer.run()?;
        let header = self.engine.roots.header().header.stamp;
        self.engine.roots.replace(|view| {
            (view.root.header, view.root.counter) = (header, self.counter);
            Ok(())
        })?;
        let (view, header) = (self.engine.view(), self.engine.roots.header());
        let store = view.primary().store;
        closed_note::write(store, Some(self.engine.log.head()))?;
        copies::write_in_turn(store, HEADER_BLOCKS, &header.block_for(StoreId::default()))?;
        Ok(self.lost_bytes)
    }
}

/// The plaintext of an authentic chunk.
struct OpenChunk {
    nugget: Nugget,
    fingerprint: Digest,
    /// Those that are written or lost.
    flakes: FlakeSet,
    /// For each of them, how to seal it again. A lost one has none.
    choices: Vec<Option<Choice>>,
    data: Zeroizing<Vec<u8>>,
}

fn open_chunk(envelopes: Sealer<'_>, serving: FlakeSealer<'_>, chunk: &[u8]) -> Result<OpenChunk> {
    let geometry = serving.geometry;
    let opened = envelopes.open(Purpose::Chunk, chunk).and_then(|(sealed, body)| {
        let head = ChunkHead::decode(&body, geometry)?;
        let written = head.records.iter().filter_map(Record::seal).count();
        let fits = head.nugget < geometry.end_nugget(serving.root.size_bytes)
            && head.records.len()
                == geometry.clip_to_size(head.nugget, serving.root.size_bytes).len()
            && chunk.len() == sealed.len() + written * FLAKE_BYTES;
        fits.then(|| (head, chunk[sealed.len()..].chunks(FLAKE_BYTES)))
    });
    let (ChunkHead { nugget, fingerprint, key, crypt_names, records }, mut stored) =
        opened.ok_or_else(|| damaged("a chunk"))?;

    let root = chunk_region(serving, &key);
    let source = FlakeSealer { region: &root, ..serving };
    let (mut flakes, mut choices) = (FlakeSet::EMPTY, Vec::new());
    let mut data = Zeroizing::new(Vec::with_capacity(records.len() * FLAKE_BYTES));
    for (index, record) in
        records.into_iter().enumerate().filter(|(_, record)| *record != Record::Unwritten)
    {
        flakes |= FlakeSet::one(index);
        let at = data.len();
        let Record::Written(mut seal) = record else {
            data.resize(at + FLAKE_BYTES, 0);
            choices.push(None);
            continue;
        };
        let name = crypt_names.get(usize::from(seal.crypt.0));
        seal.crypt =
            name.and_then(|name| serving.root.crypt_id(name)).ok_or_else(|| damaged("a chunk"))?;
        data.extend_from_slice(stored.next().expect("the length was checked"));
        if !source.open(nugget, vec![(&mut seal, &mut data[at..])])? {
            return Err(damaged("a chunk"));
        }
        let crypt = serving.crypt_for(geometry.flake_at(nugget, index), Some(seal.crypt));
        choices.push(Some(Choice { crypt, chosen: seal.chosen }));
    }
    Ok(OpenChunk { nugget, fingerprint, flakes, choices, data })
}
