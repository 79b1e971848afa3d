//! Snapshots. A flake is copied to the snapshot area before it first changes after the newest one.
//!
//! The `index` files each such version under its nugget and that snapshot. A snapshot has, of each
//! flake, the first version filed under itself or a later one, and else the volume's own. So a write
//! looks at one snapshot however many there are, and a read of the volume at none.
//!
//! All of it changes by ordinary transactions on the `area`, each of which leaves it valid. A version
//! is published before the write that replaces it, and a crash keeps a prefix of the transactions.
//! Whoever changes the area holds a range lock, so that holding all of those keeps it still.

mod area;
mod collect;
mod index;
mod inspect;
mod keep;
mod list;
mod read;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustc_hash::FxHashMap;

use self::area::Area;
pub(crate) use self::area::{Sealing, seal_and_apply};
use self::collect::Walk;
use self::index::Index;
use self::list::List;
use super::range_lock::RangeGuard;
use super::{Base, Reader, RootWriter, Transactions};
use crate::format::snapshots::{Listed, MAX_SNAPSHOTS, SnapshotId};
use crate::locks::{Mutex, MutexGuard, Rank};
use crate::units::Nugget;
use crate::{Error, ErrorKind, Result};

/// The owner of the snapshot area.
pub(crate) struct Snapshots {
    base: Arc<Base>,
    reader: Arc<Reader>,
    state: Mutex<State>,
    has_garbage: AtomicBool,
    has_temporary: AtomicBool,
    /// The nugget after the last that a revert has copied.
    reverted_to: AtomicU32,
}

struct State {
    area: Area,
    index: Index,
    /// Read when it is first needed, and again after that has failed.
    list: Option<List>,
    /// How far the collection of garbage has come.
    collection: Option<Walk>,
    /// How often each snapshot is open.
    readers: FxHashMap<SnapshotId, usize>,
}

/// While this lives, nobody else changes the area.
pub(crate) struct AreaGuard<'a>(#[expect(dead_code)] MutexGuard<'a, State>);

/// The state, with its list read.
struct Loaded<'a> {
    area: &'a mut Area,
    index: &'a mut Index,
    list: &'a mut List,
    collection: &'a mut Option<Walk>,
    readers: &'a mut FxHashMap<SnapshotId, usize>,
}

impl Snapshots {
    /// The smallest area: two nuggets for the copies of pages, and room for some data.
    pub const LEAST_NUGGETS: u32 = 4;

    pub fn new(
        base: Arc<Base>,
        reader: Arc<Reader>,
        transactions: Arc<Transactions>,
        roots: Arc<RootWriter>,
    ) -> Self {
        let area = Area::new(base.clone(), reader.clone(), transactions, roots);
        let (index, readers) = (Index::new(&base.geometry), FxHashMap::default());
        let state = State { area, index, list: None, collection: None, readers };
        let (state, (has_garbage, has_temporary)) =
            (base.locks.mutex(Rank::Snapshots, state), Default::default());
        Self { base, reader, state, has_garbage, has_temporary, reverted_to: 0.into() }
    }

    /// Where a revert last stopped. It only says where to begin, so any value is right.
    pub fn revert_cursor(&self) -> Nugget {
        Nugget(self.reverted_to.load(SeqCst))
    }

    pub fn set_revert_cursor(&self, nugget: Nugget) {
        self.reverted_to.store(nugget.0, SeqCst);
    }

