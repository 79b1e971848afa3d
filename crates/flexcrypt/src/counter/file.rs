//! A counter in a file, on a disk that is trusted more than the volume's.
//!
//! The file is replaced by a rename, so it always holds one whole value. A lock on its folder makes
//! the compare and the swap one step. A file that holds anything else is never touched.
//!
//! A full disk has no room for a second file, and a volume that cannot move its counter cannot free
//! any. Then the value is overwritten in place, within one sector, which a power cut does not tear.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flexcrypt_core::{Counter, CounterLink, CounterValue};

use crate::store::paths::{folder_of, open_plain, publish};
use crate::{Error, ErrorKind, Result, invalid};

const MAGIC: &[u8] = b"FlexCrypt counter ";
const VERSION: &[u8] = b"1";
/// Ends the name of the next value while it is being written.
pub(super) const DRAFT: &str = ".flexcrypt-new";
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn address(target: &str) -> Result<String> {
    let path = Path::new(target);
    let resolve = || match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
            let name = path.file_name().ok_or(error)?;
            Ok(fs::canonicalize(folder_of(path))?.join(name))
        }
        found => found,
    };
    let path =
        resolve().map_err(|error| Error::io(format_args!("find the counter {target:?}"), error))?;
    path.to_str()
        .map(|path| format!("file:{path}"))
        .ok_or_else(|| invalid(format!("{path:?} is not UTF-8; put the counter elsewhere")))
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

pub(crate) fn is_counter_file(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    // Opening a device can have effects.
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == MAGIC
}

struct FileCounter(PathBuf);

impl FileCounter {
    /// A missing folder is an error and not a blank counter: its disk may not be mounted.
    fn folder(&self) -> io::Result<File> {
        File::open(self.0.parent().unwrap_or(Path::new("/")))
    }

    /// Nothing if the counter is blank.
    fn load(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match open_plain(&self.0, File::options().read(true)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => drop(self.folder()?),
            file => _ = file?.take(1024).read_to_end(&mut bytes)?,
        }
        Ok(bytes)
    }

    fn store(&self, value: &CounterValue) -> io::Result<()> {
        let bytes = [MAGIC, VERSION, b"\n", &value.to_bytes()].concat();
        let published = publish(&self.0, DRAFT, |file| {
            if let Ok(old) = fs::metadata(&self.0) {
                // Root may open a user's volume, and must leave them a counter that they can read.
                let _ = fchown(file.get_ref(), Some(old.uid()), Some(old.gid()));
            }
            file.write_all(&bytes)
        });
        match published.as_ref().map_err(io::Error::kind) {
            Err(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
                if self.load()?.len() == bytes.len() =>
            {
                let file = open_plain(&self.0, File::options().write(true))?;
                file.write_all_at(&bytes, 0).and_then(|()| file.sync_data())
            }
            _ => published,
        }
    }

    fn failed(&self, action: &str) -> impl Fn(io::Error) -> Error {
        move |error| Error::io(format_args!("{action} the counter {:?}", self.0), error)
    }

    fn lock(&self) -> io::Result<File> {
        let folder = self.folder()?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        while crate::store::lock::acquired(folder.try_lock())?.is_none() {
            if Instant::now() > deadline {
                return Err(fs::TryLockError::WouldBlock.into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(folder)
    }

    fn swap_locked(
        &self,
        folder: &File,
        expected: Option<&CounterValue>,
        new: Option<&CounterValue>,
    ) -> Result<bool> {
        let held = self.read()?;
        if held.as_ref() != new && held.as_ref() != expected {
            return Ok(false);
        }
        // Even a value that is there already: an earlier try may have failed to sync the folder,
        // and another sync with nothing to write would prove nothing.
        let written = match new {
            Some(value) => self.store(value),
            None if held.is_some() => fs::remove_file(&self.0),
            None => Ok(()),
        };
        written.and_then(|()| folder.sync_all()).map(|()| true).map_err(self.failed("write"))
    }
}

impl Counter for FileCounter {
    fn read(&self) -> Result<Option<CounterValue>> {
        let bytes = self.load().map_err(self.failed("read"))?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let foreign = || {
            let problem = "it is no counter file; name a file that does not exist yet";
            self.failed("read")(io::Error::other(problem))
        };
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(foreign)?;
        let (version, rest) = rest.split_at(rest.iter().take_while(|b| b.is_ascii_digit()).count());
        let value = rest.strip_prefix(b"\n").filter(|_| !version.is_empty()).ok_or_else(foreign)?;
        if version != VERSION {
            let problem = format!(
                "the counter {:?} has format version {}, unknown to this release; upgrade FlexCrypt",
                self.0,
                version.escape_ascii()
            );
            return Err(Error::new(ErrorKind::NewerFormat, problem));
        }
        Ok(Some(CounterValue::from_bytes(value.try_into().map_err(|_| foreign())?)))
    }

    fn swap(&self, expected: Option<&CounterValue>, new: Option<&CounterValue>) -> Result<bool> {
        let folder = self.lock().map_err(self.failed("write"))?;
        let outcome = self.swap_locked(&folder, expected, new);
        // A child between fork and exec would otherwise keep the lock alive.
        let _ = folder.unlock();
        outcome
    }
}
