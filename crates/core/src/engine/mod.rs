//! An open volume, as parts that each own their state.
//!
//! A part holds the parts that it may call, and those come before it in [`Engine::new`], so calls
//! run one way. This file wires them together, and has the few steps that span several.

mod attached_counter;
mod base;
pub(crate) mod block_map;
mod checkpointer;
mod commit_log;
mod current;
pub(crate) mod damage_notes;
mod damage_record;
mod early_discard;
mod failover;
mod fold;
mod gaps;
mod gate;
mod kept_flakes;
mod planned_read;
mod planned_write;
mod range_lock;
pub(crate) mod reader;
mod request_counts;
mod rollback;
mod root_writer;
pub(crate) mod snapshots;
mod transactions;
mod tree_lock;
pub(crate) mod watch;
mod work_queue;
mod writer;

use std::ops::Deref;
use std::sync::Arc;

pub(crate) use self::attached_counter::AttachedCounter;
pub(crate) use self::base::{Base, flakes_within};
use self::checkpointer::Checkpointer;
use self::commit_log::{CommitLog, LogEnd};
use self::current::Current;
use self::damage_notes::DamageNotes;
use self::damage_record::DamageRecord;
use self::failover::Failover;
pub(crate) use self::gaps::Gaps;
use self::gate::WriteGate;
use self::kept_flakes::KeptFlakes;
pub use self::planned_read::PlannedRead;
pub use self::planned_write::{Deferral, PlannedWrite};
pub(crate) use self::range_lock::RangeGuard;
use self::range_lock::RangeLock;
use self::reader::Reader;
use self::request_counts::RequestCounts;
use self::rollback::RollbackGuard;
use self::root_writer::RootWriter;
use self::snapshots::Snapshots;
use self::transactions::Transactions;
use self::tree_lock::TreeLock;
pub(crate) use self::work_queue::Work;
use self::work_queue::WorkQueue;
use self::writer::Writer;
use crate::crypto::Keycounts;
use crate::format::{KeyedHeader, Root};
use crate::journal::{Generation, Journal, LOG_RESERVE_BLOCKS};
use crate::locks::{LockGroup, Mutex, MutexGuard, Rank};
use crate::store::View;
use crate::units::{Nugget, RegionId};
use crate::{ErrorKind, Host, Result};

/// What an engine starts from, besides a header and a view: all that the log adds to the root.
pub(crate) struct Start {
    pub frozen: Option<Generation>,
    pub active: Generation,
    pub log: LogEnd,
    pub counter: Option<AttachedCounter>,
    /// Nuggets whose flakes of the last commit are bad in one region of two.
    pub torn: Vec<(RegionId, Nugget)>,
}

impl Start {
    /// With an empty log, and no counter.
    pub fn at(root: &Root) -> Self {
        let (active, log) =
            (Generation::new(root.generation), LogEnd::new(root.head, root.generation));
        Self { frozen: None, active, log, counter: None, torn: Vec::new() }
    }
}

pub(crate) struct Engine {
    base: Arc<Base>,
    pub failover: Arc<Failover>,
    pub notes: Arc<DamageNotes>,
    pub log: Arc<CommitLog>,
    pub rollback: Arc<RollbackGuard>,
    pub roots: Arc<RootWriter>,
    pub checkpointer: Arc<Checkpointer>,
    pub reader: Arc<Reader>,
    pub transactions: Arc<Transactions>,
    pub snapshots: Arc<Snapshots>,
    pub writer: Writer,
    admin: Mutex<()>,
}

impl Deref for Engine {
    type Target = Base;

    fn deref(&self) -> &Base {
        &self.base
    }
}

