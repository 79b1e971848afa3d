//! A counter in a file, on a disk that is trusted more than the volume's.
//!
//! The file is replaced by a rename, so it always holds one whole value. A lock on its folder makes
//! the compare and the swap one step. A file that holds anything else is never touched.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flexcrypt_core::{Counter, CounterLink, CounterValue};
use rustix::fs::OFlags;

use crate::{Error, ErrorKind, Result};

const MAGIC: &[u8] = b"FlexCrypt counter 1\n";
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn address(target: &str) -> Result<String> {
    let path = Path::new(target);
    let resolve = || match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
            let name = path.file_name().ok_or(error)?;
            let folder = path.parent().filter(|folder| *folder != Path::new(""));
            Ok(fs::canonicalize(folder.unwrap_or(Path::new(".")))?.join(name))
        }
        found => found,
    };
    let path =
        resolve().map_err(|error| Error::io(format_args!("find the counter {target:?}"), error))?;
    path.to_str().map(|path| format!("file:{path}")).ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidInput,
            format!("{path:?} is not UTF-8; put the counter elsewhere"),
        )
    })
}

pub(super) fn link(target: &str) -> Result<CounterLink> {
    Ok(CounterLink {
        address: address(target)?,
        credential: Vec::new().into(),
        interval_seconds: 0,
    })
}

pub(super) fn connect(link: &CounterLink) -> Result<Arc<dyn Counter>> {
    Ok(Arc::new(FileCounter(PathBuf::from(link.address.trim_start_matches("file:")))))
}

struct FileCounter(PathBuf);

impl FileCounter {
    /// A missing folder is an error and not a blank counter: its disk may not be mounted.
    fn folder(&self) -> io::Result<File> {
        File::open(self.0.parent().unwrap_or(Path::new("/")))
    }

    fn load(&self) -> io::Result<Option<CounterValue>> {
        let foreign =
            || io::Error::other("it is no counter file; name a file that does not exist yet");
        // Without the flag, a pipe would block.
        let file = match File::options()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(&self.0)
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return self.folder().map(|_| None);
            }
            file => file?,
        };
        if !file.metadata()?.is_file() {
            return Err(foreign());
        }
        let mut bytes = Vec::new();
        file.take(1024).read_to_end(&mut bytes)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let value = bytes
            .strip_prefix(MAGIC)
            .and_then(|value| value.try_into().ok())
            .ok_or_else(foreign)?;
        Ok(Some(CounterValue::from_bytes(value)))
    }

    fn store(&self, value: &CounterValue) -> io::Result<()> {
        let mut name = self.0.clone().into_os_string();
        name.push(".flexcrypt-new");
        // What a crash left there may since have become a link to something else.
        fs::remove_file(&name).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&name)?;
        if let Ok(old) = fs::metadata(&self.0) {
            use std::os::unix::fs::MetadataExt;
            // Root may open a user's volume, and must leave the user a counter that they can read.
            let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
        }
        file.write_all(&[MAGIC, &value.to_bytes()].concat())?;
        file.sync_all()?;
        fs::rename(name, &self.0)
    }

    fn replace(
        &self,
        expected: Option<&CounterValue>,
        new: Option<&CounterValue>,
    ) -> io::Result<bool> {
        let folder = self.folder()?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        while let Err(error) = folder.try_lock() {
            if matches!(error, fs::TryLockError::Error(_)) || Instant::now() > deadline {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let outcome = self.replace_locked(&folder, expected, new);
        // A child between fork and exec would otherwise keep the lock alive.
        let _ = folder.unlock();
        outcome
    }

    fn replace_locked(
        &self,
        folder: &File,
        expected: Option<&CounterValue>,
        new: Option<&CounterValue>,
    ) -> io::Result<bool> {
        let held = self.load()?;
        if held.as_ref() != new {
            if held.as_ref() != expected {
                return Ok(false);
            }
            new.map_or_else(|| fs::remove_file(&self.0), |value| self.store(value))?;
        }
        // Also when the value was there already: an earlier try may have failed at just this point.
        folder.sync_all().map(|()| true)
    }
}

impl Counter for FileCounter {
    fn read(&self) -> Result<Option<CounterValue>> {
        self.load().map_err(|error| Error::io(format_args!("read the counter {:?}", self.0), error))
    }

    fn swap(&self, expected: Option<&CounterValue>, new: Option<&CounterValue>) -> Result<bool> {
        self.replace(expected, new)
            .map_err(|error| Error::io(format_args!("write the counter {:?}", self.0), error))
    }
}
