//! Which parts of a volume have changed, in bounded memory.

use std::ops::Range;

use crate::format::layout::Geometry;
use crate::range_set::RangeSet;

/// With more changed ranges than this, the grain is doubled until they merge.
const MAX_RANGES: usize = 1 << 16;

/// Changed flakes, rounded outwards to a grain of whole nuggets.
pub(crate) struct DirtyTracker {
    flakes: RangeSet,
    grain_flakes: u64,
}

impl DirtyTracker {
    pub fn new(geometry: &Geometry) -> Self {
        Self { flakes: RangeSet::default(), grain_flakes: geometry.nugget_flakes() as u64 }
    }

    pub fn into_flakes(self) -> RangeSet {
        self.flakes
    }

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
