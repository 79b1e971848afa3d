//! A set of flakes, kept as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ends by starts. No two ranges overlap or touch.
#[derive(Clone, Default)]
pub(crate) struct RangeSet(BTreeMap<u64, u64>);

impl RangeSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many ranges the set is made of.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, mut range: Range<u64>) {
        while let Some((&start, &end)) = self.0.range(..=range.end).next_back()
            && end >= range.start
        {
            self.0.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.0.insert(range.start, range.end);
    }

    /// The members that lie in `window`, rising.
    pub fn within(&self, window: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start: from, end: to } = window;
        let straddling = self.0.range(..from).next_back();
        (straddling.into_iter().chain(self.0.range(from..to.max(from))))
            .map(move |(&start, &end)| start.max(from)..end.min(to))
            .filter(|range| !range.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_merge_and_clip() {
        let mut set = RangeSet::default();
        [10..20, 30..40, 50..60, 20..22, 28..55, 0..1]
            .into_iter()
            .for_each(|range| set.insert(range));
        assert_eq!(set.within(0..100).collect::<Vec<_>>(), [0..1, 10..22, 28..60]);
        assert_eq!(set.within(15..30).collect::<Vec<_>>(), [15..22, 28..30]);
        assert_eq!(set.within(22..28).count(), 0);
    }
}
