//! Looking after the filesystem of a volume that is open, but not mounted.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use flexcrypt::{Result, Volume};

use crate::fs::Filesystem;

/// Whether a mount has made a filesystem in the volume.
pub fn holds_filesystem(volume: &Volume) -> Result<bool> {
    crate::fs::is_formatted(volume)
}

/// As [`Mount::files_in`](crate::Mount::files_in), for a volume that **must not be mounted**.
/// Without a filesystem there are no files.
pub fn files_in(volume: &Arc<Volume>, damaged: &[Range<u64>]) -> Result<Vec<PathBuf>> {
    with_filesystem(volume, |filesystem| filesystem.files_in(damaged))
}

/// As [`Mount::mend`](crate::Mount::mend), for a volume that **must not be mounted**. Without a
/// filesystem it does nothing.
pub fn mend(volume: &Arc<Volume>) -> Result<()> {
    with_filesystem(volume, |filesystem| {
        filesystem.mend_namespace()?;
        filesystem.close()
    })
}

fn with_filesystem<T: Default>(
    volume: &Arc<Volume>,
    work: impl FnOnce(&Filesystem) -> crate::fs::Result<T>,
) -> Result<T> {
    if !holds_filesystem(volume)? {
        return Ok(T::default());
    }
    Ok(work(&Filesystem::open(volume.clone(), crate::folder::owner())?)?)
}
