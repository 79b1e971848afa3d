//! `flexcrypt unmount`.

use std::path::PathBuf;

use flexcrypt::{Error, ErrorKind, Location, Result};
use flexcrypt_control::UnmountWatch;

use super::folder;
use crate::common::mount_table;

#[derive(clap::Args)]
pub struct UnmountArgs {
    /// The folder that the volume is mounted on
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,

    /// Even if it is busy: save everything, and leave its users with errors
    #[arg(long)]
    force: bool,
}

pub fn run(args: &UnmountArgs) -> Result<()> {
    let name = Location::from(&args.dir);
    let path = folder::resolve(&args.dir)
        .map_err(|error| Error::io(format_args!("find {name}"), error))?;
    let Some(mount) = mount_table::mounted_on(&path)? else {
        let problem = format!("no FlexCrypt volume is mounted on {name}; name the mount's folder");
        return Err(Error::new(ErrorKind::Io, problem));
    };
    let Some(watch) = UnmountWatch::begin(&mount) else {
        let is_dead = folder::is_dead(&path);
        flexcrypt_fuse::unmount(&path, is_dead || args.force)?;
        match is_dead {
            true => tracing::warn!("the mount's process had died; what was synced is safe"),
            false => {
                tracing::warn!("the mount's process is out of reach, and may still be closing")
            }
        }
        return Ok(());
    };
    // With --force the process unmounts, once it has had the kernel hand over what it holds.
    if !args.force {
        flexcrypt_fuse::unmount(&path, false)?;
        if let Some((other, _)) =
            mount_table::with_device(mount.device)?.filter(|(_, it)| it.source == mount.source)
        {
            let other = Location::from(other);
            let problem = format!("the volume stays open, as it is mounted on {other} too");
            return Err(Error::new(ErrorKind::InUse, problem));
        }
    }
    watch.finish()
}
