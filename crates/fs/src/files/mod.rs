//! The operations on files and folders, their locks, and which files are open.
//!
//! A file's lock is taken before the namespace's, and data moves without the namespace's.

mod attributes;
mod background;
mod ciphers;
mod crash_cleanup;
mod damage;
mod data;
mod extents;
mod names;
mod orphans;
mod resizing;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, MutexGuard};

use flexcrypt::{Error, ErrorKind, Volume};
use parking_lot::{Mutex, RwLock};

pub use self::attributes::{InodeChanges, XattrPresence};
pub use self::ciphers::MAX_PINS;
pub use self::damage::{files_in, mend};
pub use self::data::zero_steps;
pub use self::names::{NewFile, Renaming};
use crate::namespace::{Namespace, SpaceUsage};
use crate::{Ino, Inode, Result};

/// Files share this many locks.
const FILE_LOCKS: usize = 64;

/// An open filesystem, which many threads may use at once.
pub struct Filesystem {
    volume: Arc<Volume>,
    /// A panic poisons this lock, so that half a change is never committed.
    store: std::sync::Mutex<Namespace>,
    /// Held for writing while a file's size or extents change.
    file_locks: [RwLock<()>; FILE_LOCKS],
    /// How often each regular file is open. Taken after the namespace's lock.
    opened: Mutex<HashMap<Ino, u64>>,
    /// Other inodes that have lost their last name, until the kernel forgets them.
    lingering: Mutex<HashSet<Ino>>,
    stops_converting: AtomicBool,
}

impl Filesystem {
    /// Opens the volume's filesystem, or makes one if nothing at all is written in the volume. Its
    /// top folder then belongs to this process's user and group.
    pub fn open(volume: Arc<Volume>) -> Result<Self> {
        let filesystem = Self {
            store: Namespace::open(volume.clone())?.into(),
            volume,
            file_locks: std::array::from_fn(|_| RwLock::new(())),
            opened: Mutex::default(),
            lingering: Mutex::default(),
            stops_converting: AtomicBool::new(false),
        };
        // On a full host, open anyway.
        if let Err(error) = filesystem.delete_orphans() {
            tracing::warn!("deleted files keep their space for now: {error}");
        }
        Ok(filesystem)
    }

    /// Makes every change so far durable.
    pub fn sync(&self) -> Result<()> {
        if !self.volume.is_read_only() {
            self.store()?.commit()?;
        }
        // This fails on a volume that has stopped taking writes.
        Ok(self.volume.flush()?)
    }

    /// Hands changes to the volume, which flushes by its own timer, and gives back freed space.
    pub(crate) fn tick(&self) -> Result<()> {
        if self.volume.is_read_only() {
            return Ok(());
        }
        let mut store = self.store()?;
        let is_idle = store.table.backlog().0 == 0;
        store.commit()?;
        if is_idle {
            store.shed_spares()?;
        }
        store.compact_if_sparse()
    }

    /// Saves everything. The volume stays open.
    pub fn close(&self) -> Result<()> {
        self.sync()?;
        self.opened.lock().clear();
        self.delete_orphans()?;
        self.tick()?;
        if !self.volume.is_read_only() {
            let mut store = self.store()?;
            store.commit()?;
            store.shed_spares()?;
        }
        self.sync()
    }

    /// How much space there is.
    pub fn usage(&self) -> Result<SpaceUsage> {
        self.look(|store| Ok(store.usage()))
    }

    /// `stat`.
    pub fn inode(&self, ino: Ino) -> Result<Inode> {
        self.look(|store| store.inode(ino))
    }

    pub(crate) fn store(&self) -> Result<MutexGuard<'_, Namespace>> {
        let message = "a bug has stopped the filesystem, as a power cut would; unmount it, mount \
                       it again, and report this";
        self.store.lock().map_err(|_| Error::new(ErrorKind::Io, message).into())
    }

    fn look<T>(&self, look: impl FnOnce(&Namespace) -> Result<T>) -> Result<T> {
        let mut store = self.store()?;
        store.table.reopen()?;
        look(&store)
    }

    pub(crate) fn change<T>(&self, change: impl FnMut(&mut Namespace) -> Result<T>) -> Result<T> {
        self.store()?.change(change)
    }

    fn file_lock(&self, ino: Ino) -> &RwLock<()> {
        &self.file_locks[(ino.0 % FILE_LOCKS as u64) as usize]
    }
}

/// Long work calls this between its steps, since the namespace's lock is not fair.
fn give_way() {
    std::thread::sleep(std::time::Duration::from_micros(100));
}