    pub fn lock_area(&self) -> AreaGuard<'_> {
        AreaGuard(self.state.lock())
    }

    /// The snapshots that have names, oldest first.
    pub fn listed(&self) -> Result<Vec<Listed>> {
        self.with(|it| Ok(it.list.named()))
    }

    /// Whether [`collect_some`](Self::collect_some) has work.
    pub fn has_garbage(&self) -> bool {
        self.has_garbage.load(SeqCst)
    }

    pub fn has_temporary(&self) -> bool {
        self.has_temporary.load(SeqCst)
    }

    /// Whether there is no snapshot of any kind.
    pub fn is_empty(&self) -> Result<bool> {
        self.with(|it| Ok(it.list.ids().is_empty()))
    }

    /// Makes the area if there is none. The header has the feature flag.
    pub fn prepare(&self, _: &RangeGuard<'_>) -> Result<()> {
        self.state.lock().area.prepare()
    }

    /// Takes a snapshot, which is temporary and open unless it has a name and a time. The caller has
    /// prepared the area, and keeps all writers out.
    pub fn add(&self, _: &RangeGuard<'_>, named: Option<(&str, u64)>) -> Result<SnapshotId> {
        self.with(|Loaded { area, list, .. }| {
            if list.ids().len() >= MAX_SNAPSHOTS {
                let problem =
                    format!("a volume has at most {MAX_SNAPSHOTS} snapshots; delete some");
                return Err(Error::invalid(problem));
            }
            let id = list.add(area, named, self.base.current.size_bytes())?;
            self.base.kept.reset(true);
            self.has_temporary.store(list.has_temporary(), SeqCst);
            Ok(id)
        })
    }

    /// Deletes a snapshot that nobody has open.
    pub fn remove(&self, _: &RangeGuard<'_>, name: &str) -> Result<()> {
        self.with(|mut it| {
            let id = it.list.find(name)?.id;
            if it.readers.contains_key(&id) {
                let problem = format!("the snapshot {name:?} is in use; stop what is reading it");
                return Err(Error::new(ErrorKind::InUse, problem));
            }
            it.list.remove(it.area, id)?;
            self.note_removal(&mut it);
            Ok(())
        })
    }

    /// Ends one temporary snapshot, or all. That takes no I/O.
    pub fn end_temporary(&self, only: Option<SnapshotId>) {
        // If the list cannot be read, there is none.
        let _ = self.with(|mut it| {
            if it.list.remove_temporary(only) {
                self.note_removal(&mut it);
            }
            Ok(())
        });
    }

    /// Keeps a snapshot from being deleted, until it is closed.
    pub fn open(&self, name: &str) -> Result<Listed> {
        self.with(|it| {
            it.list.find(name).inspect(|found| *it.readers.entry(found.id).or_default() += 1)
        })
    }

    pub fn close(&self, id: SnapshotId) {
        let readers = &mut self.state.lock().readers;
        readers.entry(id).and_modify(|count| *count -= 1);
        readers.retain(|_, count| *count > 0);
    }

    /// Whether a snapshot still exists.
    pub fn has(&self, id: SnapshotId) -> bool {
        self.with(|it| Ok(it.list.ids().contains(&id))).unwrap_or(false)
    }

    /// Has every later write ask again whether it may go ahead.
    pub fn forget_kept(&self, _: &RangeGuard<'_>) {
        self.base.kept.reset(self.base.kept.is_needed());
    }

    /// Runs `cut`, which takes the area out of the root, and then forgets all that was in it. The
    /// caller keeps all writers out.
    pub fn release(&self, _: &RangeGuard<'_>, cut: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        cut()?;
        // Ids go on rising, since somebody may still hold one.
        let last_id = state.list.as_ref().map(List::last_id).unwrap_or_default();
        (state.list, state.collection) = (Some(List::after(last_id)), None);
        state.index = Index::new(&self.base.geometry);
        state.area.rewind();
        self.base.kept.reset(false);
        [&self.has_garbage, &self.has_temporary].iter().for_each(|it| it.store(false, SeqCst));
        Ok(())
    }

    fn note_removal(&self, it: &mut Loaded<'_>) {
        if it.list.ids().is_empty() {
            self.base.kept.reset(false);
        }
        *it.collection = Some(Walk::default());
        self.has_garbage.store(true, SeqCst);
        self.has_temporary.store(it.list.has_temporary(), SeqCst);
        self.base.host.work_ready();
    }

    fn with<T>(&self, act: impl FnOnce(Loaded<'_>) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let State { area, index, list, collection, readers } = &mut *state;
        let is_new = list.is_none();
        let list = match list {
            Some(list) => list,
            None if self.base.view().root.snapshots.is_none() => {
                list.insert(List::after(SnapshotId(0)))
            }
            None => list.insert(List::read(area)?),
        };
        let mut loaded = Loaded { area, index, list, collection, readers };
        let has_area = || self.base.view().root.snapshots.is_some();
        if is_new && has_area() && (loaded.list.has_garbage() || loaded.list.ids().is_empty()) {
            self.note_removal(&mut loaded);
        }
        act(loaded)
    }
}
