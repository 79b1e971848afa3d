//! One `/dev/nbdN`: its name, what sysfs says of it, and letting go of it without losing writes.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use flexcrypt::{Error, ErrorKind, Result};

use super::driver::NbdDriver;

/// udev holds a device for a moment after each change to it.
const UDEV_PATIENCE: Duration = Duration::from_secs(2);
/// Minor numbers have 20 bits.
const MAX_INDEX: u32 = (1 << 20) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NbdDevice(pub(super) u32);

impl NbdDevice {
    /// Takes `/dev/nbdN`, or a link to it.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let path = fs::canonicalize(text).unwrap_or_else(|_| PathBuf::from(text));
        let digits = path.to_str().and_then(|path| path.strip_prefix("/dev/nbd"));
        let index =
            digits.and_then(|digits| digits.parse().ok().filter(|n: &u32| n.to_string() == digits));
        index
            .filter(|index| *index <= MAX_INDEX)
            .map(Self)
            .ok_or("expected a whole NBD device, such as /dev/nbd0; a volume goes before --attach")
    }

    /// The process that connected the device, if it is connected. That process may have ended.
    pub(super) fn owner(self) -> Option<u32> {
        fs::read_to_string(format!("/sys/block/nbd{}/pid", self.0)).ok()?.trim().parse().ok()
    }

    /// The kernel frees a disconnected device only when its last user has closed it.
    pub(super) fn wait_until_free_of(self, owner: u32) -> bool {
        patiently(|| self.owner() != Some(owner), |free| !free)
    }

    /// Opens the device, which makes the kernel read its partition table.
    pub(super) fn open(self) -> Result<File> {
        File::open(self.to_string()).map_err(|error| Error::io(format_args!("open {self}"), error))
    }

    /// Writes out the device's cache and disconnects it, unless it or a partition is claimed.
    pub(super) fn release(self) -> Result<()> {
        let claim = || File::options().read(true).custom_flags(libc::O_EXCL).open(self.to_string());
        let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::ResourceBusy;
        match patiently(claim, |claimed| claimed.as_ref().is_err_and(is_busy)) {
            // The claim keeps a mount from slipping in.
            Ok(claimed) => self.flush_and_disconnect(&claimed),
            Err(error) if is_busy(&error) => Err(Error::new(
                ErrorKind::InUse,
                format!(
                    "{self} is mounted or otherwise in use; unmount it first (lsblk shows where)"
                ),
            )),
            Err(error) => Err(Error::io(format_args!("open {self}"), error)),
        }
    }

    /// Disconnects the device from under its users, after saving what they have written so far.
    pub(super) fn force(self) -> Result<()> {
        // Filesystems may sit on partitions or on stacked devices, so all are synced.
        rustix::fs::sync();
        self.flush_and_disconnect(&self.open()?)
    }

    /// Fails every request from now on, and those that are waiting.
    pub(super) fn disconnect(self) -> Result<()> {
        NbdDriver::open()
            .and_then(|driver| driver.disconnect(self))
            .map_err(|error| Error::io(format_args!("disconnect {self}"), error))
    }

    fn flush_and_disconnect(self, file: &File) -> Result<()> {
        let flushed = file.sync_all();
        self.disconnect()?;
        flushed.map_err(|error| Error::io(format_args!("store the last writes to {self}"), error))
    }
}

impl fmt::Display for NbdDevice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "/dev/nbd{}", self.0)
    }
}

/// Repeats `attempt` for as long as udev may be the reason why it is busy.
pub(super) fn patiently<T>(mut attempt: impl FnMut() -> T, is_busy: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + UDEV_PATIENCE;
    loop {
        let outcome = attempt();
        if !is_busy(&outcome) || Instant::now() >= deadline {
            return outcome;
        }
        thread::sleep(Duration::from_millis(50));
    }
}
