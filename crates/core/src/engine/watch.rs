//! One consistent moment of a volume in use: copy it, copy again what changed meanwhile, and hold
//! writes only for the last of that.

use std::ops::Range;
use std::sync::Arc;

use super::range_lock::RangeGuard;
use super::{Base, Engine};
use crate::Result;
use crate::journal::DirtyTracker;
use crate::locks::{Mutex, MutexGuard};
use crate::units::{Flake, byte_range, within};

/// Notes which parts of a volume change, in bounded memory, until it is dropped.
pub struct Watch<'a> {
    base: &'a Base,
    changed: Arc<Mutex<DirtyTracker>>,
}

/// While this lives, writes and changes of settings wait. Reads go on.
pub struct Hold<'a> {
    _writers: RangeGuard<'a>,
    _admin: MutexGuard<'a, ()>,
}

impl<'a> Hold<'a> {
    pub(crate) fn new(engine: &'a Engine) -> Result<Self> {
        let admin = engine.lock_admin();
        let hold = Self { _writers: engine.ranges.lock_all(), _admin: admin };
        if !engine.gate.is_shut() {
            engine.commit()?;
        }
        Ok(hold)
    }
}

impl<'a> Watch<'a> {
    pub(crate) fn new(base: &'a Base) -> Self {
        let changed = Arc::new(Mutex::new(DirtyTracker::new(&base.geometry)));
        base.current.lock().journal.add_tracker(Arc::clone(&changed));
        Self { base, changed }
    }

    /// The byte ranges, in whole nuggets up to the volume's end, that may have changed since the
    /// watch began or this was last called.
    pub fn take_changed(&self) -> Vec<Range<u64>> {
        let fresh = DirtyTracker::new(&self.base.geometry);
        let flakes = std::mem::replace(&mut *self.changed.lock(), fresh).into_flakes();
        let inside = within(&flakes, Flake(0)..Flake::end_of(self.base.current.size_bytes()));
        inside.map(byte_range).collect()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.base.current.lock().journal.remove_tracker(&self.changed);
    }
}
