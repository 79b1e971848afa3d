//! An open volume with all that runs beside its front end, and the order in which they end.

use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use flexcrypt::{Needs, Result, Volume};
use flexcrypt_cli_common::background::Parent;
use flexcrypt_control::Control;
use flexcrypt_policy::{Governor, Policy};
use tokio::sync::Notify;

use super::launch::print_place;
use super::pid_file::PidFile;
use super::{FrontEnd, Launched, Signals, control, run_command, systemd};
use crate::VolumeDisk;

/// A volume that `F` serves, under its control socket and its policy.
pub struct ServedVolume<'a, F> {
    helpers: (Option<Governor>, Control),
    front_end: Arc<F>,
    volume: Arc<Volume>,
    erased: Arc<Notify>,
    closed: Option<Result<()>>,
    parent: Option<Parent>,
    pid_path: Option<&'a Path>,
    pid_file: Option<PidFile>,
}

impl<'a, F: FrontEnd> ServedVolume<'a, F> {
    /// Opens or creates the volume, and has `front_end` make what serves it.
    pub fn open(
        Launched { options, unlock, policy, parent }: Launched<'a>,
        front_end: impl FnOnce(VolumeDisk, Option<&Policy>) -> Result<Arc<F>>,
    ) -> Result<Self> {
        let (volume, pid_path) = (Arc::new(unlock.open(options.serve)?), options.pid_file);
        volume.depend_on(Needs::default().certificates(options.certificates));
        // Only an open volume tells of its counter and its other store.
        options.spare(&volume.needs())?;
        volume.depend_on(Needs::default().file("is the server's pid file", pid_path));
        let disk = VolumeDisk::new(volume.clone(), options.page_cache);
        let (users, erased) = (disk.users(), Arc::default());
        let front_end = front_end(disk, policy.as_ref())?;
        let control = control::serve(&volume, (front_end.clone(), users), &erased)?;
        let governor = policy.map(|policy| Governor::start(policy, volume.clone())).transpose()?;
        let (helpers, closed, pid_file) = ((governor, control), None, None);
        Ok(Self { helpers, front_end, volume, erased, closed, parent, pid_path, pid_file })
    }

    /// What serves the volume.
    pub fn front_end(&self) -> &Arc<F> {
        &self.front_end
    }

    /// Says that the disk is ready at `place`: with the pid file, to the service manager, and to
    /// the parent of a fork or else, if `print` is set, on standard output.
    pub fn announce(&mut self, place: &str, print: bool) -> Result<()> {
        self.pid_file = self.pid_path.map(PidFile::write).transpose()?;
        systemd::notify(&format!("READY=1\nMAINPID={}\n", std::process::id()));
        match self.parent.take() {
            Some(parent) => parent.leave(place)?,
            None if print => print_place(place),
            None => {}
        }
        Ok(())
    }

    /// Returns once the volume is erased, by which time the front end has stopped.
    pub async fn erased(&self) {
        self.erased.notified().await;
    }

    /// Whether that has happened.
    pub fn is_erased(&self) -> bool {
        self.volume.is_erased()
    }

    /// Announces `place`, and returns when the server should stop: at a signal or an erase, or else
    /// when `command` ends, if there is one. That gets `variables`, and standard output.
    pub async fn serve_until_done(
        &mut self,
        (place, print): (&str, bool),
        command: Option<(&OsStr, &[(&str, &OsStr)])>,
        signals: &mut Signals,
    ) -> Result<ExitCode> {
        self.announce(place, print && command.is_none())?;
        if let Some((command, variables)) = command {
            return run_command(command, variables, signals).await;
        }
        tokio::select! {
            _ = signals.next() => {}
            () = self.erased() => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Tells the service manager that the server is on its way out.
    pub fn announce_stopping(&self) {
        systemd::notify("STOPPING=1\n");
    }

    /// Closes the volume ahead of the rest. [`Self::close`] gives the same outcome.
    pub fn close_early(&mut self) -> &Result<()> {
        self.closed.get_or_insert_with(|| self.volume.close())
    }

    /// Stops the front end and closes the volume. Only then do `socket` and the pid file go.
    pub fn close(self, socket: impl Sized) -> Result<()> {
        self.front_end.stop();
        drop(self.helpers);
        let closed = self.closed.unwrap_or_else(|| self.volume.close());
        drop((self.volume, self.front_end, socket, self.pid_file));
        closed
    }
}
