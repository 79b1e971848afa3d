//! A POSIX filesystem in a volume. It knows nothing of FUSE, and leaves permissions to the kernel.
//!
//! The namespace is one B-tree, which `store` keeps twice. File data lies in extents of whole
//! flakes, and is overwritten in place. After a power cut the namespace is as of some commit, and
//! no file shows bytes that were never written to it.
//!
//! A file's lock is taken before the store's, and data moves without the store's.

mod attributes;
mod ciphers;
mod damage;
mod data;
mod extents;
mod fault;
mod inode;
mod leftovers;
mod names;
mod orphans;
mod record;
mod resizing;
mod store;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, MutexGuard};

use flexcrypt::{Error, ErrorKind, Volume};
use parking_lot::{Mutex, RwLock};
use rustix::fs::FileType;

pub use self::attributes::{Changes, Presence};
pub use self::ciphers::MAX_PINS;
pub use self::data::zero_steps;
pub use self::fault::{Fault, Result};
pub use self::inode::{Inode, Time};
pub use self::names::{Entry, MAX_NAME_BYTES, NewFile, Renaming};
pub use self::record::{BLOCK_BYTES, Ino};
use self::store::Store;
pub use self::store::{check_size, is_formatted};

/// Files share this many locks.
const FILE_LOCKS: usize = 64;

pub struct Filesystem {
    volume: Arc<Volume>,
    /// A panic poisons this lock, so that half a change is never committed.
    store: std::sync::Mutex<Store>,
    /// Held for writing while a file's size or extents change.
    file_locks: [RwLock<()>; FILE_LOCKS],
    /// How often each regular file is open. Taken after the store's lock.
    opened: Mutex<HashMap<Ino, u64>>,
    /// Other inodes that have lost their last name, until the kernel forgets them.
    lingering: Mutex<HashSet<Ino>>,
    stops_converting: AtomicBool,
}

/// What `statfs` shows, in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub blocks: u64,
    pub free_blocks: u64,
    /// Those that files can have. The rest is kept so that deleting always works.
    pub available_blocks: u64,
    pub inodes: u64,
}

impl Filesystem {
    /// Opens the volume's filesystem, or makes one if nothing at all is written in the volume. Its
    /// top folder then belongs to `owner`, a user and a group.
    pub fn open(volume: Arc<Volume>, owner: (u32, u32)) -> Result<Self> {
        let mut store = Store::open(volume.clone())?;
        if store.totals.last_ino == 0 {
            store.save(&Inode::new(
                Ino::ROOT,
                FileType::Directory.as_raw_mode() | 0o755,
                owner,
                Ino::ROOT,
            ));
            (store.totals.last_ino, store.totals.inodes) = (Ino::ROOT.0, 1);
            store.commit()?;
            volume.flush()?;
        }
        let filesystem = Self {
            volume,
            store: store.into(),
            file_locks: std::array::from_fn(|_| RwLock::new(())),
            opened: Mutex::default(),
            lingering: Mutex::default(),
            stops_converting: AtomicBool::new(false),
        };
        // On a full host, open anyway.
        if let Err(fault) = filesystem.delete_orphans() {
            tracing::warn!("deleted files keep their space for now: {}", Error::from(fault));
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

    /// Call this every few seconds. It hands changes to the volume, which flushes by its own timer,
    /// and gives back freed space.
    pub fn tick(&self) -> Result<()> {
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

    pub fn usage(&self) -> Result<Usage> {
        self.look(|store| {
            let totals = store.totals;
            let blocks = totals.blocks.max(self.volume.size_bytes() / BLOCK_BYTES);
            let free_blocks = totals.free_blocks
                + totals.dying_blocks
                + store.spares.blocks()
                + (blocks - totals.blocks);
            let available_blocks = free_blocks.saturating_sub(store.reserve_blocks());
            Ok(Usage { blocks, free_blocks, available_blocks, inodes: totals.inodes })
        })
    }

    pub fn inode(&self, ino: Ino) -> Result<Inode> {
        self.look(|store| store.inode(ino))
    }

    fn store(&self) -> Result<MutexGuard<'_, Store>> {
        let message = "a bug has stopped the filesystem, as a power cut would; unmount it, mount \
                       it again, and report this";
        self.store.lock().map_err(|_| Error::new(ErrorKind::Io, message).into())
    }

    fn look<T>(&self, look: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let mut store = self.store()?;
        store.table.revive()?;
        look(&store)
    }

    fn change<T>(&self, change: impl FnMut(&mut Store) -> Result<T>) -> Result<T> {
        self.store()?.change(change)
    }

    fn file_lock(&self, ino: Ino) -> &RwLock<()> {
        &self.file_locks[(ino.0 % FILE_LOCKS as u64) as usize]
    }
}

/// Long work calls this between its steps, since the store's lock is not fair.
fn give_way() {
    std::thread::sleep(std::time::Duration::from_micros(100));
}
