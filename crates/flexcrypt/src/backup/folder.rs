//! A backup folder with its lock, and the files of a backup without history.
//!
//! A chunk file gets its name only once it is durable, and never changes. The manifest is replaced
//! only once those names are durable, and chunks are removed only once that is. So the folder holds
//! a whole backup at every moment after the first. Only names of our own pattern are ever removed.

use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use flexcrypt_core::Chunk;
use flexcrypt_repo::Catalog;
use hex::FromHex;

use super::manifest::{ChunkFile, Manifest, ManifestError, ManifestHead, Root, sha256};
use crate::needs::backup_names::{CHUNKS, LABEL, MANIFEST, PARTIAL};
use crate::store::lock;
use crate::store::paths::{open_plain, publish, sync_folder, sync_parent};
use crate::{Error, ErrorKind, Location, Result};

/// The chunks of 1024 neighbouring nuggets share a folder, and so do 1024 of those folders.
pub(super) fn group_of(nugget: u32) -> u32 {
    nugget >> 10
}

/// A backup folder, locked.
#[derive(Debug)]
pub(super) struct BackupFolder {
    pub path: PathBuf,
    lock: Option<File>,
}

impl BackupFolder {
    /// For a look at its manifest.
    pub fn unlocked(path: &Path) -> Result<Self> {
        if path.exists() && !path.is_dir() {
            let problem = format!(
                "{} is no folder, so it holds no backup; a backup's place comes before a volume's in `restore`, and after it in `backup`",
                crate::Location::from(path)
            );
            return Err(Error::new(ErrorKind::Io, problem));
        }
        fs::read_dir(path).map_err(|error| failed("open", path, error))?;
        Ok(Self { path: path.to_owned(), lock: None })
    }

    /// For reading, together with other readers.
    pub fn open(path: &Path) -> Result<Self> {
        let mut folder = Self::unlocked(path)?;
        // A copy that lacks its label is still a backup.
        if let Ok(label) = open_plain(&path.join(LABEL), File::options().read(true)) {
            folder.lock(label, File::try_lock_shared)?;
        }
        Ok(folder)
    }

    /// For writing. It must be new, empty, or hold a backup of this volume.
    pub fn claim(path: &Path, volume_id: &[u8; 16]) -> Result<Self> {
        let mut folder = Self { path: path.to_owned(), lock: None };
        let label_path = path.join(LABEL);
        let failed = |error| failed("prepare", path, error);
        let taken = |by: &str| {
            let problem =
                format!("{} holds {by}; give a new or empty folder", Location::from(path));
            Error::new(ErrorKind::WouldOverwrite, problem)
        };
        let is_empty = || {
            let names = children(path).map_err(failed)?;
            Ok(names.iter().all(|name| name == "lost+found" || name == LABEL))
        };
        make_folder(path).map_err(failed)?;
        if !label_path.exists() && !is_empty()? {
            return Err(taken("other files"));
        }
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let mut label = open_plain(&label_path, &mut options).map_err(failed)?;
        folder.lock(label.try_clone().map_err(failed)?, File::try_lock)?;

        let own = format!("FlexCrypt backup of volume {}\n", hex::encode(volume_id));
        let mut found = Vec::new();
        (&label).take(1024).read_to_end(&mut found).map_err(failed)?;
        if found.is_empty() && is_empty()? {
            label.write_all(own.as_bytes()).map_err(failed)?;
        } else if found != own.as_bytes() {
            return Err(taken("the backup of another volume"));
        }
        label.sync_all().and_then(|()| sync_folder(path)).map_err(failed)?;
        sync_parent(path).map_err(failed)?;
        match folder.previous()? {
            Some(previous) if previous.head.volume_id != *volume_id => {
                Err(taken("the backup of another volume"))
            }
            _ => Ok(folder),
        }
    }

    fn lock(&mut self, label: File, how: fn(&File) -> Result<(), TryLockError>) -> Result<()> {
        let locked = lock::retry(|| lock::acquired(how(&label)));
        locked.map_err(|error| failed("lock", &self.path, error))?.ok_or_else(|| {
            let problem = format!("{self} is in use by another backup or restore; wait for it");
            Error::new(ErrorKind::InUse, problem)
        })?;
        self.lock = Some(label);
        Ok(())
    }

