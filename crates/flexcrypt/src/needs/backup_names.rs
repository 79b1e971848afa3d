//! The names that a backup folder keeps its files under.

use std::path::{Path, PathBuf};

use flexcrypt_repo::names::{CATALOG, PACKS, UNFINISHED, VERSIONS};

/// Names the volume, and carries the lock.
pub(crate) const LABEL: &str = "flexcrypt-backup";
pub(crate) const MANIFEST: &str = CATALOG;
pub(crate) const CHUNKS: &str = "chunks";
/// Ends the name of a file that is being written.
pub(crate) const PARTIAL: &str = ".part";

/// The names at the top of a folder that a backup writes to.
pub(crate) fn own_files(folder: &Path) -> [PathBuf; 3] {
    [LABEL, MANIFEST, &format!("{MANIFEST}{PARTIAL}")].map(|name| folder.join(name))
}

/// Whether a path without links is one that some backup keeps a file at.
pub(super) fn is_backup_file(path: &Path) -> bool {
    let is_own = |folder: &Path| {
        own_files(folder).iter().any(|file| file == path)
            || [CHUNKS, PACKS, VERSIONS, UNFINISHED]
                .iter()
                .any(|own| path.starts_with(folder.join(own)))
    };
    path.ancestors().skip(1).any(|folder| is_own(folder) && folder.join(LABEL).is_file())
}
