//! A file for a volume, which goes when this does.

use std::path::{Path, PathBuf};
use std::time::Duration;

use flexcrypt::{CreateOptions, Secret, Volume};
use tempfile::TempDir;

use crate::Result;

/// The folder that holds the file.
pub struct Store(TempDir);

impl Store {
    /// Makes room in `folder`.
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self(TempDir::with_prefix_in("flexcrypt-bench-", folder)?))
    }

    /// With the defaults, but for the cost of unlocking.
    pub fn create(&self, size_bytes: u64, cipher: &str) -> Result<Volume> {
        self.create_with(CreateOptions::new().size_bytes(size_bytes).cipher(cipher))
    }

    /// With any options, but for the cost of unlocking.
    pub fn create_with(&self, options: CreateOptions) -> Result<Volume> {
        let options = options.kdf_time(Duration::from_millis(1)).kdf_memory_bytes(8 << 10);
        Ok(options.create(self.path(), &secret()?)?)
    }

    /// Opens the volume again, with nothing in its cache.
    pub fn open(&self) -> Result<Volume> {
        Ok(Volume::open(self.path(), &secret()?)?)
    }

    /// The length of the file.
    pub fn size_bytes(&self) -> Result<u64> {
        Ok(self.path().metadata()?.len())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("volume")
    }
}

fn secret() -> Result<Secret> {
    Ok(Secret::passphrase("bench")?)
}
