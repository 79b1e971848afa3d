//! Which inodes the caller still knows of, and which are waiting to be deleted.

use std::collections::{BTreeMap, HashSet, VecDeque, btree_map};
use std::time::{Duration, Instant};

use crate::Ino;

/// The kernel forgets an inode a moment after the call that removed or closed it has returned.
pub const FORGETTING_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Holds {
    /// A B-tree, since it neither doubles at once nor stays large.
    counts: BTreeMap<Ino, u64>,
    /// Those of them that have no name.
    nameless: HashSet<Ino>,
    /// When one of those last lost its name or was closed.
    last_let_go: Option<Instant>,
    /// Inodes that nobody can reach, and that are too large to be deleted in one step.
    doomed: VecDeque<Ino>,
}

impl Holds {
    pub fn add(&mut self, ino: Ino) {
        *self.counts.entry(ino).or_default() += 1;
    }

    pub fn has(&self, ino: Ino) -> bool {
        self.counts.contains_key(&ino)
    }

    /// Drops `count` holds, and gives whether the inode is now to be deleted.
    pub fn forget(&mut self, ino: Ino, count: u64) -> bool {
        let btree_map::Entry::Occupied(mut held) = self.counts.entry(ino) else { return false };
        *held.get_mut() = held.get().saturating_sub(count);
        if *held.get() > 0 {
            return false;
        }
        held.remove();
        self.nameless.remove(&ino)
    }

    pub fn forget_all(&mut self) {
        *self = Self::default();
    }

    /// Notes that an inode has lost its last name, and gives whether it is now to be deleted.
    pub fn unname(&mut self, ino: Ino) -> bool {
        if self.has(ino) {
            self.nameless.insert(ino);
            self.note_closed(ino);
        }
        !self.has(ino)
    }

    pub fn name(&mut self, ino: Ino) {
        self.nameless.remove(&ino);
    }

    pub fn note_closed(&mut self, ino: Ino) {
        if self.nameless.contains(&ino) {
            self.last_let_go = Some(Instant::now());
        }
    }

    /// Whether waiting a moment may free space. It says so once.
    pub fn take_expects_forgetting(&mut self) -> bool {
        let is_recent = |since: Instant| since.elapsed() < 50 * FORGETTING_TIME;
        self.last_let_go.take().is_some_and(is_recent) && !self.nameless.is_empty()
    }

    pub fn doom(&mut self, ino: Ino) {
        self.doomed.push_back(ino);
    }

    pub fn doomed(&self) -> impl Iterator<Item = Ino> {
        self.doomed.iter().copied()
    }

    /// Takes an inode off the list, if it is the first.
    pub fn bury(&mut self, ino: Ino) {
        self.doomed.pop_front_if(|first| *first == ino);
    }
}
