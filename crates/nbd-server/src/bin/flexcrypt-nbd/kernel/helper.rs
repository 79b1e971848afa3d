//! What a server has done to its device from outside: this program again, with a hidden option.
//!
//! A helper holds no key. It ignores the signals that stop a server, since its work is part of
//! stopping, and it touches a device only while that is still the server's.

use std::io;
use std::process::Stdio;

use clap::ValueEnum;
use flexcrypt::{Error, ErrorKind, Result};
use tokio::process::{Child, Command};

use super::NbdDevice;
use crate::PROGRAM;

const OWNER_VARIABLE: &str = "FLEXCRYPT_NBD_OWNER";

#[derive(Clone, Copy, ValueEnum)]
pub enum HelperTask {
    /// Disconnect when standard input ends. Without that, the requests that a killed server had
    /// taken would wait for ever, and the filesystem could not even be unmounted.
    Watch,
    /// Show that the device opens, and make its partitions appear.
    Open,
    /// Flush and disconnect, unless the device is in use.
    Release,
    /// Flush and disconnect.
    Force,
}

impl HelperTask {
    /// The helper's side.
    pub fn perform(self, device: NbdDevice) -> Result<()> {
        flexcrypt_cli_common::ignore_stop_signals();
        if let Self::Watch = self {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
        }
        let owner = std::env::var(OWNER_VARIABLE).ok().and_then(|text| text.parse().ok());
        if owner.is_none() || device.owner() != owner {
            return Ok(());
        }
        match self {
            Self::Watch => device.disconnect(),
            Self::Open => device.open().map(drop),
            Self::Release => device.release(),
            Self::Force => device.force(),
        }
    }

    pub(super) fn start(self, device: NbdDevice, owner: u32) -> Result<Child> {
        let name = self.to_possible_value();
        // This path still works after an upgrade has replaced the program.
        Command::new("/proc/self/exe")
            .arg0(PROGRAM)
            .arg("--helper")
            .args(name.as_ref().map(|name| name.get_name()))
            .args(["--detach", &device.to_string()])
            .env(OWNER_VARIABLE, owner.to_string())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| Error::io("start a helper process", error))
    }

    pub(super) async fn run(self, device: NbdDevice, owner: u32) -> Result<()> {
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
