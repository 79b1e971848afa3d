//! A file for a volume, which goes when this does.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::{BlockDevice, CreateOptions, OpenOptions, Secret, Volume};
use tempfile::TempDir;

use crate::Result;
use crate::workload::MIB;

const SHARED_MEMORY: &str = "/dev/shm";
/// More than `cargo bench` and `targets` ever hold at once.
const ROOM_BYTES: u64 = 256 * MIB;

/// Where stores go: `FLEXCRYPT_BENCH_DIR`, else tmpfs if that can take them, else `fallback`.
pub fn choose_folder(fallback: &Path) -> PathBuf {
    let has_room = || {
        rustix::fs::statvfs(SHARED_MEMORY)
            .is_ok_and(|space| space.f_bavail.saturating_mul(space.f_frsize) >= ROOM_BYTES)
            && tempfile::tempfile_in(SHARED_MEMORY).is_ok()
    };
    match std::env::var_os("FLEXCRYPT_BENCH_DIR") {
        Some(folder) => folder.into(),
        None if has_room() => SHARED_MEMORY.into(),
        None => fallback.into(),
    }
}

/// The folder that holds the file.
pub struct TempStore(TempDir);

impl TempStore {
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
        Ok(quick(options).create(self.path(), &secret()?)?)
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

/// Like [`TempStore::create_with`], on a device of the benchmark's own.
pub fn create_on(device: Arc<dyn BlockDevice>, options: CreateOptions) -> Result<Volume> {
    Ok(quick(options).create_on(device, &secret()?)?)
}

/// Opens what [`create_on`] made.
pub fn open_on(device: Arc<dyn BlockDevice>) -> Result<Volume> {
    Ok(OpenOptions::new().open_on(device, &secret()?)?)
}

fn quick(options: CreateOptions) -> CreateOptions {
    options.kdf_time(Duration::from_millis(1)).kdf_memory_bytes(8 << 10)
}

fn secret() -> Result<Secret> {
    Ok(Secret::passphrase("bench")?)
}
