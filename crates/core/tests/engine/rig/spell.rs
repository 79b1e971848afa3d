//! Errors that come and go, and harm no byte that was stored.

use std::ops::Range;

use super::{Call, Rng};

/// A time during which calls that touch some blocks fail.
#[derive(Clone, Debug)]
pub struct Spell {
    /// Without one, all kinds fail.
    pub call: Option<Call>,
    pub blocks: Range<u64>,
    /// How many such calls pass before it begins.
    pub after: u64,
    /// How many fail before it is over.
    pub count: u64,
    /// Meanwhile one call in this many fails.
    pub odds: u64,
}

impl Spell {
    pub(super) fn strikes(&mut self, call: Call, blocks: &Range<u64>, rng: &mut Rng) -> bool {
        let overlaps = blocks.start < self.blocks.end && self.blocks.start < blocks.end;
        if !overlaps || self.count == 0 || self.call.is_some_and(|only| only != call) {
            return false;
        }
        let strikes = self.after == 0 && rng.one_in(self.odds);
        self.after = self.after.saturating_sub(1);
        self.count -= u64::from(strikes);
        strikes
    }
}
