//! The open volume: the state that all its operations share.
//!
//! The content of a volume is its tree, under the frozen generation, under the active one. Writes
//! join the active generation. When that is full it is frozen, and a checkpoint folds it into the
//! tree while the next one takes writes.
//!
//! Locks are taken in this order: `admin`, `ranges`, `checkpoint`, `log`, `state`; `header` and
//! `chores` are held only briefly, around no other. Only `state` is on the
//! path of every request, and it is never held across I/O or a cipher.

mod amend;
mod arbitrate;
mod backup;
mod check;
mod checkpoint;
mod chores;
mod closed_note;
mod commit;
mod copies;
mod create;
mod damage;
mod erase;
mod failover;
mod fold;
mod freshness;
mod gaps;
mod key_slots;
mod lineage;
mod mirror;
mod open;
mod pairing;
mod read;
mod refresh;
mod repair;
mod replay;
mod resize;
mod restore;
mod room;
mod scan;
mod status;
mod sweep;
mod switching;
mod torn;
mod transaction;
mod watch;
mod write;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

pub use self::backup::{Backup, Chunk, ChunkList, Moment, Survey};
use self::checkpoint::Checkpoint;
use self::chores::Chores;
use self::commit::{Batch, Log};
pub use self::damage::DamageNote;
use self::damage::DamageRecord;
pub use self::open::{Locked, Unlocked};
use self::replay::Replayed;
pub use self::restore::{LockedBackup, Restore, UnlockedBackup};
use self::room::Room;
pub use self::scan::Content;
use self::watch::Changed;
pub use self::watch::{Hold, Watch};
use crate::format::header::KeyedHeader;
use crate::format::layout::Geometry;
use crate::format::settings::Sweep;
use crate::keys::Keycounts;
use crate::overlay::Generation;
use crate::range_lock::RangeLock;
use crate::store::Store;
use crate::units::{Nugget, RegionId, Slot, StoreId, bytes_of};
use crate::view::View;
use crate::{Access, Error, ErrorKind, Host, Recovery, Result};

/// An open volume. Any number of threads can use it at once.
///
/// Dropping it is like a crash: what was flushed is kept. Call [`close`](Self::close) first.
pub struct Volume {
    host: Arc<dyn Host>,
    geometry: Geometry,
    volume_id: [u8; 16],
    header: Mutex<KeyedHeader>,
    size_bytes: AtomicU64,
    recovery: Recovery,
    /// Reads ask for no background work on a volume that was opened read-only.
    may_convert: bool,
    /// Held through each change of settings, so that they happen one at a time.
    admin: Mutex<()>,
    ranges: RangeLock,
    /// While this is held no block that the volume refers to is overwritten.
    checkpoint: Mutex<Option<Checkpoint>>,
    log: Mutex<Log>,
    state: Mutex<State>,
    /// Signals that `State::in_flight` fell to zero, or that `State::freezing` ended.
    settled: Condvar,
    chores: Mutex<Chores>,
    damage: DamageRecord,
    /// Nuggets that a crash tore in one region of two, until an open for writing has healed them.
    torn: Mutex<Vec<(RegionId, Nugget)>>,
    /// How many repairs are running. Only then may a checkpoint give up on unreadable blocks.
    repairs: AtomicU32,
    /// How often a checkpoint has recorded flakes as lost.
    folded_losses: AtomicU64,
    traffic: Traffic,
}

struct State {
    view: Arc<View>,
    active: Generation,
    frozen: Option<Arc<Generation>>,
    /// How far the checkpoint of `frozen` has come, from 0 to 1.
    folded: f32,
    /// For each region, the spare slots that neither generation has taken.
    free_slots: [Vec<Slot>; 2],
    room: Room,
    keycounts: Keycounts,
    /// The root's sweep, with its cursor as of now.
    sweep: Option<Sweep>,
    /// The changes that the next commit will hold.
    open_batch: Batch,
    /// Cuts that wait to be written to the log, oldest first.
    closed_batches: VecDeque<Batch>,
    /// How many transactions have become visible.
    published: u64,
    /// Transactions that hold blocks of the active generation and are not yet visible.
    in_flight: u32,
    /// The most log blocks that those can still need.
    promised_log_blocks: u32,
    /// A thread waits for `in_flight` to reach zero, so as to freeze the active generation.
    freezing: bool,
    /// `published` as the last tick saw it, and for how many ticks it has stood still.
    idle: (u64, u32),
    stop: Option<Stop>,
    /// A region that is being dropped, and so can no longer stand in for the other.
    leaving: Option<RegionId>,
    watches: Vec<Arc<Mutex<Changed>>>,
}

