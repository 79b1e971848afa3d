//! Nuggets that reads want converted or healed, off the reads' own path.
//!
//! All of it is bounded and lives in memory. What is dropped here is asked for again by the next
//! read.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::Sweep;
use crate::journal::Placed;
use crate::locks::Mutex;
use crate::store::Region;
use crate::units::{FlakeSet, Nugget};
use crate::{Host, OnRead};

const MAX_QUEUED: usize = 4096;

/// How many nuggets are remembered as read once.
const MAX_SEEN: usize = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Work {
    /// Bring the nugget to the crypts that the settings name.
    Convert(Nugget),
    /// Mend its bad flakes from the other region.
    Heal(Nugget),
}

#[derive(Default)]
struct WantedWork {
    queue: VecDeque<Work>,
    queued: FxHashSet<Work>,
    seen: FxHashMap<Nugget, FlakeSet>,
    /// A sweep whose cursor has met an unreadable nugget, and how far it has worked beyond that.
    ahead: Option<(u64, Nugget)>,
}

impl WantedWork {
    /// Says whether the queue was empty until now.
    fn push(&mut self, work: Work) -> bool {
        if self.queue.len() >= MAX_QUEUED || !self.queued.insert(work) {
            return false;
        }
        match work {
            Work::Heal(_) => self.queue.push_front(work),
            Work::Convert(_) => self.queue.push_back(work),
        }
        self.queue.len() == 1
    }

    /// Only reading a flake again counts as a second read. Reading on through a nugget does not.
    fn is_second_read(&mut self, nugget: Nugget, flakes: FlakeSet) -> bool {
        if self.seen.len() >= MAX_SEEN {
            self.seen.clear();
        }
        let seen = self.seen.entry(nugget).or_default();
        let again = !(*seen & flakes).is_empty();
        *seen |= flakes;
        again && self.seen.remove(&nugget).is_some()
    }
}

#[derive(Default)]
pub(crate) struct WorkQueue(Mutex<WantedWork>);

impl WorkQueue {
    pub fn len(&self) -> usize {
        self.0.lock().queue.len()
    }

    pub fn pop(&self) -> Option<Work> {
        let mut pending = self.0.lock();
        let work = pending.queue.pop_front()?;
        pending.queued.remove(&work);
        Some(work)
    }

    pub fn ahead_of(&self, sweep: &Sweep) -> Option<Nugget> {
        self.0.lock().ahead.filter(|&(id, _)| id == sweep.id).map(|(_, nugget)| nugget)
    }

    pub fn go_ahead(&self, sweep: &Sweep, nugget: Nugget) {
        self.0.lock().ahead = Some((sweep.id, nugget));
    }

    /// Applies the rule for reads to flakes that a client has just read.
    pub fn note_read(
        &self,
        host: &dyn Host,
        region: Region<'_>,
        nugget: Nugget,
        run: Range<usize>,
        placed: &[Placed],
    ) {
        let root = &region.view.root;
        let is_misplaced = |(index, placed): (usize, &Placed)| {
            let flake = region.geometry().flake_at(nugget, index);
            placed.record.seal().is_some_and(|seal| {
                seal.crypt != region.sealer().crypt_for(flake, seal.chosen.then_some(seal.crypt))
            })
        };
        if root.read_rule.on_read == OnRead::Never || !run.clone().zip(placed).any(is_misplaced) {
            return;
        }
        if root.read_rule.on_read == OnRead::Second
            && !self.0.lock().is_second_read(nugget, FlakeSet::of(run))
        {
            return;
        }
        let end = (nugget + 1 + root.read_rule.ahead).min(region.view.nuggets().end);
        self.ask_for(host, Nugget::each(nugget..end).map(Work::Convert));
    }

    pub fn ask_for(&self, host: &dyn Host, wanted: impl IntoIterator<Item = Work>) {
        let mut pending = self.0.lock();
        let first = wanted.into_iter().fold(false, |first, work| pending.push(work) | first);
        drop(pending);
        if first {
            host.work_ready();
        }
    }
}
