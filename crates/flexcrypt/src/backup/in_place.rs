//! Unlocking a backup, and reading it where it lies as a read-only volume.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use flexcrypt_core::{FLAKE_BYTES, LockedBackup, Mark, UnlockedBackup};
use flexcrypt_repo::VersionReader;
use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::Backup;
use super::folder::BackupFolder;
use super::manifest::Manifest;
use super::verify::Stored;
use crate::ciphers::CipherRegistry;
use crate::unlock::kdf;
use crate::volume::host::SystemHost;
use crate::{Error, ErrorKind, Extent, FixedImage, Header, Location, Result, Secret, Volume};

const FLAKE: u64 = FLAKE_BYTES as u64;

/// What only a secret can tell of a backup.
#[doc(hidden)]
pub struct BackupContents {
    pub cipher: String,
    pub counter: Option<(String, u32)>,
    pub bytes_by_cipher: BTreeMap<String, u64>,
}

impl Backup {
    pub(super) fn into_volume(self, ciphers: &CipherRegistry, secret: &Secret) -> Result<Volume> {
        let unlocked = self.unlock(self.lock(ciphers)?, || Ok(secret))?;
        let (volume_id, size_bytes, needs) =
            (unlocked.volume_id(), unlocked.size_bytes(), self.needs());
        let reader = match self.stored {
            Stored::Packs(version) => BackupReader::Packs(VersionReader::new(
                self.repository.objects,
                version,
                unlocked.pack_sealer(),
            )),
            Stored::Chunks(folder, manifest) => {
                // Nothing else shows that no chunk was dropped or swapped for an older one.
                if !self.has_root {
                    unlocked.check(folder.read_chunks(&manifest, |_, _| Ok(())))?;
                }
                BackupReader::Chunks(ChunkReader {
                    folder,
                    manifest,
                    unlocked,
                    last: Mutex::default(),
                })
            }
        };
        let volume = Volume::showing(BackupImage { volume_id, size_bytes, reader });
        volume.depend_on(needs);
        Ok(volume)
    }

    /// The volume's header then.
    #[doc(hidden)]
    pub fn header(&self) -> Result<Header> {
        Ok(Header::of(&self.lock(&CipherRegistry::default())?.claims()))
    }

    /// Authenticates that too.
    #[doc(hidden)]
    pub fn contents(&self, secret: &Secret) -> Result<BackupContents> {
        let unlocked = self.unlock(self.lock(&CipherRegistry::default())?, || Ok(secret))?;
        let bytes_by_cipher = match &self.stored {
            Stored::Packs(version) => VersionReader::new(
                self.repository.objects.clone(),
                version.clone(),
                unlocked.pack_sealer(),
            )
            .bytes_by_crypt()?,
            Stored::Chunks(folder, manifest) => {
                unlocked.check(folder.read_chunks(manifest, |_, _| Ok(())))?
            }
        };
        let counter = unlocked.counter().map(|link| (link.address.clone(), link.interval_seconds));
        Ok(BackupContents { cipher: unlocked.crypt_name().to_owned(), counter, bytes_by_cipher })
    }

    pub(super) fn lock(&self, ciphers: &CipherRegistry) -> Result<LockedBackup> {
        let summary = match &self.stored {
            Stored::Chunks(_, manifest) => &manifest.head.summary,
            Stored::Packs(version) => &version.summary,
        };
        LockedBackup::parse(summary, Arc::new(SystemHost::new(ciphers)))
            .map_err(|error| self.blame(error))
    }

    pub(super) fn unlock<S: Borrow<Secret>>(
        &self,
        locked: LockedBackup,
        ask: impl FnOnce() -> Result<S>,
    ) -> Result<UnlockedBackup> {
        let unlock = |_, slot: &_, key| locked.unlock(slot, &key);
        let secret = ask()?;
        let unlocked =
            kdf::try_slots(0, locked.slots(), secret.borrow(), unlock).and_then(|unlocked| {
                unlocked.insist_on_fingerprint(secret.borrow().fingerprint())?;
                match &self.stored {
                    Stored::Packs(version) => {
                        unlocked.vouch_for(&version.binding()).map(|()| unlocked)
                    }
                    Stored::Chunks(..) => Ok(unlocked),
                }
            });
        unlocked.map_err(|error| self.blame(error))
    }

    fn blame(&self, error: Error) -> Error {
        Location::from(&self.repository.to_string()).blame(error)
    }
}

struct BackupImage {
    volume_id: [u8; 16],
    size_bytes: u64,
    reader: BackupReader,
}

