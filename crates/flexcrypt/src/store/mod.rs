//! A file, a block device or a remote export, opened by its location and locked.
//!
//! The lock lasts until the store is released or dropped, or the process dies. No I/O reaches a
//! store once it is released.

pub(crate) mod blank;
mod file;
pub(crate) mod latency;
pub(crate) mod location;
pub(crate) mod paths;
mod presence;
pub(crate) mod remote;
pub(crate) mod remote_image;
pub(crate) mod stores;

use std::ffi::OsString;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, fs, io, thread};

use blake2::{Blake2s256, Digest};

use crate::store::file::FileDevice;
use crate::store::location::Place;
use crate::store::remote::Remote;
use crate::{BlockDevice, Error, Location, Result};

/// udev locks a device while it probes it, and a killed holder takes a moment to go.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// What an opener means to do, and so whom it excludes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// Look at the header, excluding nobody.
    Peek,
    /// Exclude writers.
    Read,
    /// Exclude readers and writers.
    Write,
}

/// Clones are handles to the same open store.
#[derive(Clone)]
pub(crate) enum Store {
    Local(Arc<FileDevice>),
    Remote(Arc<Remote>),
}

/// Tells stores apart on this machine, until it restarts. Shows as 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity([u8; 16]);

impl Store {
    /// Opens and locks a store that exists.
    pub fn open(location: &Location, intent: Intent) -> Result<Self> {
        Ok(match location.place() {
            Place::Path(path) => Self::Local(Arc::new(FileDevice::open(path, intent)?)),
            Place::Uri(uri) => Self::Remote(Arc::new(Remote::open(uri, intent)?)),
        })
    }

    /// Makes and locks an empty file.
    pub fn create_file(path: &Path) -> Result<Self> {
        Ok(Self::Local(Arc::new(FileDevice::create_new(path)?)))
    }

    /// Equal for every spelling of a store that exists. It neither opens nor locks.
    pub fn identity(location: &Location) -> Result<Identity> {
        Ok(location.identities()?[0])
    }

    /// See [`Location::identities`].
    pub fn identities_at(location: &Location) -> Result<Vec<Identity>> {
        let identities = match location.place() {
            Place::Path(path) => fs::metadata(path).map(|found| vec![Identity::of_file(&found)]),
            Place::Uri(uri) => {
                uri.resolve().map(|route| route.names().iter().map(Identity::of).collect())
            }
        };
        identities.map_err(|error| Error::io(format_args!("find {location}"), error))
    }

    /// Those of the store that was opened, whatever has become of its name since.
    pub fn identities(&self) -> Vec<Identity> {
        match self {
            Self::Local(file) => file.metadata().iter().map(Identity::of_file).collect(),
            Self::Remote(remote) => remote.identities.clone(),
        }
    }

    /// Text that [`Location::parse`] turns back into this store, from any working directory and
    /// after a restart. The store need not exist, but its folder must.
    pub fn address(location: &Location) -> Result<OsString> {
        let address = match location.place() {
            Place::Path(path) => lasting_path(path).map(OsString::from),
            Place::Uri(uri) => uri.absolute().map(|uri| uri.to_string().into()),
        };
        address.map_err(|error| Error::io(format_args!("find {location}"), error))
    }

    pub fn device(&self) -> Arc<dyn BlockDevice> {
        match self {
            Self::Local(file) => file.clone(),
            Self::Remote(remote) => remote.clone(),
        }
    }

    /// The store, if it is a regular file: the one kind that has holes and can change its size.
    pub fn as_file(&self) -> Option<&FileDevice> {
        match self {
            Self::Local(file) if !file.is_block_device() => Some(file),
            _ => None,
        }
    }

    /// Makes what the last writer left durable, before recovery builds on it.
    pub fn settle(&self) -> io::Result<()> {
        match self {
            Self::Local(file) => file.settle(),
            Self::Remote(remote) => remote.sync(),
        }
    }

    /// Closes and unlocks the store, for all of its handles.
    pub fn release(&self) {
        match self {
            Self::Local(file) => file.release(),
            Self::Remote(remote) => remote.release(),
        }
    }
}

/// Follows links, except to a device: /dev/disk/by-id/NAME outlasts the /dev/sdX that it names.
fn lasting_path(path: &Path) -> io::Result<PathBuf> {
    if path.is_file() {
        return fs::canonicalize(path);
    }
    let path = std::path::absolute(path)?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    Ok(fs::canonicalize(folder)?.join(name))
}

/// Repeats an attempt at a lock for a moment. `None` means that someone else has it.
pub(crate) fn patiently<T>(attempt: impl Fn() -> io::Result<Option<T>>) -> io::Result<Option<T>> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match attempt()? {
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            outcome => return Ok(outcome),
        }
    }
}

impl Identity {
    fn of_file(found: &fs::Metadata) -> Self {
        Self::of(match found.file_type().is_block_device() {
            true => format!("device {}", found.rdev()),
            false => format!("file {} {}", found.dev(), found.ino()),
        })
    }

    pub(crate) fn of(name: impl AsRef<[u8]>) -> Self {
        let digest = Blake2s256::digest(name);
        Self(std::array::from_fn(|at| digest[at]))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn spellings_of_a_store_agree_and_stores_differ() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| format!("{}/{name}", folder.path().display());
        fs::write(at("a"), "").unwrap();
        fs::write(at("b"), "").unwrap();
        fs::hard_link(at("a"), at("hard")).unwrap();
        symlink(".", at("here")).unwrap();
        let unix = |export: &str, name: &str| format!("nbd+unix:///{export}?socket={}", at(name));
        let tcp = ["127.0.0.1", "LocalHost:10809/", "[::1]?x-timeout=9", "[::ffff:127.0.0.1]"];
        let stores = [
            vec![at("a"), at("hard"), at("here/./a")],
            vec![at("b")],
            vec![unix("", "sock"), unix("", "here/%73ock")],
            vec![unix("other", "sock")],
            tcp.map(|rest| format!("nbd://{rest}")).into(),
            vec!["nbd://127.0.0.1:10810".into()],
        ];
        let mut seen = HashSet::new();
        for spellings in stores {
            let mut identities = HashSet::new();
            for text in &spellings {
                let location = Location::parse(text.as_ref()).unwrap();
                let address = Store::address(&location).unwrap();
                assert!(!address.to_str().unwrap().contains("here/"));
                for location in [location, Location::parse(&address).unwrap()] {
                    identities.insert(Store::identity(&location).unwrap().to_string());
                }
            }
            assert_eq!(identities.len(), 1, "{spellings:?}");
            assert!(identities.into_iter().all(|identity| seen.insert(identity)), "{spellings:?}");
        }
    }
}