    /// Whether the catalog of a history stands in its manifest's place.
    pub fn has_catalog(&self) -> bool {
        let (file, mut start) =
            (open_plain(&self.path.join(MANIFEST), File::options().read(true)), [0; 64]);
        file.and_then(|mut file| file.read_exact(&mut start)).is_ok() && Catalog::is_one(&start)
    }

    pub fn manifest(&self, name: &str) -> Result<Manifest> {
        let path = self.path.join(name);
        let file = open_plain(&path, File::options().read(true)).map_err(ManifestError::Io);
        file.and_then(|file| Manifest::read(&mut BufReader::new(file))).map_err(|fault| {
            let (kind, problem) = match fault {
                ManifestError::Io(error) if error.kind() != io::ErrorKind::NotFound => {
                    return failed("read", &path, error);
                }
                ManifestError::Io(_) => (
                    ErrorKind::NotAVolume,
                    "has no manifest: it is no backup, or the first one did not finish".to_owned(),
                ),
                ManifestError::Damaged => (
                    ErrorKind::Damaged,
                    "has a damaged manifest; use another copy, or back up again".to_owned(),
                ),
                ManifestError::Newer(version) => (
                    ErrorKind::NewerFormat,
                    format!("is a backup in format {version}; use a newer release of FlexCrypt"),
                ),
            };
            Error::new(kind, format!("{self} {problem}"))
        })
    }

