//! One consistent moment of a volume in use: copy it, copy again what changed meanwhile, and hold
//! writes only for the last of that.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Volume;
use crate::Result;
use crate::range_lock::RangeGuard;
use crate::range_set::RangeSet;
use crate::units::bytes_of;

/// With more changed ranges than this, the grain is doubled until they merge.
const MAX_RANGES: usize = 1 << 16;

/// Changed flakes, rounded outwards to a grain of whole nuggets.
pub(super) struct Changed {
    flakes: RangeSet,
    grain_flakes: u64,
}

impl Changed {
    pub fn mark(&mut self, flakes: Range<u64>) {
        let round = |flakes: Range<u64>, grain: u64| {
            flakes.start / grain * grain..flakes.end.next_multiple_of(grain)
        };
        self.flakes.insert(round(flakes, self.grain_flakes));
        while self.flakes.len() > MAX_RANGES {
            self.grain_flakes *= 2;
            for flakes in std::mem::take(&mut self.flakes).within(0..u64::MAX) {
                self.flakes.insert(round(flakes, self.grain_flakes));
            }
        }
    }
}

/// Notes which parts of a volume change, in bounded memory, until it is dropped.
pub struct Watch<'a> {
    volume: &'a Volume,
    changed: Arc<Mutex<Changed>>,
}

/// While this lives, writes and changes of settings wait. Reads go on.
pub struct Hold<'a> {
    _writers: RangeGuard<'a>,
    _admin: parking_lot::MutexGuard<'a, ()>,
}

impl Volume {
    /// Starts noting changes.
    pub fn watch(&self) -> Watch<'_> {
        let grain_flakes = self.geometry.nugget_flakes() as u64;
        let changed = Arc::new(Mutex::new(Changed { flakes: RangeSet::default(), grain_flakes }));
        self.state.lock().watches.push(Arc::clone(&changed));
        Watch { volume: self, changed }
    }

    /// Holds the content still, and makes it durable. Until the hold is dropped, the calling thread
    /// must only read.
    ///
    /// # Errors
    /// As [`flush`](Self::flush), unless the volume is read-only.
    pub fn hold_writes(&self) -> Result<Hold<'_>> {
        let admin = self.admin.lock();
        let hold = Hold { _writers: self.ranges.lock_all(), _admin: admin };
        if !self.is_read_only() {
            self.commit()?;
        }
        Ok(hold)
    }
}

impl Watch<'_> {
    /// The byte ranges, in whole nuggets up to the volume's end, that may have changed since the
    /// watch began or this was last called.
    pub fn take_changed(&self) -> Vec<Range<u64>> {
        let mut changed = self.changed.lock();
        changed.grain_flakes = self.volume.geometry.nugget_flakes() as u64;
        let flakes = std::mem::take(&mut changed.flakes);
        drop(changed);
        let inside = flakes.within(0..self.volume.size_bytes() / bytes_of(1));
        inside.map(|flakes| bytes_of(flakes.start)..bytes_of(flakes.end)).collect()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.volume.state.lock().watches.retain(|watch| !Arc::ptr_eq(watch, &self.changed));
    }
}
