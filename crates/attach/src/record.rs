//! The file by which `detach` knows a device as ours, and learns how its volume was closed.
//!
//! It is named after the device and its owner, so a successor on the same device has another. The
//! server locks it until the volume is closed, and writes the outcome first. A record that is
//! neither locked nor written to is that of a server which died.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use flexcrypt::{Error, ErrorKind, Result};

use crate::Device;

pub(super) const FOLDER: &str = "/run/flexcrypt-nbd";
const CLOSED: &str = "closed";

pub(crate) struct AttachRecord {
    path: PathBuf,
    file: File,
}

impl AttachRecord {
    pub(super) fn make_folder() -> Result<()> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(FOLDER);
        made.map_err(|error| Error::io(format_args!("create {FOLDER}"), error))
    }

    pub(super) fn create(device: Device, owner: u32) -> Result<Self> {
        let path = path(device, owner);
        for dead in Self::all_of(device).filter(|old| old.path != path && !old.is_served()) {
            dead.remove();
        }
        let file = File::create(&path).and_then(|file| file.lock().map(|()| file));
        let file = file.map_err(|error| Error::io(format_args!("create {path:?}"), error))?;
        Ok(Self { path, file })
    }

    pub(super) fn find(device: Device, owner: u32) -> Result<Option<Self>> {
        let path = path(device, owner);
        match File::open(&path) {
            Ok(file) => Ok(Some(Self { path, file })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io(format_args!("open {path:?}"), error)),
        }
    }

    /// The records of the device's present and earlier servers.
    pub(super) fn all_of(device: Device) -> impl Iterator<Item = Self> {
        let stem = device.name();
        let paths = fs::read_dir(FOLDER).into_iter().flatten().flatten().map(|entry| entry.path());
        paths
            .filter(move |path| path.file_stem().is_some_and(|found| *found == *stem))
            .filter_map(|path| Some(Self { file: File::open(&path).ok()?, path }))
    }

    pub(super) fn is_served(&self) -> bool {
        self.file.try_lock_shared().is_err()
    }

    /// Tells those who wait how closing the volume went.
    pub fn finish(&self, closed: &Result<()>) {
        let outcome = closed.as_ref().map_or_else(Error::to_string, |()| CLOSED.to_owned());
        // Failing that, they report a death, which errs on the safe side.
        let _ = self.file.write_all_at(outcome.as_bytes(), 0);
        self.remove();
        let _ = self.file.unlock();
    }

    /// Waits for the server to close its volume.
    pub(super) fn wait(mut self) -> Result<()> {
        let mut outcome = String::new();
        let read = self.file.lock_shared().and_then(|()| self.file.read_to_string(&mut outcome));
        read.map_err(|error| Error::io("wait for the server", error))?;
        let problem = match outcome.as_str() {
            CLOSED => return Ok(()),
            "" => "it died; the volume recovers when it is next opened",
            problem => problem,
        };
        Err(Error::new(ErrorKind::Io, format!("the server did not close the volume: {problem}")))
    }

    pub(super) fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn path(device: Device, owner: u32) -> PathBuf {
    Path::new(FOLDER).join(format!("{}.{owner}", device.name()))
}
