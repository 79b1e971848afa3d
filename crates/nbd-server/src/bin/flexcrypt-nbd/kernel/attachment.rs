//! A device from the moment that the kernel gets its socket until no request can come any more.
//!
//! However it ends, the device is disconnected: by a helper in good order, or else by the watcher.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_blockdev::serve::Signals;
use flexcrypt_nbd::{ClientSocket, NbdServer, Stream, transmission_flags};
use rustix::thread::{CapabilitySet, capabilities};
use tokio::process::Child;
use tokio::sync::watch;

use super::device::patiently;
use super::driver::{DeviceSettings, NbdDriver};
use super::helper::HelperTask;
use super::{AttachRecord, NbdDevice};

/// How long a server that was told to stop waits for its device to be unmounted.
const GRACE_TIME: Duration = Duration::from_secs(30);

/// Loads the driver, and fails now if attaching is bound to fail later.
pub fn check(wanted: Option<NbdDevice>) -> Result<()> {
    require_privilege("--attach")?;
    let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    if NbdDriver::open().is_err_and(|error| is_missing(&error)) {
        let load =
            |program| Command::new(program).args(["-q", "nbd"]).stdin(Stdio::null()).status();
        let _ = load("/sbin/modprobe").or_else(|_| load("modprobe"));
    }
    match NbdDriver::open() {
        Ok(_) => {}
        Err(error) if is_missing(&error) => {
            let problem = "the kernel's NBD driver is missing or out of reach; run `modprobe nbd`, \
                           and use --attach in the host's network namespace";
            return Err(Error::new(ErrorKind::Io, problem));
        }
        Err(error) => return Err(Error::io("reach the kernel's NBD driver", error)),
    }
    match wanted {
        Some(device) if patiently(|| device.owner(), Option::is_some).is_some() => {
            Err(taken(device))
        }
        _ => AttachRecord::make_folder(),
    }
}

pub(super) fn require_privilege(option: &str) -> Result<()> {
    if capabilities(None).is_ok_and(|sets| !sets.effective.contains(CapabilitySet::SYS_ADMIN)) {
        return Err(Error::new(
            ErrorKind::Io,
            format!("{option} needs CAP_SYS_ADMIN; run as root"),
        ));
    }
    Ok(())
}

fn taken(device: NbdDevice) -> Error {
    let problem = format!("{device} is in use; detach it, or let a bare --attach pick a free one");
    Error::new(ErrorKind::InUse, problem)
}

pub struct Attachment {
    device: NbdDevice,
    owner: u32,
    record: AttachRecord,
    watcher: Child,
    socket: Arc<ClientSocket>,
    /// Closed once the connection has ended and its last request is finished.
    serving: watch::Receiver<()>,
}

impl Attachment {
    /// Must be called on the main thread, whose id the kernel shows as the device's owner.
    pub fn start(
        server: &Arc<NbdServer>,
        wanted: Option<NbdDevice>,
        block_bytes: u32,
    ) -> Result<Self> {
        let failed = |error| Error::io("attach the volume", error);
        let disk = server.default_disk();
        let flags = transmission_flags(disk);
        let settings = DeviceSettings { size_bytes: disk.size_bytes(), block_bytes, flags };
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let socket = Arc::new(ClientSocket::new(ours).map_err(failed)?);
        let (alive, serving) = watch::channel(());
        let (server, stream) = (server.clone(), socket.clone());
        let serve = move || {
            server.serve_kernel(&*stream);
            drop(alive);
        };
        thread::Builder::new().name("nbd-kernel".into()).spawn(serve).map_err(failed)?;

        let driver = NbdDriver::open().map_err(failed)?;
        let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::ResourceBusy;
        let connect = || driver.connect(wanted, theirs.as_fd(), &settings);
        let device = match (patiently(connect, |done| done.as_ref().is_err_and(is_busy)), wanted) {
            (Err(error), Some(device)) if is_busy(&error) => return Err(taken(device)),
            (connected, _) => connected.map_err(failed)?,
        };
        let guard = || {
            let owner = device.owner();
            let owner = owner.ok_or_else(|| failed(io::Error::other("/sys does not show it")))?;
            let watcher = HelperTask::Watch.start(device, owner)?;
            let record = AttachRecord::create(device, owner)?;
            Ok(Self { device, owner, record, watcher, socket, serving })
        };
        guard().inspect_err(|_| drop(driver.disconnect(device)))
    }

    pub fn device(&self) -> NbdDevice {
        self.device
    }

    pub async fn wait_until_usable(&self) -> Result<()> {
        HelperTask::Open.run(self.device, self.owner).await
    }

    /// Returns when the kernel has let go, as after `--detach`.
    pub async fn disconnected(&self) {
        let _ = self.serving.clone().changed().await;
    }

    /// Lets `--detach` return, with this outcome.
    pub fn report(&self, closed: &Result<()>) {
        self.record.finish(closed);
    }

    /// Takes the device away.
    pub async fn end(&mut self, signals: &mut Signals) -> Result<()> {
        let connected = self.serving.has_changed().is_ok();
        let released = if connected { self.release(signals).await } else { Ok(()) };
        self.socket.shut_down(Shutdown::Both);
        self.disconnected().await;
        // Waiting closes its input, so it disconnects the device if nothing else has.
        let _ = self.watcher.wait().await;
        self.device.wait_until_free_of(self.owner);
        released
    }

    async fn release(&self, signals: &mut Signals) -> Result<()> {
        let Self { device, owner, .. } = *self;
        let is_in_use =
            |tried: &Result<()>| matches!(tried, Err(e) if e.kind() == ErrorKind::InUse);
        let mut tried = HelperTask::Release.run(device, owner).await;
        if is_in_use(&tried) {
            let seconds = GRACE_TIME.as_secs();
            tracing::warn!(
                "{device} is in use; unmount it within {seconds} seconds, or signal again to \
                 detach it by force"
            );
        }
        let deadline = tokio::time::Instant::now() + GRACE_TIME;
        while is_in_use(&tried) {
            tokio::select! {
                biased;
                () = self.disconnected() => return Ok(()),
                _ = signals.next() => break,
                () = tokio::time::sleep_until(deadline) => break,
                () = std::future::ready(()) => tried = HelperTask::Release.run(device, owner).await,
            }
        }
        if !is_in_use(&tried) {
            return tried;
        }
        HelperTask::Force.run(device, owner).await?;
        let problem = format!("{device} was synced and detached while in use; unmount it");
        Err(Error::new(ErrorKind::InUse, problem))
    }
}
