//! `/dev/flexcrypt/NAME`: a link to a device, whose own number may differ each time.
//!
//! The server holds a lock for the name. The link goes before the device does, however the server
//! ends, so it never comes to mean another volume.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use flexcrypt::{Error, ErrorKind, Result};

use crate::{AttachRecord, Device, record};

const FOLDER: &str = "/dev/flexcrypt";
const MAX_BYTES: usize = 127;

/// A name that is fit for a link.
#[derive(Clone)]
pub struct DeviceName(String);

/// A name that no other server can take while this lives.
pub struct ReservedName {
    link: PathBuf,
    _lock: File,
}

impl DeviceName {
    /// Fails with the rule for names.
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_fit = (1..=MAX_BYTES).contains(&text.len())
            && !text.starts_with(['.', '-'])
            && !text.contains(|it: char| it == '/' || it.is_control());
        let rule = || {
            format!(
                "a name has 1 to {MAX_BYTES} bytes, has no `/`, and starts with neither `.` nor `-`"
            )
        };
        is_fit.then(|| Self(text.to_owned())).ok_or_else(rule)
    }

    /// The device that has this name, if any has.
    pub fn device(&self) -> Option<Device> {
        Device::parse(&self.link())
    }

    /// Fails if another server has the name.
    pub fn reserve(&self) -> Result<ReservedName> {
        AttachRecord::make_folder()?;
        let path = Path::new(record::FOLDER).join(format!("name-{}", self.0));
        let lock =
            File::create(&path).map_err(|it| Error::io(format_args!("create {path:?}"), it))?;
        if lock.try_lock().is_err() {
            let problem = format!("the name {:?} is in use; detach it, or choose another", self.0);
            return Err(Error::new(ErrorKind::InUse, problem));
        }
        Ok(ReservedName { link: self.link(), _lock: lock })
    }

    fn link(&self) -> PathBuf {
        Path::new(FOLDER).join(&self.0)
    }
}

impl ReservedName {
    pub(crate) fn link_to(&self, device: Device) -> Result<()> {
        let make = || -> io::Result<()> {
            fs::create_dir_all(FOLDER)?;
            // Whoever left one there has died.
            let _ = fs::remove_file(&self.link);
            symlink(device.to_string(), &self.link)?;
            // systemd waits for udev to know the name. Without udev this does nothing.
            let _ = fs::write(format!("/sys/block/{}/uevent", device.name()), "change");
            Ok(())
        };
        make().map_err(|error| Error::io(format_args!("make the link {:?}", self.link), error))
    }

    pub(crate) fn unlink(&self) {
        let _ = fs::remove_file(&self.link);
    }
}

/// Each name in use, with its device.
pub fn named_devices() -> impl Iterator<Item = (PathBuf, Device)> {
    let links = fs::read_dir(FOLDER).into_iter().flatten().flatten().map(|entry| entry.path());
    links.filter_map(|link| Device::parse(&link).map(|device| (link, device)))
}

/// Removes the links to a device whose server cannot.
pub(crate) fn remove_all_of(device: Device) {
    for (link, _) in named_devices().filter(|named| named.1 == device) {
        let _ = fs::remove_file(link);
    }
}
