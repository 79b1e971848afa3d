//! One block device: its name, what the kernel says of it, and letting go of it without losing writes.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_ublk::UblkDriver;

use crate::nbd_driver::NbdDriver;

/// udev holds a device for a moment after each change to it.
const UDEV_PATIENCE: Duration = Duration::from_secs(2);
/// Minor numbers have 20 bits.
const MAX_INDEX: u32 = (1 << 20) - 1;

/// A whole block device of either driver, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// `/dev/nbdN`
    Nbd(u32),
    /// `/dev/ublkbN`
    Ublk(u32),
}

impl Device {
    /// Takes its path, or a link to it. The device need not exist.
    pub fn parse(path: &Path) -> Option<Self> {
        let path = fs::canonicalize(path).or_else(|_| fs::read_link(path)).unwrap_or(path.into());
        let number = |prefix| {
            let digits = path.to_str()?.strip_prefix(prefix)?;
            digits.parse().ok().filter(|&it: &u32| it.to_string() == digits && it <= MAX_INDEX)
        };
        number("/dev/nbd").map(Self::Nbd).or(number("/dev/ublkb").map(Self::Ublk))
    }

    /// Its name in `/dev`.
    pub(super) fn name(self) -> String {
        match self {
            Self::Nbd(number) => format!("nbd{number}"),
            Self::Ublk(number) => format!("ublkb{number}"),
        }
    }

    /// The process that connected the device, if it is connected. That process may have ended.
    pub(super) fn owner(self) -> Option<u32> {
        match self {
            Self::Nbd(number) => {
                fs::read_to_string(format!("/sys/block/nbd{number}/pid")).ok()?.trim().parse().ok()
            }
            Self::Ublk(number) => UblkDriver::open().ok()?.owner(number),
        }
    }

    /// Gives it a new size while it is in use.
    pub(super) fn resize(self, size_bytes: u64) -> io::Result<()> {
        match self {
            Self::Nbd(number) => NbdDriver::open()?.resize(number, size_bytes),
            Self::Ublk(number) => UblkDriver::open()?.resize(number, size_bytes),
        }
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
        let stopped = match self {
            Self::Nbd(number) => NbdDriver::open().and_then(|driver| driver.disconnect(number)),
            Self::Ublk(number) => UblkDriver::open().and_then(|mut driver| driver.stop(number)),
        };
        stopped.map_err(|error| Error::io(format_args!("disconnect {self}"), error))
    }

    /// The same, for a device whose server has let go of it. Its number can then be used again.
    pub(super) fn remove(self) -> Result<()> {
        self.disconnect()?;
        let Self::Ublk(number) = self else { return Ok(()) };
        let deleted = UblkDriver::open().and_then(|mut driver| driver.delete(number));
        deleted.map_err(|error| Error::io(format_args!("remove {self}"), error))
    }

    fn flush_and_disconnect(self, file: &File) -> Result<()> {
        let flushed = file.sync_all();
        self.disconnect()?;
        flushed.map_err(|error| Error::io(format_args!("store the last writes to {self}"), error))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "/dev/{}", self.name())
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
