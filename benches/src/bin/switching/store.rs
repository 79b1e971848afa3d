//! A file for a volume, which goes when this does.

use std::path::PathBuf;
use std::time::Duration;

use flexcrypt::{CreateOptions, Secret, Volume};
use tempfile::TempDir;

use crate::{Args, Result};

pub struct Store(TempDir);

impl Store {
    pub fn new(args: &Args) -> Result<Self> {
        Ok(Self(TempDir::with_prefix_in("flexcrypt-bench-", &args.folder)?))
    }

    /// With the defaults, but for the cost of unlocking.
    pub fn create(&self, size_bytes: u64, cipher: &str) -> Result<Volume> {
        let options = CreateOptions::new().size_bytes(size_bytes).cipher(cipher);
        let options = options.kdf_time(Duration::from_millis(1)).kdf_memory_bytes(8 << 10);
        Ok(options.create(self.path(), &secret()?)?)
    }

    pub fn open(&self) -> Result<Volume> {
        Ok(Volume::open(self.path(), &secret()?)?)
    }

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
