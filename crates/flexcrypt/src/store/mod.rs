//! A file, a block device or a remote export, opened by its location and locked.
//!
//! The lock lasts until the store is released or dropped, or the process dies. No I/O reaches a
//! store once it is released.

pub(crate) mod blank;
mod claim;
mod file;
mod heartbeat;
pub(crate) mod latency;
pub(crate) mod location;
pub(crate) mod lock;
mod loss_detector;
pub(crate) mod paths;
pub(crate) mod remote;
pub(crate) mod remote_image;
pub(crate) mod store_set;

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Arc;
use std::{fmt, fs};

use blake2::{Blake2s256, Digest};
use flexcrypt_nbd_client::NbdRoute;

use crate::store::file::FileDevice;
use crate::store::location::Place;
use crate::store::remote::RemoteDevice;
use crate::{BlockDevice, Error, Location, Result};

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
pub(crate) enum LockedStore {
    Local(Arc<FileDevice>),
    Remote(Arc<RemoteDevice>),
}

/// Tells stores apart on this machine, until it restarts. Shows as 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreIdentity([u8; 16]);

impl LockedStore {
    /// Opens and locks a store that exists. A writer keeps off one that another machine is writing.
    pub fn open(location: &Location, intent: Intent) -> Result<Self> {
        let store = Self::lock(location, intent)?;
        if intent == Intent::Write {
            heartbeat::require_silence(&store, location)?;
        }
        Ok(store)
    }

    fn lock(location: &Location, intent: Intent) -> Result<Self> {
        Ok(match location.place() {
            Place::Path(path) => Self::Local(Arc::new(FileDevice::open(path, intent)?)),
            Place::Uri(uri) => Self::Remote(Arc::new(RemoteDevice::open(uri, intent)?)),
        })
    }

    /// Makes and locks an empty file.
    pub fn create_file(location: &Location) -> Result<Self> {
        let path = location.as_path().expect("only a file can be missing");
        Ok(Self::Local(Arc::new(FileDevice::create_new(path)?)))
    }

    /// Opens a volume's store, and leaves any claim on it to the caller.
    pub fn open_for_recovery(location: &Location, read_only: bool) -> Result<Self> {
        let store = Self::lock(location, if read_only { Intent::Read } else { Intent::Write })?;
        if read_only { Ok(store) } else { store.settle(location).map(|()| store) }
    }

    /// Makes durable what the last writer left, since recovery builds on it.
    fn settle(&self, location: &Location) -> Result<()> {
        let settled = match self {
            Self::Local(file) => file.settle(),
            Self::Remote(remote) => remote.device().sync(),
        };
        settled.map_err(|error| Error::io(format_args!("sync {location}"), error))
    }

    /// Those of the store that was opened, whatever has become of its name since.
    pub fn identities(&self) -> Vec<StoreIdentity> {
        match self {
            Self::Local(file) => file.metadata().iter().map(StoreIdentity::of_file).collect(),
            Self::Remote(remote) => remote.identities().to_vec(),
        }
    }

    pub fn device(&self) -> Arc<dyn BlockDevice> {
        match self {
            Self::Local(file) => file.clone(),
            Self::Remote(remote) => remote.device(),
        }
    }

    /// The store, if it is a regular file: the one kind that has holes and can change its size.
    pub fn as_file(&self) -> Option<&FileDevice> {
        match self {
            Self::Local(file) if !file.is_block_device() => Some(file),
            _ => None,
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

impl StoreIdentity {
    fn of_file(found: &fs::Metadata) -> Self {
        Self::of(match found.file_type().is_block_device() {
            true => format!("device {}", found.rdev()),
            false => format!("file {} {}", found.dev(), found.ino()),
        })
    }

    fn of_route(route: &NbdRoute) -> Vec<Self> {
        route.names().iter().map(Self::of).collect()
    }

    pub(crate) fn of(name: impl AsRef<[u8]>) -> Self {
        let digest = Blake2s256::digest(name);
        Self(std::array::from_fn(|at| digest[at]))
    }
}

impl fmt::Display for StoreIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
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
                let address = location.address().unwrap();
                assert!(!address.contains("here/"));
                for location in [location, address.parse().unwrap()] {
                    identities.insert(location.identity().unwrap().to_string());
                }
            }
            assert_eq!(identities.len(), 1, "{spellings:?}");
            assert!(identities.into_iter().all(|identity| seen.insert(identity)), "{spellings:?}");
        }
    }
}
