//! Which parts of a volume have changed, in bounded memory.

use std::ops::Range;

use crate::format::Geometry;
use crate::units::{Flake, FlakeRanges};

/// With more changed ranges than this, the grain is doubled until they merge.
const MAX_RANGES: usize = 1 << 16;

/// Changed flakes, rounded outwards to a grain of whole nuggets.
pub(crate) struct DirtyTracker {
    flakes: FlakeRanges,
    grain_flakes: u64,
}

impl DirtyTracker {
    pub fn new(geometry: &Geometry) -> Self {
        Self { flakes: FlakeRanges::default(), grain_flakes: geometry.nugget_flakes() as u64 }
    }

    pub fn into_flakes(self) -> FlakeRanges {
        self.flakes
    }

    pub fn mark(&mut self, flakes: Range<Flake>) {
        let round = |flakes: Range<Flake>, grain: u64| {
            Flake(flakes.start.0 / grain * grain)..Flake(flakes.end.0.next_multiple_of(grain))
        };
        self.flakes.insert(round(flakes, self.grain_flakes));
        while self.flakes.len() > MAX_RANGES {
            self.grain_flakes *= 2;
            for flakes in std::mem::take(&mut self.flakes) {
                self.flakes.insert(round(flakes, self.grain_flakes));
            }
        }
    }
}
