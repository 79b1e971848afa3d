//! The folder to mount on: finding it, judging it, and making it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use flexcrypt::{Error, ErrorKind, Location, Result};
use flexcrypt_control::MountName;
use rustix::fs::{Access, Mode, OFlags, access};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::common::{mount_table, usage};

/// The absolute path with no links in it. Its last part need not exist, and may be a dead mount.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let follow = |path: &Path| {
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()))
    };
    let path: PathBuf = std::path::absolute(path)?.components().collect();
    follow(&path).or_else(|error| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(follow(parent)?.join(name))
        }
        _ => Err(error),
    })
}

/// Whether the mount on `folder` has lost its process.
pub fn is_dead(folder: &Path) -> bool {
    matches!(rustix::fs::statfs(folder), Err(Errno::NOTCONN | Errno::CONNABORTED))
}

/// A place that is fit to mount on.
pub struct MountPoint {
    pub path: PathBuf,
    /// We made it, and take it away again unless the mount works.
    is_provisional: bool,
}

impl MountPoint {
    /// Finds what can be found without the secret. It changes nothing, except to clear a dead mount.
    pub fn examine(given: &Path) -> Result<Self> {
        let name = Location::from(given);
        let failed = |error| Error::io(format_args!("mount on {name}"), error);
        let path = resolve(given).map_err(failed)?;
        while let Some(MountName { source, .. }) = mount_table::mounted_on(&path)? {
            if !is_dead(&path) {
                let source = Location::from(&*String::from_utf8_lossy(&source));
                let problem = format!("{source} is mounted on {name}; unmount it first");
                return Err(Error::new(ErrorKind::InUse, problem));
            }
            flexcrypt_fuse::unmount(&path, true)?;
            tracing::warn!("cleared a mount on {name} whose process had died");
        }
        let writable = match fs::metadata(&path) {
            Ok(found) if found.is_dir() => &path,
            Ok(_) => return Err(usage(format!("{name} is not a folder; name one to mount on"))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => path.parent().unwrap_or(&path),
            Err(error) => return Err(failed(error)),
        };
        // As fusermount3 demands.
        if !geteuid().is_root() {
            access(writable, Access::WRITE_OK).map_err(|error| failed(error.into()))?;
        }
        Ok(Self { path, is_provisional: false })
    }

    /// Refuses a file that the mount would hide.
    pub fn must_not_hold(&self, what: &str, file: &Path) -> Result<()> {
        let places = [resolve(file), std::path::absolute(file)];
        if !places.iter().flatten().any(|place| place.starts_with(&self.path)) {
            return Ok(());
        }
        let (file, folder) = (Location::from(file), Location::from(&self.path));
        Err(usage(format!(
            "{what} {file} is in {folder}, where the mount would hide it; mount elsewhere"
        )))
    }

    /// Makes the folder if it is missing.
    pub fn prepare(&mut self) -> Result<()> {
        let name = Location::from(&self.path);
        match DirBuilder::new().mode(0o700).create(&self.path) {
            Ok(()) => self.is_provisional = true,
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(Error::io(format_args!("make {name}"), error));
            }
            Err(_) if fs::read_dir(&self.path).is_ok_and(|mut all| all.next().is_some()) => {
                tracing::warn!("what is in {name} is not encrypted, and is hidden by the mount");
            }
            Err(_) => {}
        }
        Ok(())
    }

    pub fn keep(&mut self) {
        self.is_provisional = false;
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        if self.is_provisional {
            let _ = fs::remove_dir(&self.path);
        }
    }
}
