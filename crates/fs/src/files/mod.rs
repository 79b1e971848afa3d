//! The operations on files and folders, their locks, and which files are in use.
//!
//! A file's lock is taken before the namespace's, and data moves without the namespace's.

mod acls;
mod attributes;
mod background;
mod ciphers;
mod damage;
mod data;
mod extents;
mod holds;
mod locks;
mod names;
mod orphans;
mod resizing;
mod room;
mod trimming;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};

use flexcrypt::Volume;
use parking_lot::Mutex;
use rustix::io::Errno;

pub use self::attributes::{InodeChanges, XattrPresence};
use self::background::Alarm;
pub use self::ciphers::MAX_PINS;
pub use self::damage::{files_in, mend};
pub use self::data::zero_steps;
use self::holds::Holds;
use self::locks::{FileLocks, NamespaceLock};
pub use self::names::{NewFile, Renaming};
use self::room::Growth;
use crate::format::{RecordKey, Topic};
use crate::namespace::{Namespace, Unsaved};
use crate::pages::HeldBlocks;
use crate::{Ino, Inode, Result};

/// An open filesystem, which many threads may use at once.
pub struct Filesystem {
    volume: Arc<Volume>,
    store: NamespaceLock,
    file_locks: FileLocks,
    held_blocks: Arc<HeldBlocks>,
    /// Taken after the namespace's lock.
    holds: Mutex<Holds>,
    growth: Option<Growth>,
    alarm: Alarm,
    /// The last mount crashed, and free space may still hold what it was writing.
    is_littered: AtomicBool,
}

impl Filesystem {
    /// Opens the volume's filesystem, or makes one if nothing at all is written in the volume. Its
    /// top folder then belongs to this process's user and group.
    pub fn open(volume: Arc<Volume>) -> Result<Self> {
        Self::open_with(volume, false)
    }

    /// The same, but if `grows`, a filesystem that is made now will enlarge its volume as it fills.
    pub fn open_with(volume: Arc<Volume>, grows: bool) -> Result<Self> {
        let store = Namespace::open(volume.clone(), grows)?;
        let filesystem = Self {
            growth: store.has_mark(Topic::Growing)?.then(Growth::default),
            is_littered: (store.has_mark(Topic::InUse)? && !volume.is_read_only()).into(),
            held_blocks: store.held_blocks.clone(),
            store: NamespaceLock::new(store),
            volume,
            file_locks: FileLocks::default(),
            holds: Mutex::default(),
            alarm: Alarm::default(),
        };
        // On a full host, open anyway.
        if let Err(error) = filesystem.doom_orphans() {
            tracing::warn!("deleted files keep their space for now: {error}");
        }
        Ok(filesystem)
    }

    /// Makes every change so far durable.
    pub fn sync(&self) -> Result<()> {
        self.sync_if_beyond(Unsaved::Nothing)
    }

    /// The same, though files may keep older times.
    pub fn sync_data(&self) -> Result<()> {
        self.sync_if_beyond(Unsaved::Times)
    }

    fn sync_if_beyond(&self, spared: Unsaved) -> Result<()> {
        let mut store = self.store()?;
        if store.unsaved() > spared && !self.volume.is_read_only() {
            store.commit()?;
        }
        drop(store);
        self.held_blocks.write_all()?;
        // This fails on a volume that has stopped taking writes.
        Ok(self.volume.flush()?)
    }

    /// Hands changes to the volume, which flushes by its own timer, and shrinks the namespace.
    pub(crate) fn tick(&self) -> Result<()> {
        let mut store = self.store()?;
        if self.volume.is_read_only() || !store.is_touched() {
            return Ok(());
        }
        let is_idle = store.unsaved() == Unsaved::Nothing;
        store.commit()?;
        if store.compact_if_sparse()? || is_idle {
            store.shed_spares()?;
        }
        Ok(())
    }

    /// Saves everything. The volume stays open.
    pub fn close(&self) -> Result<()> {
        self.sync()?;
        self.holds.lock().forget_all();
        self.doom_orphans()?;
        self.reclaim()?;
        if !self.volume.is_read_only() && self.store()?.is_touched() {
            if !self.is_littered.load(Relaxed) {
                // If the mark stays, the next mount only searches free space in vain.
                let _ = self.change(|it| it.table.remove(RecordKey::of(Ino::NONE, Topic::InUse)));
            }
            self.tick()?;
            let mut store = self.store()?;
            store.commit()?;
            store.shed_spares()?;
            store.commit()?;
        }
        self.sync()
    }

    /// `stat`.
    pub fn inode(&self, ino: Ino) -> Result<Inode> {
        self.look(|store| store.inode(ino))
    }

    pub(crate) fn store(&self) -> Result<MutexGuard<'_, Namespace>> {
        self.store.lock()
    }

    /// Keeps everyone else from a file, all of whose data is then in the volume.
    fn lock_file(&self, ino: Ino) -> Result<impl Sized + use<>> {
        let alone = self.file_locks.of(ino).write_arc();
        self.held_blocks.settle(ino).map(|()| alone)
    }

    fn look<T>(&self, look: impl FnOnce(&Namespace) -> Result<T>) -> Result<T> {
        let mut store = self.store()?;
        store.table.reopen()?;
        look(&store)
    }

    /// Makes one change, all or nothing. It lacks space only if none can be had.
    pub(crate) fn change<T>(
        &self,
        mut change: impl FnMut(&mut Namespace) -> Result<T>,
    ) -> Result<T> {
        loop {
            let outcome = self.store()?.change(Unsaved::More, &mut change);
            match outcome {
                Err(error) if error.errno() == Errno::NOSPC && self.make_room(&error)? => {}
                outcome => return outcome,
            }
        }
    }

    /// Changes nothing but times.
    fn restamp(&self, ino: Ino, edit: impl Fn(&mut Inode)) -> Result<()> {
        self.store()?.change(Unsaved::Times, |store| store.edit(ino, &edit)).map(drop)
    }
}