/// Why a volume takes no writes.
enum Stop {
    OpenedReadOnly,
    Closed,
    /// What is durable is no longer known. Reads still work, since nothing gets overwritten.
    Failed(ErrorKind, String),
}

impl Stop {
    fn reason(&self) -> String {
        match self {
            Self::OpenedReadOnly => "it was opened read-only".to_owned(),
            Self::Closed => "it is closed".to_owned(),
            Self::Failed(_, cause) => {
                format!("{cause}; put that right, then open the volume again")
            }
        }
    }
}

impl State {
    fn check_writable(&self) -> Result<()> {
        let Some(stop) = &self.stop else { return Ok(()) };
        let kind = match stop {
            Stop::Failed(ErrorKind::RolledBack, _) => ErrorKind::RolledBack,
            Stop::Failed(..) => ErrorKind::Io,
            Stop::OpenedReadOnly | Stop::Closed => ErrorKind::ReadOnly,
        };
        Err(Error::new(kind, format!("the volume takes no writes: {}", stop.reason())))
    }

    /// The overlay, newest first.
    fn generations(&self) -> impl DoubleEndedIterator<Item = &Generation> {
        [&self.active].into_iter().chain(self.frozen.as_deref())
    }

    fn recount_free_slots(&mut self) {
        self.free_slots = RegionId::ALL.map(|id| {
            let is_free = |slot: &&Slot| {
                self.generations().all(|generation| !generation.region(id).taken.contains(slot))
            };
            let spare = self.view.root.region(id).map_or(&[][..], |region| &region.spare);
            let mut free: Vec<Slot> = spare.iter().filter(is_free).copied().collect();
            // Taken from the end, lowest first, so that a stream stays sequential in the store.
            free.sort_unstable_by(|left, right| right.cmp(left));
            free
        });
    }
}

#[derive(Default)]
struct Traffic {
    reads: AtomicU64,
    read_bytes: AtomicU64,
    writes: AtomicU64,
    written_bytes: AtomicU64,
    flushes: AtomicU64,
    checkpoints: AtomicU64,
}

impl Volume {
    fn assemble(
        host: Arc<dyn Host>,
        header: KeyedHeader,
        mut view: View,
        replayed: Replayed,
        recovery: Recovery,
        access: &Access,
    ) -> Result<Self> {
        let (geometry, size_bytes) = (view.geometry, view.root.size_bytes);
        view.root.history.add_opening(view.root.head, replayed.log.head);
        let damage = DamageRecord::load(&view, &header.header.volume_id);
        let mut state = State {
            sweep: view.root.sweep.clone(),
            view: Arc::new(view),
            active: replayed.active,
            frozen: replayed.frozen.map(Arc::new),
            folded: 0.0,
            free_slots: Default::default(),
            room: Room::default(),
            keycounts: Keycounts::random(&*host)?,
            open_batch: Batch::default(),
            closed_batches: VecDeque::new(),
            published: 0,
            in_flight: 0,
            promised_log_blocks: 0,
            freezing: false,
            idle: (0, 0),
            leaving: None,
            watches: Vec::new(),
            stop: access.read_only.then_some(Stop::OpenedReadOnly),
        };
        state.recount_free_slots();
        Ok(Self {
            host,
            geometry,
            volume_id: header.header.volume_id,
            header: Mutex::new(header),
            may_convert: !access.read_only,
            admin: Mutex::new(()),
            size_bytes: AtomicU64::new(size_bytes),
            recovery,
            ranges: RangeLock::default(),
            checkpoint: Mutex::new(None),
            log: Mutex::new(replayed.log),
            state: Mutex::new(state),
            settled: Condvar::new(),
            chores: Mutex::default(),
            damage,
            torn: Mutex::new(replayed.torn),
            repairs: AtomicU32::new(0),
            folded_losses: AtomicU64::new(0),
            traffic: Traffic::default(),
        })
    }

