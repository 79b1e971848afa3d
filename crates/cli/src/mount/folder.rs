//! The folder to mount on: finding it, judging it, and taking a mount off it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flexcrypt::{Error, ErrorKind, Location, Result};
use flexcrypt_control::MountName;
use rustix::fs::{Access, Mode, OFlags, access};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;
use rustix::process::geteuid;

use super::table;
use crate::image::usage;

const HELPER: &str = "fusermount3";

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

/// The file that a counter is, if it is one.
pub fn file_of_counter(spec: &str) -> Option<&Path> {
    spec.strip_prefix("file:").map(Path::new)
}

/// Whether the mount on `folder` has lost its process.
pub fn is_dead(folder: &Path) -> bool {
    matches!(rustix::fs::statfs(folder), Err(Errno::NOTCONN | Errno::CONNABORTED))
}

/// A place that is fit to mount on.
pub struct Folder {
    pub path: PathBuf,
    /// We made it, and take it away again unless the mount works.
    is_provisional: bool,
}

impl Folder {
    /// Finds what can be found without the secret. It changes nothing, except to clear a dead mount.
    pub fn examine(given: &Path) -> Result<Self> {
        let name = Location::from(given);
        let failed = |error| Error::io(format_args!("mount on {name}"), error);
        let path = resolve(given).map_err(failed)?;
        while let Some(MountName { source, .. }) = table::mounted_on(&path)? {
            if !is_dead(&path) {
                let source = Location::from(&*String::from_utf8_lossy(&source));
                let problem = format!("{source} is mounted on {name}; unmount it first");
                return Err(Error::new(ErrorKind::InUse, problem));
            }
            unmount(&path, true)?;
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

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_provisional {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// Fails if this user cannot mount at all, or not for others too.
pub fn require_fuse(allow_other: bool) -> Result<()> {
    if let Err(error) = File::options().read(true).write(true).open("/dev/fuse") {
        let problem = format!(
            "cannot open /dev/fuse: {error}; run `modprobe fuse` as root, or give a container \
             --device /dev/fuse"
        );
        return Err(Error::new(ErrorKind::Io, problem));
    }
    if geteuid().is_root() {
        return Ok(());
    }
    run_helper(helper().arg("-V"))?;
    let permits =
        |line: &str| line.split('#').next().is_some_and(|it| it.trim() == "user_allow_other");
    if allow_other && fs::read_to_string("/etc/fuse.conf").is_ok_and(|it| !it.lines().any(permits))
    {
        let problem = "--allow-other needs root, or the line user_allow_other in /etc/fuse.conf";
        return Err(Error::new(ErrorKind::Io, problem));
    }
    Ok(())
}

fn helper() -> Command {
    let mut command = Command::new(std::env::var_os("FUSERMOUNT_PATH").unwrap_or(HELPER.into()));
    command.env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// Gives its complaint, if it has one.
fn run_helper(command: &mut Command) -> Result<Option<String>> {
    let output = command.output().map_err(|error| {
        let problem = format!("cannot run {HELPER}: {error}; install the package fuse3");
        Error::new(ErrorKind::Io, problem)
    })?;
    let complaint = || String::from_utf8_lossy(&output.stderr).trim().to_owned();
    Ok((!output.status.success()).then(complaint))
}

/// Unless it is `lazy`, this fails while anything uses the folder.
pub fn unmount(folder: &Path, lazy: bool) -> Result<()> {
    let name = Location::from(folder);
    let flags = if lazy { UnmountFlags::DETACH } else { UnmountFlags::empty() };
    match rustix::mount::unmount(folder, flags | UnmountFlags::NOFOLLOW) {
        Ok(()) => return Ok(()),
        Err(Errno::BUSY) => {}
        Err(Errno::PERM) => {
            match run_helper(helper().args([if lazy { "-uz" } else { "-u" }, "--"]).arg(folder))? {
                None => return Ok(()),
                Some(complaint) if complaint.ends_with("busy") => {}
                Some(complaint) => {
                    let problem = format!("cannot unmount {name}: {}", Location::from(complaint));
                    return Err(Error::new(ErrorKind::Io, problem));
                }
            }
        }
        Err(error) => return Err(Error::io(format_args!("unmount {name}"), error.into())),
    }
    let problem = format!(
        "{name} is busy, and stays mounted; leave it and close its files (`fuser -vm` lists who \
         uses it), or add --force"
    );
    Err(Error::new(ErrorKind::InUse, problem))
}
