//! Attaching the volume of one line, by running `flexcrypt attach`.

use std::env;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use flexcrypt::{Error, Result};

use crate::BootLine;

const WRONG_SECRET: u8 = 3;
/// Each kind of systemd credential, and the flag that takes it.
pub(crate) const CREDENTIALS: [(&str, &str); 3] =
    [("key", "--key-file"), ("passphrase", "--passphrase-file"), ("pin", "--pin-file")];
const SECRET_FLAGS: [&str; 3] = ["--key-file", "--passphrase-file", "--passphrase-command"];

/// For this volume, and for any.
pub(crate) fn credential_names(name: &str, kind: &str) -> [String; 2] {
    [format!("flexcrypt.{name}.{kind}"), format!("flexcrypt.{kind}")]
}

pub(crate) fn pid_file(name: &str) -> String {
    format!("/run/flexcrypt-{name}.pid")
}

/// Adds the credentials that systemd has passed, where the line names no file of its own.
fn with_credentials(mut line: BootLine) -> BootLine {
    let Some(folder) = env::var("CREDENTIALS_DIRECTORY").ok() else { return line };
    for (rank, (kind, flag)) in [0, 1].into_iter().flat_map(|rank| CREDENTIALS.map(|it| (rank, it)))
    {
        let path = format!("{folder}/{}", credential_names(&line.name, kind)[rank]);
        let rivals = if SECRET_FLAGS.contains(&flag) { &SECRET_FLAGS[..] } else { &[flag] };
        if Path::new(&path).is_file() && !rivals.iter().any(|it| line.has_flag(it)) {
            line.flags.push(format!("{flag}={path}"));
        }
    }
    line
}

/// Attaches a line's volume for its systemd unit, and gives the exit code of the last try.
pub fn start(line: &BootLine) -> Result<u8> {
    let mut flags = vec![format!("--pid-file={}", pid_file(&line.name))];
    if !io::stdin().is_terminal() {
        flags.push(
            r#"--ask-with=systemd-ask-password --timeout=0 --icon=drive-harddisk "$1""#.into(),
        );
    }
    let program = env::current_exe().map_err(|error| Error::io("find this program", error))?;
    attach(line, (&program, "flexcrypt"), &flags)
}

/// After a wrong secret it asks a person, even if the line names a file.
pub(crate) fn attach(
    line: &BootLine,
    (program, shown_as): (&Path, &str),
    flags: &[String],
) -> Result<u8> {
    let mut line = with_credentials(line.clone());
    let mut tries = line.tries;
    loop {
        let mut command = Command::new(program);
        command.arg0(shown_as).args(["attach", "--name", &line.name]).args(&line.flags).args(flags);
        let status = command.args(["--", &line.store]).stdout(Stdio::null()).status();
        let code = status.map_err(|error| Error::io("run flexcrypt attach", error))?.code();
        let code = code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1);
        let before = line.flags.len();
        line.flags.retain(|flag| !SECRET_FLAGS.iter().any(|it| flag.starts_with(it)));
        tries -= u32::from(line.flags.len() == before);
        if code != WRONG_SECRET || tries == 0 {
            return Ok(code);
        }
    }
}
