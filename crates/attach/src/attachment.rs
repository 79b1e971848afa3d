//! A device from the moment that the kernel makes it until no request can come any more.
//!
//! However it ends, the device is disconnected: by a helper in good order, or else by the watcher.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_blockdev::dispatch::DiskHandle;
use flexcrypt_blockdev::serve::Signals;
use tokio::process::Child;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::helper::HelperTask;
use crate::{AttachRecord, Device, Driver};

/// How long a server that was told to stop waits for its device to be unmounted.
const GRACE_TIME: Duration = Duration::from_secs(30);
/// How long closing the volume waits for the kernel to let go of a device that is disconnected.
const PARTING_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Attachment {
    device: Device,
    owner: u32,
    record: AttachRecord,
    watcher: Child,
    /// Closed once the kernel has let go, and its last request is finished.
    serving: watch::Receiver<()>,
}

impl Attachment {
    pub fn start(driver: Driver, handle: &Arc<DiskHandle>, sector_bytes: u32) -> Result<Self> {
        let (alive, serving) = watch::channel(());
        driver.start((handle, sector_bytes), alive, |device| {
            let unseen =
                || Error::io("attach the volume", io::Error::other("the kernel does not show it"));
            let owner = device.owner().ok_or_else(unseen)?;
            let watcher = HelperTask::Watch.start(device, owner)?;
            let record = AttachRecord::create(device, owner)?;
            Ok(Self { device, owner, record, watcher, serving })
        })
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub async fn wait_until_usable(&self) -> Result<()> {
        HelperTask::Open.run(self.device, self.owner).await
    }

    /// Returns when the kernel has let go, as after `detach`.
    pub async fn disconnected(&self) {
        let _ = self.serving.clone().changed().await;
    }

    /// Lets `detach` return, with this outcome.
    pub fn report(&self, closed: &Result<()>) {
        self.record.finish(closed);
    }

    /// Takes the device away. Unless the volume `is_erased`, its users get time to finish.
    pub async fn end(&mut self, signals: &mut Signals, is_erased: bool) -> Result<()> {
        let is_connected = self.serving.has_changed().is_ok();
        let released =
            if is_connected && !is_erased { self.release(signals).await } else { Ok(()) };
        if is_connected && (is_erased || released.is_err()) {
            let _ = HelperTask::Disconnect.run(self.device, self.owner).await;
        }
        // A request that outlasts this meets a closed volume, and fails.
        let _ = timeout(PARTING_TIME, self.disconnected()).await;
        // Waiting closes its input, so it removes the device.
        let _ = timeout(PARTING_TIME, self.watcher.wait()).await;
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