    /// The size that clients see.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes.load(Relaxed)
    }

    /// Whether the volume refuses writes.
    pub fn is_read_only(&self) -> bool {
        self.state.lock().stop.is_some()
    }

    /// What opening the volume found.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// Makes every write durable and empties the journal. Later writes are refused.
    ///
    /// # Errors
    /// If the store fails. Whatever was flushed is still there at the next open.
    pub fn close(&self) -> Result<()> {
        let _admin = self.admin.lock();
        let _writers = self.ranges.lock_all();
        if matches!(self.state.lock().stop, Some(Stop::OpenedReadOnly | Stop::Closed)) {
            return Ok(());
        }
        let outcome = self
            .commit()
            .and_then(|()| self.advance_counter())
            .and_then(|()| self.checkpoint().or_else(|error| self.close_with_journal(error)));
        // A step on another thread must not write after this returns.
        let _checkpoint = self.checkpoint.lock();
        let log = self.log.lock();
        let outcome = outcome.and_then(|()| {
            let view = self.view();
            self.on_each_store(&view, |_, store| closed_note::write(store, Some(log.head)))?;
            self.sync(&view)
        });
        self.state.lock().stop = Some(Stop::Closed);
        outcome
    }

    /// Ends a close whose checkpoint failed. The writes are safe in the journal, and the root says
    /// where that ends, so that damage to the last commit is not taken for a crash.
    fn close_with_journal(&self, error: Error) -> Result<()> {
        let version = self.log.lock().head.version;
        let marked = self.replace_root(|view| {
            view.root.closed_at_version = version;
            Ok(())
        });
        match error.kind() {
            ErrorKind::NoSpace => {
                tracing::warn!("the volume is closed with writes in its journal: {error}");
                marked
            }
            ErrorKind::InvalidInput if self.counter_is_set_aside() => marked,
            _ => Err(error),
        }
    }

    fn view(&self) -> Arc<View> {
        Arc::clone(&self.state.lock().view)
    }

    /// The flakes that a byte range touches.
    fn flakes_of(&self, offset_bytes: u64, length_bytes: u64) -> Result<Range<u64>> {
        let size_bytes = self.size_bytes();
        match offset_bytes.checked_add(length_bytes) {
            Some(end_bytes) if end_bytes <= size_bytes => {
                Ok(offset_bytes / bytes_of(1)..end_bytes.div_ceil(bytes_of(1)))
            }
            _ => Err(Error::new(
                ErrorKind::OutOfRange,
                format!(
                    "{length_bytes} bytes at {offset_bytes} reach past the end of the volume, \
                     which has {size_bytes}"
                ),
            )),
        }
    }

    /// Runs a lookup that may race with a checkpoint. What that overwrites looks damaged, so only
    /// damage that is seen again with checkpoints held off is real.
    fn steadily<T>(&self, mut look: impl FnMut() -> Result<T>) -> Result<T> {
        match look() {
            Err(error) if error.is_local() => {
                let _steady = self.checkpoint.lock();
                look()
            }
            outcome => outcome,
        }
    }

    /// Passes an outcome on, and stops all writing if it is a failure.
    fn or_stop<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            let mut state = self.state.lock();
            if state.stop.is_none() {
                tracing::error!("the volume is now read-only: {error}");
                state.stop = Some(Stop::Failed(error.kind(), error.to_string()));
            }
        }
        outcome
    }

    /// Does something to every store in use. One that fails is left behind if the other can carry on.
    fn on_each_store(
        &self,
        view: &View,
        mut act: impl FnMut(StoreId, &Store) -> Result<()>,
    ) -> Result<()> {
        view.stores().try_for_each(|(id, store)| self.or_leave(id, store, act(id, store)))
    }

    /// [`excuse`](Self::excuse), for a store that may be too new for the volume's view to have it.
    fn or_leave(&self, id: StoreId, store: &Store, outcome: Result<()>) -> Result<()> {
        outcome.or_else(|error| self.excuse(id, error).map(|()| store.mark_down()))
    }

    /// After a failed sync nobody knows what is durable, and a retry that succeeds proves nothing.
    fn sync(&self, view: &View) -> Result<()> {
        self.or_stop(self.on_each_store(view, |_, store| store.sync()))
    }
}
