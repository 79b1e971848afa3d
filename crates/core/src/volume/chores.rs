//! Nuggets that reads want converted or healed, off the reads' own path.
//!
//! All of it is bounded and lives in memory. What is dropped here is asked for again by the next
//! read.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Volume;
use crate::OnRead;
use crate::format::settings::Sweep;
use crate::overlay::Placed;
use crate::region::Region;
use crate::units::{FlakeSet, Nugget};

const MAX_QUEUED: usize = 4096;
/// How many nuggets are remembered as read once.
const MAX_SEEN: usize = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Chore {
    /// Bring the nugget to the crypts that the settings name.
    Convert(u32),
    /// Mend its bad flakes from the other region.
    Heal(u32),
}

#[derive(Default)]
pub(super) struct Chores {
    queue: VecDeque<Chore>,
    queued: FxHashSet<Chore>,
    seen: FxHashMap<u32, FlakeSet>,
    /// A sweep whose cursor has met an unreadable nugget, and how far it has worked beyond that.
    ahead: Option<(u64, u32)>,
}

impl Chores {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Says whether the queue was empty until now.
    pub fn push(&mut self, chore: Chore) -> bool {
        if self.queue.len() >= MAX_QUEUED || !self.queued.insert(chore) {
            return false;
        }
        match chore {
            Chore::Heal(_) => self.queue.push_front(chore),
            Chore::Convert(_) => self.queue.push_back(chore),
        }
        self.queue.len() == 1
    }

    pub fn pop(&mut self) -> Option<Chore> {
        let chore = self.queue.pop_front()?;
        self.queued.remove(&chore);
        Some(chore)
    }

    pub fn ahead_of(&self, sweep: &Sweep) -> Option<u32> {
        self.ahead.filter(|&(id, _)| id == sweep.id).map(|(_, nugget)| nugget)
    }

    pub fn go_ahead(&mut self, sweep: &Sweep, nugget: u32) {
        self.ahead = Some((sweep.id, nugget));
    }

    /// Only reading a flake again counts as a second read. Reading on through a nugget does not.
    fn is_second_read(&mut self, nugget: Nugget, flakes: FlakeSet) -> bool {
        if self.seen.len() >= MAX_SEEN {
            self.seen.clear();
        }
        let seen = self.seen.entry(nugget.0).or_default();
        let again = !(*seen & flakes).is_empty();
        *seen |= flakes;
        again && self.seen.remove(&nugget.0).is_some()
    }
}

impl Volume {
    /// Applies the rule for reads to flakes that a client has just read.
    pub(super) fn note_read(
        &self,
        region: Region<'_>,
        nugget: Nugget,
        run: Range<usize>,
        placed: &[Placed],
    ) {
        let root = &region.view.root;
        let first = self.geometry.flakes_of(nugget).start + run.start as u64;
        let is_misplaced = |(flake, placed): (u64, &Placed)| {
            placed.record.seal().is_some_and(|seal| {
                seal.crypt != region.crypt_for(flake, seal.chosen.then_some(seal.crypt))
            })
        };
        if root.read_rule.on_read == OnRead::Never || !(first..).zip(placed).any(is_misplaced) {
            return;
        }
        if root.read_rule.on_read == OnRead::Second
            && !self.chores.lock().is_second_read(nugget, FlakeSet::of(run))
        {
            return;
        }
        let end =
            (nugget.0 + 1 + root.read_rule.ahead).min(self.geometry.nugget_count(root.size_bytes));
        self.ask_for((nugget.0..end).map(Chore::Convert));
    }

    pub(super) fn ask_for(&self, wanted: impl IntoIterator<Item = Chore>) {
        let mut chores = self.chores.lock();
        let first = wanted.into_iter().fold(false, |first, chore| chores.push(chore) | first);
        drop(chores);
        if first {
            self.host.work_ready();
        }
    }
}