    /// The manifest that a new one would replace, unless it is missing or damaged.
    pub fn previous(&self) -> Result<Option<Manifest>> {
        match self.manifest(MANIFEST) {
            Err(_) if self.has_catalog() => Ok(None),
            Err(error) if matches!(error.kind(), ErrorKind::NotAVolume | ErrorKind::Damaged) => {
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// The content of a chunk file, if it is what `entry` says.
    pub fn read_chunk(&self, entry: &ChunkFile) -> Result<Vec<u8>> {
        let (path, mut bytes) = (self.chunk_path(entry), Vec::new());
        let read = open_plain(&path, File::options().read(true))
            .and_then(|file| file.take(Chunk::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        let fault = match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => "is missing",
            Err(error) => return Err(failed("read", &path, error)),
            Ok(length) if length != entry.length_bytes as usize => "has the wrong length",
            Ok(_) if sha256(&bytes) != entry.digest => "is damaged or was tampered with",
            Ok(_) => return Ok(bytes),
        };
        Err(Error::new(ErrorKind::Damaged, format!("{} {fault}", Location::from(path))))
    }

    /// The chunks in order, each checked against the manifest.
    pub fn read_chunks(
        &self,
        manifest: &Manifest,
        mut progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> impl Iterator<Item = Result<Vec<u8>>> {
        let (mut done_bytes, total_bytes) = (0, manifest.stored_bytes());
        manifest.entries.iter().map(move |entry| {
            done_bytes += u64::from(entry.length_bytes);
            progress(done_bytes, total_bytes).and_then(|()| self.read_chunk(entry))
        })
    }

    /// The chunk files of a group, by rising nugget, as their names and sizes describe them.
    pub fn list(&self, group: u32) -> Result<Vec<ChunkFile>> {
        let path = self.group_path(group);
        let names = children(&path).map_err(|error| failed("read", &path, error))?;
        let describe = |name: &String| {
            let entry = parse_name(name)?;
            let found = fs::symlink_metadata(path.join(name)).ok().filter(fs::Metadata::is_file)?;
            Some(ChunkFile { length_bytes: found.len().try_into().ok()?, ..entry })
        };
        let mut entries: Vec<_> = names.iter().filter_map(describe).collect();
        entries.sort_by_key(|entry| entry.nugget);
        Ok(entries)
    }

    pub fn write_chunk(&self, entry: &ChunkFile, bytes: &[u8]) -> Result<()> {
        let path = self.chunk_path(entry);
        let levels: Vec<_> = path.ancestors().skip(1).take(3).collect();
        (levels.into_iter().rev().try_for_each(make_folder))
            .and_then(|()| publish(&path, PARTIAL, |file| file.write_all(bytes)))
            .map_err(|error| failed("write to", &self.path, error))
    }

    /// For a chunk that no manifest names. If this fails, [`tidy`](Self::tidy) tries again.
    pub fn discard_chunk(&self, entry: &ChunkFile) {
        let _ = fs::remove_file(self.chunk_path(entry));
    }

    /// Makes `entries` the backup.
    pub fn commit<'a>(
        &self,
        head: &ManifestHead,
        entries: impl Iterator<Item = &'a ChunkFile>,
    ) -> Result<Root> {
        let commit = || {
            self.for_each_level(|level, _| sync_folder(level))?;
            sync_folder(&self.path)?;
            let root =
                publish(&self.path.join(MANIFEST), PARTIAL, |file| head.write(entries, file))?;
            sync_folder(&self.path).map(|()| root)
        };
        commit().map_err(|error| failed("write to", &self.path, error))
    }

    /// Removes the chunk files that are not `wanted`, and the folders that this empties.
    pub fn tidy(&self, wanted: impl Fn(u32) -> Option<ChunkFile>) -> Result<()> {
        let tidied = self.for_each_level(|level, names| {
            for name in names {
                let Some(found) = parse_name(name.strip_suffix(PARTIAL).unwrap_or(name)) else {
                    continue;
                };
                let path = level.join(name);
                if wanted(found.nugget).is_none_or(|entry| self.chunk_path(&entry) != path) {
                    fs::remove_file(path)?;
                }
            }
            // It fails unless the folder is empty.
            let _ = fs::remove_dir(level);
            Ok(())
        });
        tidied.map_err(|error| failed("remove old chunks from", &self.path, error))
    }

    /// Visits each folder under `chunks`, then that, with the names in it. It follows no link.
    fn for_each_level(&self, visit: impl Fn(&Path, &[String]) -> io::Result<()>) -> io::Result<()> {
        type LevelVisitor<'a> = &'a dyn Fn(&Path, &[String]) -> io::Result<()>;
        fn walk(path: &Path, depth: u32, visit: LevelVisitor<'_>) -> io::Result<()> {
            let names = children(path)?;
            for name in names.iter().filter(|name| depth > 0 && name.len() == 3) {
                let child = path.join(name);
                if u32::from_str_radix(name, 16).is_ok() && child.symlink_metadata()?.is_dir() {
                    walk(&child, depth - 1, visit)?;
                }
            }
            visit(path, &names)
        }
        let top = self.path.join(CHUNKS);
        if top.try_exists()? { walk(&top, 2, &visit) } else { Ok(()) }
    }

    fn group_path(&self, group: u32) -> PathBuf {
        self.path.join(format!("{CHUNKS}/{:03x}/{:03x}", group >> 10, group & 0x3ff))
    }

    fn chunk_path(&self, entry: &ChunkFile) -> PathBuf {
        self.group_path(group_of(entry.nugget)).join(name_of(entry))
    }
}

impl Drop for BackupFolder {
    fn drop(&mut self) {
        // A child between fork and exec would otherwise keep the lock alive.
        let _ = self.lock.as_ref().map(File::unlock);
    }
}

impl fmt::Display for BackupFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Location::from(&self.path).fmt(f)
    }
}

fn name_of(entry: &ChunkFile) -> String {
    format!("{:08x}-{}-{}", entry.nugget, hex::encode(entry.digest), hex::encode(entry.voucher))
}

/// All of an entry but its length.
fn parse_name(name: &str) -> Option<ChunkFile> {
    let mut parts = name.split('-');
    let entry = ChunkFile {
        nugget: u32::from_be_bytes(FromHex::from_hex(parts.next()?).ok()?),
        length_bytes: 0,
        digest: FromHex::from_hex(parts.next()?).ok()?,
        voucher: FromHex::from_hex(parts.next()?).ok()?,
    };
    (name_of(&entry) == name).then_some(entry)
}

pub(super) fn make_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

/// The names in a folder. One that is missing has none.
fn children(path: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        found => found?.map(|child| Ok(child?.file_name().to_string_lossy().into())).collect(),
    }
}

pub(super) fn failed(action: &str, path: &Path, cause: io::Error) -> Error {
    let action = format!("{action} {}", Location::from(path));
    match cause.kind() {
        // The usual advice is about the volume's store.
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            Error::new(
                ErrorKind::NoSpace,
                format!("cannot {action}: {cause}; free some space there and back up again"),
            )
        }
        _ => Error::io(action, cause),
    }
}
