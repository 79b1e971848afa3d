//! What mount(8) asks of a folder that is mounted already.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use flexcrypt::{Error, ErrorKind, Location, Result};
use flexcrypt_control::Session;
use flexcrypt_control::requests::GetStatus;
use flexcrypt_fuse::MountOptions;

use super::folder::{is_dead, resolve};
use crate::common::mount_table;

/// The volume that the mount table shows on a folder, if that mount works.
fn source_on(folder: &Path) -> Result<Option<Location>> {
    let Some(path) = resolve(folder).ok().filter(|path| !is_dead(path)) else { return Ok(None) };
    let mount = mount_table::mounted_on(&path)?;
    mount.map(|mount| Location::parse(OsStr::from_bytes(&mount.source))).transpose()
}

/// `mount -a` cannot tell this itself where a line names the program too.
pub fn is_mounted(volume: &Location, folder: &Path) -> Result<bool> {
    Ok(source_on(folder)?.is_some_and(|source| source.to_string() == volume.to_string()))
}

/// `mount -o remount`. It needs no secret, since the volume stays open as it is.
pub fn remount(folder: &Path, options: &MountOptions, read_only: bool) -> Result<()> {
    let name = Location::from(folder);
    let Some(volume) = source_on(folder)? else {
        let problem = format!("no FlexCrypt volume is mounted on {name}; mount it without remount");
        return Err(Error::new(ErrorKind::Io, problem));
    };
    if !read_only
        && let Ok(Some(mut session)) = Session::find(&volume)
        && let Some(reason) = session.call(GetStatus)?.state.read_only
    {
        let problem =
            format!("{name} cannot take writes, as {reason}; unmount it and mount it again");
        return Err(Error::new(ErrorKind::ReadOnly, problem));
    }
    options.remount(folder, read_only)?;
    // Root cannot look into another user's mount, which saves by itself within seconds.
    match File::open(folder).ok().filter(|_| read_only) {
        Some(top) => top.sync_all().map_err(|error| Error::io(format_args!("save {name}"), error)),
        None => Ok(()),
    }
}
