//! Looking at a backup without any key.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;

use flexcrypt_repo::{CatalogEntry, Version};

use super::folder::BackupFolder;
use super::manifest::Manifest;
use super::{Repository, Root};
use crate::{Error, ErrorKind, Needs, Result};

/// A finished backup. If its folder has no history, no new one is written there while this lives.
/// Otherwise it may be pruned meanwhile, which gives an error.
///
/// Unless it was opened with its root, whoever can write to the folder can forge what it says.
#[derive(Debug)]
pub struct Backup {
    pub(super) repository: Repository,
    pub(super) stored: Stored,
    /// It was opened with its root.
    pub(super) has_root: bool,
}

// It was both in the first release. It changes nothing, so a panic leaves nothing half done.
impl UnwindSafe for Backup {}
impl RefUnwindSafe for Backup {}

/// The two formats.
#[derive(Debug)]
pub(super) enum Stored {
    Chunks(BackupFolder, Manifest),
    Packs(Version),
}

impl Backup {
    /// Opens the version in `folder` that has `root`, or with none the newest.
    pub fn open(folder: impl AsRef<Path>, root: Option<Root>) -> Result<Self> {
        Repository::in_folder(folder.as_ref()).open(root)
    }

    /// Its files, which a restore must not write to.
    #[doc(hidden)]
    pub fn needs(&self) -> Needs {
        Needs::default().file("lies in the backup itself", self.repository.folder.as_deref())
    }

    /// The hash that covers every byte of it.
    pub fn root(&self) -> Root {
        Root(self.entry().id.root)
    }

    /// The size that the volume's clients saw.
    pub fn size_bytes(&self) -> u64 {
        self.entry().size_bytes
    }

    /// When it was taken, in seconds since 1970.
    pub fn unix_seconds(&self) -> u64 {
        self.entry().unix_seconds
    }

    /// The data that the volume had lost, and that a restore marks as lost. Of a backup by FlexCrypt's
    /// first release, it is only known to be at least this much.
    pub fn lost_bytes(&self) -> u64 {
        self.entry().lost_bytes
    }

    /// How many files hold its data.
    pub fn chunks(&self) -> u64 {
        match &self.stored {
            Stored::Chunks(_, manifest) => manifest.head.chunks.into(),
            Stored::Packs(version) => version.stored().0,
        }
    }

    /// Their size.
    pub fn stored_bytes(&self) -> u64 {
        match &self.stored {
            Stored::Chunks(_, manifest) => manifest.stored_bytes(),
            Stored::Packs(version) => version.stored().1,
        }
    }

    /// Reads all those files, and fails unless all are what the root says.
    pub fn verify(&self, progress: impl FnMut(u64, u64) -> Result<()>) -> Result<()> {
        self.verify_and(&mut |_, _| (), progress)
    }

    /// The same, and `whole` gets each good pack.
    pub(super) fn verify_and(
        &self,
        whole: &mut dyn FnMut(&str, &[u8]),
        mut progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<()> {
        let (mut first, mut bad) = (None, 0);
        let mut note = |outcome: Result<()>| match outcome {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                bad += 1;
                first.get_or_insert(error);
                Ok(())
            }
            outcome => outcome,
        };
        match &self.stored {
            Stored::Chunks(folder, manifest) => {
                folder
                    .read_chunks(manifest, &mut progress)
                    .try_for_each(|chunk| note(chunk.map(drop)))?;
            }
            Stored::Packs(version) => {
                let faults = flexcrypt_repo::verify(
                    &*self.repository.objects,
                    version,
                    whole,
                    &mut progress,
                )?;
                (first, bad) = (faults.first, faults.packs.len());
            }
        }
        let Some(first) = first else { return Ok(()) };
        let problem = format!(
            "bad chunks: {bad} of {}, and the first: {first}; use another copy, or make a whole one \
             with `flexcrypt backup --recheck`",
            self.chunks()
        );
        Err(Error::new(ErrorKind::Damaged, problem))
    }

    fn entry(&self) -> CatalogEntry {
        match &self.stored {
            Stored::Chunks(_, manifest) => manifest.entry(),
            Stored::Packs(version) => version.entry(),
        }
    }
}
