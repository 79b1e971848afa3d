//! Which flakes may change without any more ado, as far as that is known without I/O.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashMap;

use crate::locks::Mutex;
use crate::units::{FlakeSet, Nugget};

/// Past this, all is forgotten, and looked up again.
const MAX_NUGGETS: usize = 100_000;

/// A cache of the snapshots' index, for the write path.
pub(crate) struct KeptFlakes {
    /// There are snapshots, or may be.
    is_needed: AtomicBool,
    /// The flakes of which every snapshot has its version.
    by_nugget: Mutex<FxHashMap<Nugget, FlakeSet>>,
}

impl KeptFlakes {
    pub fn new(is_needed: bool) -> Self {
        Self { is_needed: is_needed.into(), by_nugget: Mutex::default() }
    }

    pub fn is_needed(&self) -> bool {
        self.is_needed.load(SeqCst)
    }

    pub fn covers(&self, nugget: Nugget, flakes: FlakeSet) -> bool {
        !self.is_needed()
            || self.by_nugget.lock().get(&nugget).is_some_and(|&kept| (flakes - kept).is_empty())
    }

    pub(super) fn note(&self, nugget: Nugget, kept: FlakeSet) {
        let mut by_nugget = self.by_nugget.lock();
        if by_nugget.len() >= MAX_NUGGETS {
            by_nugget.clear();
        }
        by_nugget.insert(nugget, kept);
    }

    /// Forgets everything. If there is a new snapshot, all writers are kept out.
    pub(super) fn reset(&self, is_needed: bool) {
        *self.by_nugget.lock() = FxHashMap::default();
        self.is_needed.store(is_needed, SeqCst);
    }
}
