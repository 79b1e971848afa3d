//! What mounting and unmounting need of the system: a folder, the FUSE device, and root or its
//! helper program.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flexcrypt::{Error, ErrorKind, Location, Result};
use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;
use rustix::process::geteuid;

const HELPER: &str = "fusermount3";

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

/// The same program that `fuser` mounts with.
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

/// Gives the full path of a folder that can be mounted on.
pub(crate) fn mount_point(folder: &Path) -> Result<PathBuf> {
    let refuse = |why: &str| {
        Err(Error::new(ErrorKind::InvalidInput, format!("cannot mount on {folder:?}: {why}")))
    };
    match folder.metadata().and_then(|it| Ok((it.is_dir(), folder.canonicalize()?))) {
        Ok((true, path)) => Ok(path),
        Ok((false, _)) => refuse("it is not a folder"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            refuse("there is no such folder; make it first")
        }
        Err(error) if error.kind() == io::ErrorKind::NotConnected => {
            refuse("an earlier mount there has died; clear it with `fusermount3 -u`")
        }
        Err(error) => Err(Error::io(format_args!("mount on {folder:?}"), error)),
    }
}

/// The device that a path is on. The kernel knows that without asking a server.
pub(crate) fn device_of(path: &Path) -> io::Result<(u32, u32)> {
    let found = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok((found.stx_dev_major, found.stx_dev_minor))
}

pub(crate) fn mount_failure(folder: &Path, error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::NotFound {
        let message = format!(
            "cannot mount on {folder:?}: {error}; install the package fuse3, and check that \
             /dev/fuse exists"
        );
        return Error::new(ErrorKind::Io, message);
    }
    // fusermount3's own words end in a newline.
    let error = io::Error::new(error.kind(), error.to_string().trim_end());
    Error::io(format_args!("mount on {folder:?}"), error)
}
