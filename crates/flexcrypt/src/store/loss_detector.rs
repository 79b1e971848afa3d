//! Noticing that a store's file was deleted, replaced or cut short while it is open for writing.
//!
//! The system goes on taking writes and syncs for such a file, and drops them when it is closed.
//! A loss is final: from then on the file is only read. A file that merely has another name now
//! loses nothing.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::Location;

/// NFS and FUSE hide a deleted file under such a name until it is closed.
const HIDDEN_PREFIXES: [&[u8]; 2] = [b".nfs", b".fuse_hidden"];

pub(crate) struct LossDetector {
    location: Location,
    /// A file that was opened without a name, such as a memfd, has none to lose.
    had_name: bool,
    seen: Mutex<LastSeen>,
    loss: OnceLock<String>,
}

struct LastSeen {
    /// The length at opening, or as this process last set it.
    length_bytes: u64,
    name: Option<PathBuf>,
}

impl LossDetector {
    pub fn of(file: &File, location: &Location) -> io::Result<Self> {
        let (found, name) = (file.metadata()?, name_of(file));
        Ok(Self {
            location: location.clone(),
            had_name: found.nlink() > 0 && !name.as_deref().is_some_and(is_hidden),
            seen: Mutex::new(LastSeen { length_bytes: found.len(), name }),
            loss: OnceLock::new(),
        })
    }

    /// Fails if the file is known to be lost. This makes no system call.
    pub fn recall(&self) -> io::Result<()> {
        self.loss.get().map_or(Ok(()), |loss| Err(io::Error::other(&**loss)))
    }

    /// The length that the file should have, if it is known to be lost.
    pub fn length_before_loss(&self) -> Option<u64> {
        self.loss.get().map(|_| self.seen.lock().length_bytes)
    }

    /// Looks at the file, and fails if it is lost.
    pub fn check(&self, file: &File) -> io::Result<()> {
        self.look(file, &mut self.seen.lock())
    }

    /// Changes the length, which must not cover up that someone else did.
    pub fn set_length(&self, file: &File, length_bytes: u64) -> io::Result<()> {
        let mut seen = self.seen.lock();
        self.look(file, &mut seen)?;
        file.set_len(length_bytes).map(|()| seen.length_bytes = length_bytes)
    }

    fn look(&self, file: &File, seen: &mut LastSeen) -> io::Result<()> {
        self.recall()?;
        let (location, name) = (&self.location, name_of(file));
        let found = match file.metadata() {
            // Another machine has deleted it.
            Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => {
                return self.lose(format!("{location} is gone from its server; restore a backup"));
            }
            // An error that may pass proves nothing, and the I/O itself will meet it.
            Err(_) => return Ok(()),
            Ok(found) => found,
        };
        if self.had_name && (found.nlink() == 0 || name.as_deref().is_some_and(is_hidden)) {
            return self.lose(format!(
                "{location} was deleted or replaced while in use, and all that it holds is lost \
                 once the volume is closed; until then it can be read, so copy the data out, or \
                 save the store as root with `cp /proc/{}/fd/{} NEW`",
                std::process::id(),
                file.as_raw_fd()
            ));
        }
        if found.len() < seen.length_bytes {
            return self.lose(format!(
                "{location} was cut short while in use, from {} bytes to {}; copy out what can \
                 still be read, or restore a backup",
                seen.length_bytes,
                found.len()
            ));
        }
        if let Some(name) = name.filter(|name| seen.name.as_ref() != Some(name)) {
            match name.as_os_str().as_bytes().ends_with(b" (deleted)") {
                true => tracing::warn!(
                    "{location} was deleted or replaced while in use; the volume lives on under \
                     another hard link, which `find -inum {}` finds",
                    found.ino()
                ),
                false => tracing::warn!(
                    "{location} was moved while in use; the volume is now in {}",
                    Location::from(&name)
                ),
            }
            seen.name = Some(name);
        }
        Ok(())
    }

    fn lose(&self, loss: String) -> io::Result<()> {
        let loss = self.loss.get_or_init(|| loss);
        // Most clients see only EIO.
        tracing::error!("{loss}");
        self.recall()
    }
}

/// Unlike a look-up of the path, this follows a move, and waits for no filesystem.
fn name_of(file: &File) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let mut numbers = HIDDEN_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(*prefix));
    numbers.any(|number| number.len() >= 16 && number.iter().all(u8::is_ascii_hexdigit))
}
