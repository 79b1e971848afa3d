//! `--pid-file`: appears whole once the server is ready, and goes when the volume is closed.
//!
//! It replaces only what looks like an older pid file, so a slip cannot destroy a volume or a key.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flexcrypt::{Error, ErrorKind, Result};
use tempfile::NamedTempFile;

const MAX_BYTES: u64 = 12;

pub struct PidFile(PathBuf);

impl PidFile {
    /// Fails now if [`Self::write`] is bound to fail later.
    pub fn check(path: &Path) -> Result<()> {
        draft(path).map(drop)
    }

    pub fn write(path: &Path) -> Result<Self> {
        draft(path)?.persist(path).map_err(|error| failed(path, error.error))?;
        Ok(Self(path.to_owned()))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if fs::read(&self.0).is_ok_and(|found| found == contents().as_bytes()) {
            let _ = fs::remove_file(&self.0);
        }
    }
}

fn contents() -> String {
    format!("{}\n", std::process::id())
}

/// The finished file, beside `path` under a temporary name.
fn draft(path: &Path) -> Result<NamedTempFile> {
    if let Ok(found) = fs::symlink_metadata(path) {
        let is_pid = |text: Vec<u8>| text.trim_ascii().iter().all(u8::is_ascii_digit);
        if !(found.is_file() && found.len() <= MAX_BYTES && fs::read(path).is_ok_and(is_pid)) {
            let message =
                format!("{path:?} exists and is not a pid file; choose another --pid-file");
            return Err(Error::new(ErrorKind::WouldOverwrite, message));
        }
    }
    let write = || {
        let path = std::path::absolute(path)?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(path.parent().unwrap_or(&path))?;
        file.write_all(contents().as_bytes())?;
        Ok(file)
    };
    write().map_err(|error| failed(path, error))
}

fn failed(path: &Path, error: io::Error) -> Error {
    Error::io(format_args!("write the pid file {path:?}"), error)
}
