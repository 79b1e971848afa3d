//! The two drivers that can make a device: whether one is there, and having it do so.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_blockdev::dispatch::DiskHandle;
use flexcrypt_ublk::UblkDriver;
use rustix::thread::{CapabilitySet, capabilities};

use crate::device::patiently;
use crate::nbd_driver::{DeviceSettings, NbdDriver};
use crate::{AttachRecord, Device};

/// Starts serving the kernel on a socket, and gives NBD's flags for the disk. The last argument is
/// dropped once the connection has ended and its last request is finished.
pub type ServeNbd = fn(Arc<DiskHandle>, OwnedFd, Box<dyn Send>) -> io::Result<u16>;

/// A driver that is known to be loaded and within reach.
#[derive(Clone, Copy)]
pub struct Driver(Choice);

#[derive(Clone, Copy)]
enum Choice {
    Ublk,
    Nbd(Option<u32>, ServeNbd),
}

impl Driver {
    /// The ublk driver.
    pub fn ublk() -> Result<Self> {
        require_privilege("attaching")?;
        if let Err(error) = load("ublk_drv", UblkDriver::open) {
            let why = if is_missing(&error) { "it is missing".into() } else { error.to_string() };
            let problem = format!("cannot use the kernel's ublk driver: {why}; try --driver nbd");
            return Err(Error::new(ErrorKind::Io, problem));
        }
        AttachRecord::make_folder().map(|()| Self(Choice::Ublk))
    }

    /// The NBD driver, for the device with the `wanted` number or else a free one.
    pub fn nbd(wanted: Option<u32>, serve: ServeNbd) -> Result<Self> {
        require_privilege("attaching")?;
        match load("nbd", NbdDriver::open) {
            Ok(_) => {}
            Err(error) if is_missing(&error) => {
                let problem = "the kernel's NBD driver is missing or out of reach; run `modprobe nbd`, \
                               and attach in the host's network namespace";
                return Err(Error::new(ErrorKind::Io, problem));
            }
            Err(error) => return Err(Error::io("reach the kernel's NBD driver", error)),
        }
        match wanted.map(Device::Nbd) {
            Some(device) if patiently(|| device.owner(), Option::is_some).is_some() => {
                Err(taken(device))
            }
            _ => AttachRecord::make_folder().map(|()| Self(Choice::Nbd(wanted, serve))),
        }
    }

    /// Makes a device and serves it, with `guard` kept until that has ended. `claim` is called as soon
    /// as the device has a number. For NBD this must run on the main thread, whose id the kernel
    /// shows as the device's owner.
    pub(crate) fn start<T>(
        self,
        (handle, sector_bytes): (&Arc<DiskHandle>, u32),
        guard: impl Send + Sync + 'static,
        claim: impl FnOnce(Device) -> Result<T>,
    ) -> Result<T> {
        let failed = |error| Error::io("attach the volume", error);
        let Choice::Nbd(wanted, serve) = self.0 else {
            let mut driver = UblkDriver::open().map_err(failed)?;
            let number = driver.add().map_err(failed)?;
            let claimed =
                claim(Device::Ublk(number)).inspect_err(|_| drop(driver.delete(number)))?;
            driver.start(number, (handle, sector_bytes), Arc::new(guard)).map_err(failed)?;
            return Ok(claimed);
        };
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let flags = serve(handle.clone(), ours.into(), Box::new(guard)).map_err(failed)?;
        let size_bytes = handle.visible_bytes();
        let settings = DeviceSettings { size_bytes, block_bytes: sector_bytes, flags };
        let driver = NbdDriver::open().map_err(failed)?;
        let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::ResourceBusy;
        let connect = || driver.connect(wanted, theirs.as_fd(), &settings);
        let number = match (patiently(connect, |done| done.as_ref().is_err_and(is_busy)), wanted) {
            (Err(error), Some(number)) if is_busy(&error) => {
                return Err(taken(Device::Nbd(number)));
            }
            (connected, _) => connected.map_err(failed)?,
        };
        claim(Device::Nbd(number)).inspect_err(|_| drop(driver.disconnect(number)))
    }
}

pub(crate) fn require_privilege(action: &str) -> Result<()> {
    if capabilities(None).is_ok_and(|sets| !sets.effective.contains(CapabilitySet::SYS_ADMIN)) {
        let problem = format!("{action} a device needs CAP_SYS_ADMIN; run as root");
        return Err(Error::new(ErrorKind::Io, problem));
    }
    Ok(())
}

/// Opens a driver, after loading its module if need be.
fn load<T>(module: &str, open: fn() -> io::Result<T>) -> io::Result<T> {
    match open() {
        Err(error) if is_missing(&error) => {
            let run = |path| Command::new(path).args(["-q", module]).stdin(Stdio::null()).status();
            let _ = run("/sbin/modprobe").or_else(|_| run("modprobe"));
            open()
        }
        opened => opened,
    }
}

fn is_missing(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

fn taken(device: Device) -> Error {
    let problem = format!("{device} is in use; detach it, or let a bare --attach pick a free one");
    Error::new(ErrorKind::InUse, problem)
}
