//! Making a volume from a backup. The store is not changed until all of the backup is authenticated.

use std::borrow::Borrow;
use std::fs;
use std::sync::Arc;

use flexcrypt_core::{Access, LockedBackup, UnlockedBackup};

use super::Backup;
use crate::ciphers::CipherRegistry;
use crate::store::blank;
use crate::store::paths::{check_folder, sync_name};
use crate::store::{Intent, LockedStore};
use crate::unlock::kdf;
use crate::volume::host::SystemHost;
use crate::{BlockDevice, Crypt, Error, ErrorKind, Location, Needs, Result, Secret, invalid};

/// The choices for restoring a backup.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RestoreOptions {
    force: bool,
    ciphers: CipherRegistry,
}

/// What a restored volume needs its owner to know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RestoreReport {
    /// Data that was lost already when the backup was taken. It reads as an error.
    pub lost_bytes: u64,
    /// The address of the volume's trusted counter. If it has one, it is refused as rolled back
    /// until it is opened with [`CounterPolicy::Accept`](crate::CounterPolicy::Accept).
    pub counter: Option<String>,
}

impl RestoreOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to destroy data that the store holds. By default that is
    /// [`WouldOverwrite`](ErrorKind::WouldOverwrite).
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Makes a cipher of your own known, by its name.
    pub fn register_cipher(mut self, cipher: Arc<dyn Crypt>) -> Self {
        self.ciphers.register(cipher);
        self
    }

    /// Makes a closed volume at `location`. Once that is locked, `ask` is called for a secret that
    /// the volume had when the backup was taken. The backup is read twice: to check, then to write.
    pub fn restore<S: Borrow<Secret>>(
        &self,
        backup: &Backup,
        location: impl Into<Location>,
        ask: impl FnOnce() -> Result<S>,
        mut progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<RestoreReport> {
        let location = location.into();
        let blame = |error| Location::from(&backup.folder.path).blame(error);
        let host = Arc::new(SystemHost::new(&self.ciphers));
        let locked = LockedBackup::parse(&backup.manifest.head.summary, host).map_err(blame)?;
        let existing = self.examine(backup, &location)?;
        let unlock = |_, slot: &_, key| locked.unlock(slot, &key);
        let unlocked = kdf::try_slots(0, locked.slots(), ask()?.borrow(), unlock).map_err(blame)?;
        let counter = Needs::default().counter(unlocked.counter());
        counter.spare_store(&location, ErrorKind::InvalidInput)?;
        if let Some(store) = &existing {
            must_hold(store, &location, unlocked.store_bytes())?;
        }
        let checked = unlocked.check(backup.read_chunks(|done, total| progress(done, 2 * total)));
        checked
            .map_err(|error| Error::new(error.kind(), format!("nothing was restored: {error}")))?;

        let counter = unlocked.counter().map(str::to_owned);
        let chunks = backup.read_chunks(|done, total| progress(total + done, 2 * total));
        let new_path = location.as_path().filter(|_| existing.is_none());
        let store = existing.map_or_else(|| LockedStore::create_file(&location), Ok)?;
        let written = write(unlocked, &store, &location, chunks);
        let lost_bytes = written.inspect_err(|_| drop(new_path.map(fs::remove_file)))?;
        Ok(RestoreReport { lost_bytes, counter })
    }

    /// Locks the store, if it exists.
    fn examine(&self, backup: &Backup, location: &Location) -> Result<Option<LockedStore>> {
        backup.needs().spare_store(location, ErrorKind::InvalidInput)?;
        if let Some(path) = location.missing_file() {
            return check_folder(path).map(|()| None);
        }
        let store = LockedStore::open(location, Intent::Write)?;
        let is_blank = || blank::is_blank(&store, store.device().size_bytes()?);
        if self.force || is_blank().map_err(|e| Error::io(format_args!("read {location}"), e))? {
            return Ok(Some(store));
        }
        let problem = format!("{location} already holds data; to destroy it, restore with --force");
        Err(Error::new(ErrorKind::WouldOverwrite, problem))
    }
}

fn must_hold(store: &LockedStore, location: &Location, needed_bytes: u64) -> Result<()> {
    let found = store.device().size_bytes();
    let found_bytes = found.map_err(|error| Error::io(format_args!("read {location}"), error))?;
    if store.as_file().is_some() || found_bytes >= needed_bytes {
        return Ok(());
    }
    let problem = format!(
        "the backup needs a store of {needed_bytes} bytes, and {location} has {found_bytes}; use a \
         larger one, or a file"
    );
    Err(invalid(problem))
}

/// Gives the lost bytes.
fn write(
    backup: UnlockedBackup,
    store: &LockedStore,
    location: &Location,
    mut chunks: impl Iterator<Item = Result<Vec<u8>>>,
) -> Result<u64> {
    sync_name(location).map_err(|error| Error::io(format_args!("create {location}"), error))?;
    if let Some(file) = store.as_file() {
        // A size that the filesystem cannot hold must fail while the old content is still there.
        let needed_bytes = backup.store_bytes();
        let empty = || {
            let sizes = [store.device().size_bytes()?.max(needed_bytes), 0, needed_bytes];
            sizes.into_iter().try_for_each(|size_bytes| file.set_size(size_bytes))
        };
        empty().map_err(|error| Error::io(format_args!("resize {location}"), error))?;
    }
    let mut restore = backup.restore(store.device(), &Access::default())?;
    chunks.try_for_each(|chunk| restore.add(&chunk?))?;
    restore.finish()
}
