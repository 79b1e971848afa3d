//! Making a volume from a backup. No data is overwritten until all of the backup is authenticated.

use std::borrow::Borrow;
use std::fs;
use std::sync::Arc;

use flexcrypt_core::{Access, Restore, UnlockedBackup};
use flexcrypt_repo::{PinnedObjects, VersionReader};

use super::Backup;
use super::verify::Stored;
use crate::ciphers::CipherRegistry;
use crate::store::blank;
use crate::store::paths::{check_folder, sync_name};
use crate::store::{Intent, LockedStore};
use crate::{
    BlockDevice, Crypt, Error, ErrorKind, Location, Needs, Result, Secret, Volume, invalid,
};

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

    /// Shows a backup as a read-only volume without restoring it, given a secret that the volume had
    /// when it was taken. It needs no counter, and moves none. It has data and a size only, so
    /// methods such as `status` and `check` fail.
    ///
    /// Only what is read is fetched and verified. The exception is a folder with no history, which is
    /// all read first unless it was opened with its root.
    pub fn open_in_place(&self, backup: Backup, secret: &Secret) -> Result<Volume> {
        backup.into_volume(&self.ciphers, secret)
    }

    /// Makes a closed volume at `location`. Once that is locked, `ask` is called for a secret that
    /// the volume had when the backup was taken. If that will overwrite data, the backup is read
    /// twice: to check, then to write.
    pub fn restore<S: Borrow<Secret>>(
        &self,
        backup: &Backup,
        location: impl Into<Location>,
        ask: impl FnOnce() -> Result<S>,
        mut progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<RestoreReport> {
        let location = location.into();
        let locked = backup.lock(&self.ciphers)?;
        let existing = self.examine(backup, &location)?;
        let unlocked = backup.unlock(locked, ask)?;
        let counter = unlocked.counter().map(|link| link.address.clone());
        Needs::default()
            .counter(counter.as_deref())
            .spare_store(&location, ErrorKind::InvalidInput)?;
        if let Some(store) = &existing {
            must_hold(store, &location, unlocked.store_bytes())?;
        }
        let (size_bytes, sealer) = (unlocked.size_bytes(), unlocked.pack_sealer());
        let refuse =
            |error: Error| Error::new(error.kind(), format!("nothing was restored: {error}"));
        let lost_bytes = match &backup.stored {
            Stored::Chunks(folder, manifest) => {
                unlocked
                    .check(folder.read_chunks(manifest, |done, total| progress(done, 2 * total)))
                    .map_err(refuse)?;
                let mut chunks =
                    folder.read_chunks(manifest, |done, total| progress(total + done, 2 * total));
                write(unlocked, (&location, existing), |restore| {
                    chunks.try_for_each(|chunk| restore.add(&chunk?))
                })
            }
            Stored::Packs(version) => {
                let mut objects = backup.repository.objects.clone();
                // The root holds even against someone who has the key.
                if backup.has_root {
                    let mut pinned = PinnedObjects::new(objects);
                    let mut pin = |name: &str, bytes: &[u8]| pinned.pin(name, bytes);
                    backup.verify_and(&mut pin, &mut progress).map_err(refuse)?;
                    objects = Arc::new(pinned);
                }
                let reader = VersionReader::new(objects, version.clone(), sealer);
                if self.force && existing.is_some() {
                    reader
                        .for_each_group(|offset, _, _| progress(offset, size_bytes))
                        .map_err(refuse)?;
                }
                write(unlocked, (&location, existing), |restore| {
                    reader.for_each_group(|offset, marks, data| {
                        progress(offset, size_bytes)
                            .and_then(|()| restore.add_marked(offset, marks, data))
                    })?;
                    restore.add_binding(version.binding());
                    Ok(())
                })
            }
        }?;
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

/// Gives the lost bytes. A file that this makes is removed again if it fails.
fn write(
    backup: UnlockedBackup,
    (location, existing): (&Location, Option<LockedStore>),
    fill: impl FnOnce(&mut Restore) -> Result<()>,
) -> Result<u64> {
    let new_path = location.as_path().filter(|_| existing.is_none());
    let store = existing.map_or_else(|| LockedStore::create_file(location), Ok)?;
    let written =
        begin(backup, &store, location).and_then(|mut it| fill(&mut it).and_then(|()| it.finish()));
    written.inspect_err(|_| drop(new_path.map(fs::remove_file)))
}

fn begin(backup: UnlockedBackup, store: &LockedStore, location: &Location) -> Result<Restore> {
    sync_name(location).map_err(|error| Error::io(format_args!("create {location}"), error))?;
    if let Some(file) = store.as_file() {
        // A size that the filesystem cannot hold must fail while the old content is still there.
        let needed_bytes = backup.store_bytes();
        let empty = || {
            let sizes = [store.device().size_bytes()?.max(needed_bytes), 0, needed_bytes];
            sizes.into_iter().try_for_each(|size_bytes| file.set_size(size_bytes))
        };
        empty().map_err(|error| Error::io(format_args!("resize {location}"), error))?;
        // Filling the page cache would take longer than the writes themselves.
        let _ = file.bypass_page_cache();
    }
    backup.restore(store.device(), &Access::default())
}
