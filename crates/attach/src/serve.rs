//! The life of a server whose one client is the kernel.

use std::ffi::OsStr;
use std::future::pending;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_blockdev::dispatch::DiskHandle;
use flexcrypt_blockdev::serve::{FrontEnd, Launched, ServedVolume, Signals, run_command};

use crate::attachment::Attachment;
use crate::{Device, Driver, ReservedName};

/// What the command line says of the device.
pub struct AttachOptions<'a> {
    /// What makes it.
    pub driver: Driver,
    /// 512 or 4096.
    pub sector_bytes: u32,
    /// A link to make to it.
    pub name: Option<ReservedName>,
    /// A shell command whose end is the server's.
    pub run: Option<&'a OsStr>,
}

struct KernelClient(Device, Arc<DiskHandle>);

impl FrontEnd for KernelClient {
    fn resize(&self, size_bytes: u64) -> Result<()> {
        let Self(device, handle) = self;
        let before_bytes = handle.visible_bytes();
        if size_bytes == before_bytes {
            return Ok(());
        }
        // The kernel may use new space as soon as it hears of it.
        handle.follow(size_bytes);
        device.resize(size_bytes).map_err(|error| {
            handle.confine(before_bytes);
            let why = match error.kind() {
                io::ErrorKind::Unsupported => "ublk can change it only from Linux 6.16 on".into(),
                _ => error.to_string(),
            };
            let problem = format!(
                "the volume has its new size, but {device} keeps its old one: {why}; detach it and \
                 attach it again, with --driver nbd if you want to resize it while it is in use"
            );
            Error::new(ErrorKind::Io, problem)
        })
    }

    /// The device is taken away before the volume is closed, and an erased volume answers nothing.
    fn stop(&self) {}
}

/// Opens the volume, and serves it as a device until that is detached or the server is told to stop.
pub async fn serve(
    AttachOptions { driver, sector_bytes, name, run }: AttachOptions<'_>,
    launched: Launched<'_>,
    mut signals: Signals,
) -> Result<ExitCode> {
    let mut attachment = None;
    let mut served = ServedVolume::open(launched, |disk, _| {
        let handle = DiskHandle::new(Arc::new(disk));
        let device = attachment.insert(Attachment::start(driver, &handle, sector_bytes)?).device();
        Ok(Arc::new(KernelClient(device, handle)))
    })?;
    let mut attachment = attachment.expect("the front end was made");
    let until_done = async {
        attachment.wait_until_usable().await?;
        name.as_ref().map(|name| name.link_to(attachment.device())).transpose()?;
        let device = attachment.device().to_string();
        // Standard output belongs to the command, if there is one.
        served.announce(&device, run.is_none())?;
        let Some(command) = run else {
            tokio::select! {
                _ = signals.next() => {}
                () = served.erased() => {}
                () = attachment.disconnected() => {}
            }
            return Ok(ExitCode::SUCCESS);
        };
        let variables = [("uri", ""), ("unixsocket", ""), ("device", &device)];
        let variables = variables.map(|(name, value)| (name, OsStr::new(value)));
        // The command itself may be waiting in `detach`.
        let close_if_detached = async {
            attachment.disconnected().await;
            name.iter().for_each(ReservedName::unlink);
            attachment.report(served.close_early());
            pending().await
        };
        tokio::select! {
            status = run_command(command, &variables, &mut signals) => status,
            never = close_if_detached => never,
        }
    };
    let outcome = until_done.await;

    served.announce_stopping();
    name.iter().for_each(ReservedName::unlink);
    let detached = attachment.end(&mut signals, served.is_erased()).await;
    let closed = served.close(name);
    attachment.report(&closed);
    closed.and(detached).and(outcome)
}
