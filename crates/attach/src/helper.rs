//! What a server has done to its device from outside: this program again, with a hidden option.
//!
//! A helper holds no key. It ignores the signals that stop a server, since its work is part of
//! stopping, and it touches a device only while that is still the server's.

use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::{env, io};

use flexcrypt::{Error, ErrorKind, Result};
use tokio::process::{Child, Command};

use crate::{Device, name};

const OPTION: &str = "--device-helper";
const PROGRAM: &str = "flexcrypt";

#[derive(Clone, Copy, Debug)]
pub(crate) enum HelperTask {
    /// Remove the device when standard input ends. Without that, the requests that a killed server
    /// had taken could wait for ever, and the filesystem could not even be unmounted.
    Watch,
    /// Show that the device opens, and make its partitions appear.
    Open,
    /// Flush and disconnect, unless the device is in use.
    Release,
    /// Flush and disconnect.
    Force,
    /// Only disconnect.
    Disconnect,
}

/// A program that attaches devices must call this before it reads its arguments, and exit if it
/// gives a code.
pub fn run_helper_if_asked() -> Option<ExitCode> {
    use HelperTask::*;
    let arguments = env::args_os().skip(1).map(|argument| argument.into_string().ok());
    let [option, task, device, owner] = &arguments.collect::<Option<Vec<_>>>()?[..] else {
        return None;
    };
    let tasks = [Watch, Open, Release, Force, Disconnect];
    let task = tasks.into_iter().find(|it| option == OPTION && format!("{it:?}") == *task)?;
    Some(match task.perform(Device::parse(Path::new(device))?, owner.parse().ok()?) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => flexcrypt_cli_common::report(PROGRAM, &error),
    })
}

impl HelperTask {
    fn perform(self, device: Device, owner: u32) -> Result<()> {
        flexcrypt_cli_common::ignore_stop_signals();
        if let Self::Watch = self {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
        }
        if device.owner() != Some(owner) {
            return Ok(());
        }
        match self {
            Self::Watch => {
                name::remove_all_of(device);
                device.remove()
            }
            Self::Open => device.open().map(drop),
            Self::Release => device.release(),
            Self::Force => device.force(),
            Self::Disconnect => device.disconnect(),
        }
    }

    pub(super) fn start(self, device: Device, owner: u32) -> Result<Child> {
        // systemd spares a process whose name starts so when it shuts down.
        let is_spared =
            env::args_os().next().is_some_and(|it| it.as_encoded_bytes().starts_with(b"@"));
        // This path still works after an upgrade has replaced the program.
        Command::new("/proc/self/exe")
            .arg0(format!("{}{PROGRAM}", if is_spared { "@" } else { "" }))
            .args([OPTION, &format!("{self:?}"), &device.to_string(), &owner.to_string()])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| Error::io("start a helper process", error))
    }

    pub(super) async fn run(self, device: Device, owner: u32) -> Result<()> {
        let output = self.start(device, owner)?.wait_with_output().await;
        let output = output.map_err(|error| Error::io("wait for a helper process", error))?;
        let kind = match output.status.code() {
            Some(0) => return Ok(()),
            Some(6) => ErrorKind::InUse,
            Some(_) => ErrorKind::Io,
            None => return Err(Error::new(ErrorKind::Io, "a helper process was killed")),
        };
        let report = String::from_utf8_lossy(&output.stderr);
        Err(Error::new(kind, report.trim_start_matches(&format!("{PROGRAM}: ")).trim_end()))
    }
}
