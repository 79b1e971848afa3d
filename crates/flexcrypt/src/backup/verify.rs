//! Looking at a backup without any key.

use std::path::Path;

use super::Root;
use super::folder::BackupFolder;
use super::manifest::Manifest;
use crate::{Error, ErrorKind, Needs, Result};

/// A finished backup. No new one is written to its folder while this lives.
///
/// Unless it was opened with its root, whoever can write to the folder can forge what it says.
#[derive(Debug)]
pub struct Backup {
    pub(super) folder: BackupFolder,
    pub(super) manifest: Manifest,
}

impl Backup {
    /// Reads the manifest in `folder`, which must have `root` if that is given.
    pub fn open(folder: impl AsRef<Path>, root: Option<Root>) -> Result<Self> {
        let folder = BackupFolder::open(folder.as_ref())?;
        let manifest = folder.manifest()?;
        if root.is_some_and(|root| root != manifest.root) {
            let problem = format!(
                "{folder} has the root {}, so it is an older or newer backup, or was tampered with",
                manifest.root
            );
            return Err(Error::new(ErrorKind::Damaged, problem));
        }
        Ok(Self { folder, manifest })
    }

    /// Its files, which a restore must not write to.
    #[doc(hidden)]
    pub fn needs(&self) -> Needs {
        Needs::default().file("lies in the backup itself", &*self.folder.path)
    }

    /// The root of its Merkle tree.
    pub fn root(&self) -> Root {
        self.manifest.root
    }

    /// The size that the volume's clients saw.
    pub fn size_bytes(&self) -> u64 {
        self.manifest.head.size_bytes
    }

    /// When it was taken, in seconds since 1970.
    pub fn unix_seconds(&self) -> u64 {
        self.manifest.head.unix_seconds
    }

    /// How many chunk files it has.
    pub fn chunks(&self) -> u64 {
        self.manifest.head.chunks.into()
    }

    /// Their size.
    pub fn stored_bytes(&self) -> u64 {
        self.manifest.entries.iter().map(|entry| u64::from(entry.length_bytes)).sum()
    }

    /// Reads every chunk, and fails unless all are what the root says.
    pub fn verify(&self, mut progress: impl FnMut(u64, u64) -> Result<()>) -> Result<()> {
        let (mut first, mut bad) = (None, 0);
        for chunk in self.read_chunks(&mut progress) {
            match chunk {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    bad += 1;
                    first.get_or_insert(error);
                }
                outcome => drop(outcome?),
            }
        }
        let Some(first) = first else { return Ok(()) };
        let problem = format!(
            "bad chunks: {bad} of {}, and the first: {first}; use another copy, or repair this one \
             with `flexcrypt backup --recheck`",
            self.chunks()
        );
        Err(Error::new(ErrorKind::Damaged, problem))
    }

    /// The chunks in order, each checked against the manifest.
    pub(super) fn read_chunks(
        &self,
        mut progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> impl Iterator<Item = Result<Vec<u8>>> {
        let (mut done_bytes, total_bytes) = (0, self.stored_bytes());
        self.manifest.entries.iter().map(move |entry| {
            done_bytes += u64::from(entry.length_bytes);
            progress(done_bytes, total_bytes).and_then(|()| self.folder.read_chunk(entry))
        })
    }
}
