//! A mounted folder stands for its volume.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use flexcrypt::{Location, Result};
use flexcrypt_control::Session;
use flexcrypt_control::requests::GetStatus;
use rustix::process::geteuid;

use crate::mount_table;

/// The volume that is mounted there, or else `given` itself.
pub fn behind_mount(given: Location) -> Result<Location> {
    Ok(given.as_path().map(volume_on).transpose()?.flatten().unwrap_or(given))
}

/// The volume that this user has mounted on `path`, if any.
fn volume_on(path: &Path) -> Result<Option<Location>> {
    let Ok(folder) = path.canonicalize() else { return Ok(None) };
    let mount = folder.is_dir().then(|| mount_table::mounted_on(&folder)).transpose()?.flatten();
    let Some(mount) = mount.filter(|it| it.user == geteuid().as_raw()) else { return Ok(None) };
    let volume = Location::parse(OsStr::from_bytes(&mount.source))?;
    // The table has only the name at the time of mounting, which may be another volume's by now.
    Ok((folder_of(&volume)?.as_deref() == Some(&*folder.to_string_lossy())).then_some(volume))
}

/// Where a program of this user has mounted a volume.
pub fn folder_of(volume: &Location) -> Result<Option<String>> {
    let Some(mut session) = Session::find(volume)? else { return Ok(None) };
    Ok(session.call(GetStatus)?.state.mounted_on)
}