#[allow(clippy::large_enum_variant, reason = "there is only one")]
enum BackupReader {
    Packs(VersionReader),
    Chunks(ChunkReader),
}

impl BackupImage {
    fn flakes_of(&self, offset_bytes: u64, length_bytes: u64) -> Result<Range<u64>> {
        let end = offset_bytes.checked_add(length_bytes).filter(|&end| end <= self.size_bytes);
        let problem =
            || format!("{length_bytes} bytes at {offset_bytes} reach past the end of the backup");
        let end = end.ok_or_else(|| Error::new(ErrorKind::OutOfRange, problem()))?;
        Ok(offset_bytes / FLAKE..end.div_ceil(FLAKE))
    }

    fn read_flakes(&self, first: u64, buffer: &mut [u8]) -> Result<()> {
        match &self.reader {
            BackupReader::Packs(reader) => reader.read(first, buffer),
            BackupReader::Chunks(reader) => reader.read(first, buffer),
        }
    }
}

impl FixedImage for BackupImage {
    fn volume_id(&self) -> [u8; 16] {
        self.volume_id
    }

    fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        let flakes = self.flakes_of(offset_bytes, buffer.len() as u64)?;
        let length = ((flakes.end - flakes.start) * FLAKE) as usize;
        if length == buffer.len() {
            return self.read_flakes(flakes.start, buffer);
        }
        let mut whole = Zeroizing::new(vec![0; length]);
        self.read_flakes(flakes.start, &mut whole)?;
        buffer.copy_from_slice(&whole[(offset_bytes % FLAKE) as usize..][..buffer.len()]);
        Ok(())
    }

    fn extents(&self, offset_bytes: u64, length_bytes: u64, _: usize) -> Result<Vec<Extent>> {
        let first = self.flakes_of(offset_bytes, length_bytes)?.start;
        let (written, flakes) = match &self.reader {
            BackupReader::Packs(reader) => reader.run_at(first)?,
            BackupReader::Chunks(reader) => reader.run_at(first),
        };
        let run_bytes = flakes.saturating_mul(FLAKE) - offset_bytes % FLAKE;
        Ok(Vec::from_iter(
            (length_bytes > 0).then(|| Extent::new(run_bytes.min(length_bytes), written)),
        ))
    }
}

/// A backup in a folder with no history. The methods are those of [`VersionReader`].
struct ChunkReader {
    folder: BackupFolder,
    manifest: Manifest,
    unlocked: UnlockedBackup,
    last: Mutex<Option<ReadChunk>>,
}

/// Its place in the manifest, its marks and its data.
type ReadChunk = (usize, Vec<Mark>, Zeroizing<Vec<u8>>);

impl ChunkReader {
    /// Where in the manifest a flake's nugget is or would be, and the flake's index in it.
    fn find(&self, flake: u64) -> (Result<usize, usize>, usize) {
        let (entries, flakes) = (&self.manifest.entries, self.unlocked.nugget_bytes() / FLAKE);
        (
            entries.binary_search_by_key(&(flake / flakes), |entry| entry.nugget.into()),
            (flake % flakes) as usize,
        )
    }

    fn read(&self, first: u64, buffer: &mut [u8]) -> Result<()> {
        let last = &mut *self.last.lock();
        for (flake, room) in (first..).zip(buffer.chunks_mut(FLAKE_BYTES)) {
            room.fill(0);
            let (Ok(at), index) = self.find(flake) else { continue };
            let (_, marks, data) = match last.take().filter(|last| last.0 == at) {
                Some(known) => last.insert(known),
                None => {
                    let entry = &self.manifest.entries[at];
                    let (marks, data) =
                        self.unlocked.open_chunk(entry.nugget, &self.folder.read_chunk(entry)?)?;
                    last.insert((at, marks, data))
                }
            };
            if marks[index] == Mark::Lost {
                return Err(Error::new(
                    ErrorKind::Damaged,
                    "the volume had lost this data when it was backed up",
                ));
            }
            room.copy_from_slice(&data[index * FLAKE_BYTES..][..FLAKE_BYTES]);
        }
        Ok(())
    }

    fn run_at(&self, flake: u64) -> (bool, u64) {
        let flakes = self.unlocked.nugget_bytes() / FLAKE;
        match self.find(flake) {
            (Ok(_), index) => (true, flakes - index as u64),
            (Err(at), _) => (
                false,
                self.manifest
                    .entries
                    .get(at)
                    .map_or(u64::MAX, |next| u64::from(next.nugget) * flakes - flake),
            ),
        }
    }
}
