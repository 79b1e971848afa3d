//! A place with backups of one volume, in either format: one version in chunks, or a history in packs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flexcrypt_repo::names::{CATALOG, PACKS, PROBE, UNFINISHED, VERSIONS};
use flexcrypt_repo::{Catalog, CatalogEntry, Claim, Objects, Version};

use super::Root;
use super::folder::BackupFolder;
use super::folder_objects::FolderObjects;
use super::verify::{Backup, Stored};
use crate::needs::backup_names::MANIFEST;
use crate::{Error, ErrorKind, Result, invalid};

/// The backups of one volume. A folder holds a single version, until a backup is told to
/// [keep](super::BackupOptions::keep_last) some.
#[derive(Clone)]
pub struct Repository {
    pub(super) objects: Arc<dyn Objects>,
    pub(super) folder: Option<PathBuf>,
}

/// One version, as its repository lists it. Nothing here is authenticated.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VersionInfo {
    /// What [`Backup::open`] finds it by.
    pub root: Root,
    /// When it was taken, in seconds since 1970.
    pub unix_seconds: u64,
    /// The size that the volume's clients saw.
    pub size_bytes: u64,
    /// As [`Backup::lost_bytes`].
    pub lost_bytes: u64,
}

impl Repository {
    /// The one in this folder. Nothing is read yet.
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { objects: Arc::new(FolderObjects(folder.clone())), folder: Some(folder) }
    }

    /// One that is kept somewhere else.
    #[doc(hidden)]
    pub fn in_objects(objects: Arc<dyn Objects>) -> Self {
        Self { objects, folder: None }
    }

    /// Whether a folder is meant to be one.
    #[doc(hidden)]
    pub fn is_in(folder: &Path) -> bool {
        [MANIFEST, crate::needs::backup_names::LABEL].iter().any(|name| folder.join(name).is_file())
    }

    /// Its versions, oldest first.
    pub fn versions(&self) -> Result<Vec<VersionInfo>> {
        let entries = match self.single_folder()? {
            Some(folder) => vec![BackupFolder::unlocked(folder)?.manifest(MANIFEST)?.entry()],
            None => self.catalog()?.entries,
        };
        let info = |CatalogEntry { id, unix_seconds, size_bytes, lost_bytes }| VersionInfo {
            root: Root(id.root),
            unix_seconds,
            size_bytes,
            lost_bytes,
        };
        Ok(entries.into_iter().map(info).collect())
    }

    /// Opens the version with this root, or else the newest.
    #[doc(hidden)]
    pub fn open(&self, root: Option<Root>) -> Result<Backup> {
        let in_chunks = |folder, name: &str, root: Option<Root>| {
            let folder = BackupFolder::open(folder)?;
            let manifest = folder.manifest(name)?;
            if root.is_some_and(|root| root != manifest.root) {
                let problem = format!(
                    "{folder} has the root {}, so it is an older or newer backup, or was tampered with",
                    manifest.root
                );
                return Err(Error::new(ErrorKind::Damaged, problem));
            }
            Ok(Stored::Chunks(folder, manifest))
        };
        let stored = match self.single_folder()? {
            Some(folder) => in_chunks(folder, MANIFEST, root)?,
            None => match (Version::find(&*self.objects, root.map(|it| it.0))?, &self.folder) {
                ((id, listed), _) if id.epoch > 0 => {
                    Stored::Packs(Version::read(&*self.objects, id, listed)?)
                }
                ((id, _), Some(folder)) => {
                    in_chunks(folder, &id.name(VERSIONS), Some(Root(id.root)))?
                }
                (_, None) => return Err(self.needs_folder()),
            },
        };
        Ok(Backup { repository: self.clone(), stored, has_root: root.is_some() })
    }

    /// Deletes a version, and whatever only that one needed.
    pub fn forget(&self, root: Root) -> Result<()> {
        if self.single_folder()?.is_some() {
            self.versions()?;
            return Err(invalid(format!(
                "{self} holds a single backup; to be rid of that, delete the folder"
            )));
        }
        let volume_id = self.catalog()?.volume_id;
        let folder =
            self.folder.as_ref().map(|path| BackupFolder::claim(path, &volume_id)).transpose()?;
        let mut claim = Claim::prepare(&*self.objects, volume_id, None)?;
        if claim.catalog().entries.iter().all(|entry| entry.id.root != root.0) {
            return Err(invalid(format!(
                "{self} has no version with that root; see `flexcrypt backups`"
            )));
        }
        claim.begin(None)?;
        claim.forget(root.0)?;
        prune(&claim, folder.as_ref());
        claim.into_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(())
    }

    /// Its folder, unless that has a history.
    pub(super) fn single_folder(&self) -> Result<Option<&Path>> {
        let Some(folder) = &self.folder else {
            return match self
                .objects
                .get(CATALOG, 20)?
                .as_deref()
                .and_then(|it| it.strip_prefix(b"FlexCrypt backup"))
            {
                Some([1, 0, 0, 0]) => Err(self.needs_folder()),
                Some(&[version @ 3..=255, 0, 0, 0]) => {
                    let problem = format!(
                        "{self} is a backup in format {version}; use a newer release of FlexCrypt"
                    );
                    Err(Error::new(ErrorKind::NewerFormat, problem))
                }
                _ => Ok(None),
            };
        };
        let found = BackupFolder::unlocked(folder)?;
        // An upgrade that was cut short leaves the single backup whole, and a copy of its manifest.
        let has_history =
            found.has_catalog() || folder.join(VERSIONS).exists() && found.previous()?.is_none();
        Ok((!has_history).then_some(folder))
    }

    /// Fails if it is no folder, and has objects that are not a repository's.
    pub(super) fn must_be_own(&self) -> Result<()> {
        if self.folder.is_some()
            || self.objects.get(CATALOG, 64)?.is_some_and(|it| Catalog::is_one(&it))
        {
            return Ok(());
        }
        let problem = || format!("{self} holds other files; give a new or empty prefix");
        let (mut has_catalog, mut has_versions) = (false, false);
        self.objects.list("", &mut |name, _| {
            match name.split_once('/').map_or(name, |(folder, _)| folder) {
                CATALOG => has_catalog = true,
                VERSIONS => has_versions = true,
                PACKS | UNFINISHED | PROBE | "" => {}
                _ => return Err(Error::new(ErrorKind::WouldOverwrite, problem())),
            }
            Ok(())
        })?;
        if has_catalog && !has_versions {
            Err(Error::new(ErrorKind::WouldOverwrite, problem()))
        } else {
            Ok(())
        }
    }

    fn catalog(&self) -> Result<Catalog> {
        let problem = || format!("{self} holds no backup; check its name");
        Catalog::read(&*self.objects)?.ok_or_else(|| Error::new(ErrorKind::NotAVolume, problem()))
    }

    fn needs_folder(&self) -> Error {
        let problem =
            format!("this backup in {self} was made without --keep; copy it to a folder to use it");
        Error::new(ErrorKind::Io, problem)
    }
}

/// Removes what no version needs. What it fails to remove is found again next time.
pub(super) fn prune(claim: &Claim<'_>, folder: Option<&BackupFolder>) {
    let needs_chunks = claim.catalog().entries.iter().any(|entry| entry.id.epoch == 0);
    let chunks = || folder.filter(|_| !needs_chunks).map_or(Ok(()), |folder| folder.tidy(|_| None));
    if let Err(error) = claim.prune().and_then(|()| chunks()) {
        claim.warn(format!("old data was not removed, and takes space for now: {error}"));
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.fmt(f)
    }
}

impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Repository").field(&self.to_string()).finish()
    }
}
