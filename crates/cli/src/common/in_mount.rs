//! Paths that commands are given, and that may be a mount or lie inside one.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use flexcrypt::{Location, Result};
use flexcrypt_cli_common::{folder_of, mount_table};

use super::usage;

/// The file that a counter is, if it is one.
pub fn file_of_counter(spec: &str) -> Option<&Path> {
    spec.strip_prefix("file:").map(Path::new)
}

/// Whether `path`, or else the folder that it would be made in, is in any FlexCrypt mount. If so,
/// this gives the mount's device number.
pub fn device_around(path: &Path) -> Option<u64> {
    let path = std::path::absolute(path).ok()?;
    let device = path.ancestors().find_map(|path| path.metadata().ok())?.dev();
    mount_table::with_device(device).ok()?.map(|_| device)
}

/// Refuses a file in the volume's own mount. Writing it would wait for the very command that writes.
pub fn must_be_outside(volume: &Location, path: &Path) -> Result<()> {
    let Some(device) = device_around(path) else { return Ok(()) };
    let folder = folder_of(volume)?;
    let is_there = |entry: &mount_table::MountEntry| {
        Some(&*entry.folder.to_string_lossy()) == folder.as_deref()
            && entry.ours.as_ref().is_some_and(|mount| mount.device == device)
    };
    if !mount_table::read()?.iter().any(is_there) {
        return Ok(());
    }
    Err(usage(format!("{} is inside {volume} itself; name a place outside", Location::from(path))))
}