impl Engine {
    pub fn new(
        host: Arc<dyn Host>,
        header: KeyedHeader,
        mut view: View,
        Start { frozen, active, log, counter, torn }: Start,
        read_only: bool,
    ) -> Result<Self> {
        let (geometry, volume_id, locks) =
            (view.geometry, header.header.volume_id, LockGroup::new());
        view.root.history.add_opening(view.root.head, log.head());
        let damage = DamageRecord::new(damage_notes::read_levels(&view, &volume_id), torn);
        let journal =
            Journal::new((&view.root, geometry), (frozen, active), Keycounts::random(&*host)?);
        let base = Arc::new(Base {
            host: host.clone(),
            geometry,
            volume_id,
            locks,
            gate: WriteGate::new(read_only, host),
            kept: KeptFlakes::new(view.root.snapshots.is_some()),
            current: Current::new(locks, view, journal),
            tree: TreeLock::new(locks),
            ranges: RangeLock::new(locks),
            damage,
            work: WorkQueue::default(),
            requests: RequestCounts::default(),
        });
        let failover = Arc::new(Failover::new(base.clone()));
        let notes = Arc::new(DamageNotes::new(base.clone(), failover.clone()));
        let log = Arc::new(CommitLog::new(base.clone(), failover.clone(), log));
        let rollback = Arc::new(RollbackGuard::new(base.clone(), counter));
        let roots =
            RootWriter::new(base.clone(), failover.clone(), log.clone(), rollback.clone(), header);
        let roots = Arc::new(roots);
        let checkpointer = Arc::new(Checkpointer::new(
            base.clone(),
            failover.clone(),
            notes.clone(),
            log.clone(),
            rollback.clone(),
            roots.clone(),
        ));
        let reader = Arc::new(Reader::new(base.clone(), failover.clone(), notes.clone()));
        let transactions =
            Arc::new(Transactions::new(base.clone(), failover.clone(), checkpointer.clone()));
        let snapshots = Arc::new(Snapshots::new(
            base.clone(),
            reader.clone(),
            transactions.clone(),
            roots.clone(),
        ));
        let writer =
            Writer::new(base.clone(), reader.clone(), transactions.clone(), snapshots.clone());
        let admin = locks.mutex(Rank::Admin, ());
        Ok(Self {
            base,
            failover,
            notes,
            log,
            rollback,
            roots,
            checkpointer,
            reader,
            transactions,
            snapshots,
            writer,
            admin,
        })
    }

    /// Held through each change of settings, so that they happen one at a time.
    pub fn lock_admin(&self) -> MutexGuard<'_, ()> {
        self.admin.lock()
    }

    /// Makes durable every write that returned before this call, then moves the counter if it is due.
    pub fn commit(&self) -> Result<()> {
        let wanted = self.current.published();
        let mut log = self.log.lock();
        if self.gate.is_closed() && log.holds(wanted) {
            return Ok(());
        }
        self.gate.check()?;
        // Flushes that waited together share the first one's commit.
        if !log.holds(wanted) {
            log.commit(|_| ())?;
        }
        self.rollback.advance_if_due(&log)?;
        self.notes.save();
        drop(log);
        self.roots.record_staleness()
    }

    /// Makes a new commit even if nothing was written. The counter is not moved.
    pub fn commit_anyway(&self) -> Result<()> {
        // If that makes no room, this is what the log's reserve is for.
        self.make_log_room()?;
        self.log.lock().commit_anyway()
    }

    /// Makes a new commit, unless the journal cannot be emptied. The last of the log is then kept
    /// for the trims that can free it, however often the volume is opened.
    pub fn commit_if_room(&self) -> Result<()> {
        if self.make_log_room()? { self.commit_anyway() } else { Ok(()) }
    }

    /// Checkpoints if the log is short, and says whether it has room now.
    fn make_log_room(&self) -> Result<bool> {
        let is_short = self.current.lock().journal.log_lacks(LOG_RESERVE_BLOCKS);
        if is_short && let Err(error) = self.checkpointer.run() {
            self.gate.check()?;
            let is_stuck = error.kind() == ErrorKind::NoSpace || error.is_local();
            return if is_stuck { Ok(false) } else { Err(error) };
        }
        Ok(true)
    }

    /// Moves the counter, if there is one, to the newest durable commit.
    pub fn advance_counter(&self) -> Result<()> {
        let log = self.log.lock();
        self.gate.check()?;
        self.rollback.advance(&log)
    }

    /// Changes the settings: a new root, then a commit that names it, which puts the change under
    /// the counter. If this fails the change may or may not have been made.
    pub fn update_root(&self, change: impl FnOnce(&mut View) -> Result<()>) -> Result<()> {
        self.roots.replace(change)?;
        self.commit_anyway()?;
        self.advance_counter()
    }
}
