//! `--run`: a shell command that uses the disk, and whose end is the server's.
//!
//! The address reaches the command through its environment, never through its text.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use flexcrypt::{Error, Result};
use flexcrypt_cli_common::residency;
use rustix::process::{Pid, kill_process};
use tokio::process::{Child, Command};

use super::{Signals, systemd};

/// How long a signalled command may go on using the disk, for instance to unmount it.
const GRACE_TIME: Duration = Duration::from_secs(30);

/// Runs the command to its end, and gives its status as a shell would.
pub async fn run_command(
    command: &OsStr,
    variables: &[(&str, &OsStr)],
    signals: &mut Signals,
) -> Result<ExitCode> {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).envs(variables.iter().copied());
    for name in systemd::VARIABLES {
        shell.env_remove(name);
    }
    // The command must be throttled like any writer. Nothing else runs on this thread meanwhile.
    let _ = residency::set_io_flusher(false);
    let child = shell.spawn();
    let _ = residency::set_io_flusher(true);
    let mut child = child.map_err(|error| Error::io("start /bin/sh for --run", error))?;
    let status = wait(&mut child, signals).await;
    let status = status.map_err(|error| Error::io("wait for the --run command", error))?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// Passes the first signal on. A second one, or the end of the grace time, kills the command.
async fn wait(child: &mut Child, signals: &mut Signals) -> std::io::Result<ExitStatus> {
    let signal = tokio::select! {
        status = child.wait() => return status,
        signal = signals.next() => signal,
    };
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        kill_process(pid, signal)?;
    }
    tokio::select! {
        status = child.wait() => return status,
        _ = signals.next() => {}
        () = tokio::time::sleep(GRACE_TIME) => {}
    }
    child.start_kill()?;
    child.wait().await
}
