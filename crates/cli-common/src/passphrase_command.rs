//! A passphrase that another program prints.

use std::ffi::OsStr;
use std::io::{self, IsTerminal, Read};
use std::process::{Command, Stdio};

use flexcrypt::{Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::passphrase_file;

/// What may follow the first line, as a password manager's notes do.
const MAX_REST_BYTES: u64 = 1 << 20;

/// Runs `script` in the shell with `question` as `$1`. No error quotes the script or its output.
pub(crate) fn run(script: &OsStr, question: &str) -> Result<Zeroizing<String>> {
    let failed = |error| Error::io("run the passphrase command", error);
    // Anything but a terminal may be the image that is being imported.
    let input = if io::stdin().is_terminal() { Stdio::inherit() } else { Stdio::null() };
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(script).args(["sh", question]).stdin(input).stdout(Stdio::piped());
    let mut child = shell.spawn().map_err(failed)?;
    let mut output = child.stdout.take().expect("it is piped");
    let line = passphrase_file::first_line(&mut output);
    // It may have started an agent that keeps the pipe open, so this waits for it and not for that.
    let _ = rustix::io::ioctl_fionbio(&output, true);
    let (mut rest, mut scrap) = (output.take(MAX_REST_BYTES), Zeroizing::new([0; 4096]));
    let status = loop {
        while matches!(rest.read(&mut *scrap), Ok(1..)) {}
        if rest.limit() == 0 {
            let _ = child.kill();
        }
        match child.try_wait().map_err(failed)? {
            Some(status) => break status,
            None => std::thread::sleep(std::time::Duration::from_millis(5)),
        }
    };
    match line {
        // A command that prints without end was killed, which is not the cause.
        _ if !status.success() && rest.limit() > 0 => {
            let problem = format!("the passphrase command failed ({status}); try it by itself");
            Err(Error::new(ErrorKind::Io, problem))
        }
        Ok(_) if !status.success() => Err(unfit("it has over 1 MiB")),
        line => line.map_err(unfit),
    }
}

fn unfit(why: impl std::fmt::Display) -> Error {
    let problem = format!("cannot take a passphrase from the command's output: {why}");
    Error::new(ErrorKind::InvalidInput, problem)
}
