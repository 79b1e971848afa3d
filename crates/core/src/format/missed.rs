//! What has changed since a stale region's tree was last brought up to date.
//!
//! Outside these nuggets that tree still describes the newest data, so a store that comes back need
//! be given no more. Without the list, as after a release that does not keep it, it is given all.

use std::ops::Range;

use bytes::BufMut;
use rangemap::RangeSet;
use zerocopy::little_endian::U32;

use super::wire::{put_list, take, take_list};
use super::{Geometry, SNAPSHOT_AREA};
use crate::units::{FlakeRanges, Nugget};

const MAX_RANGES: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct Missed(RangeSet<Nugget>);

impl Missed {
    /// Where the ranges grow too many, the closest are joined.
    pub fn add(&mut self, nuggets: impl IntoIterator<Item = Range<Nugget>>) {
        self.0.extend(nuggets.into_iter().filter(|range| !range.is_empty()));
        let pairs = self.0.iter().zip(self.0.iter().skip(1));
        let mut gaps: Vec<_> = pairs.map(|(left, right)| left.end..right.start).collect();
        gaps.sort_by_key(|gap| gap.end - gap.start);
        gaps.truncate(self.0.len().saturating_sub(MAX_RANGES));
        self.0.extend(gaps);
    }

    pub fn flakes(&self, geometry: &Geometry) -> FlakeRanges {
        let start = |nugget| geometry.flake_at(nugget, 0);
        self.0.iter().map(|range| start(range.start)..start(range.end)).collect()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_list(out, &Vec::from_iter(self.0.iter()), |range, out| {
            [range.start, range.end].iter().for_each(|it| out.put_u32_le(it.0));
        });
    }

    pub(super) fn decode(input: &mut &[u8]) -> Option<Self> {
        let range = |input: &mut &[u8]| {
            let [start, end] = take::<[U32; 2]>(input)?.map(|it| Nugget(it.get()));
            (start < end && end <= SNAPSHOT_AREA.end).then_some(start..end)
        };
        take_list(input, MAX_RANGES, range).map(|ranges| Self(ranges.into_iter().collect()))
    }
}

#[test]
fn a_list_that_overflows_forgets_nothing_and_stays_tight() {
    let (mut missed, mut bytes) = (Missed::default(), Vec::new());
    let nuggets = (0..1500).map(|at| Nugget(at * at));
    missed.add(nuggets.clone().map(|at| at..at + 1));
    missed.encode(&mut bytes);
    let Missed(ranges) = Missed::decode(&mut &bytes[..]).unwrap();
    assert!(nuggets.into_iter().all(|at| ranges.contains(&at)));
    assert!(ranges.len() == MAX_RANGES && !ranges.contains(&Nugget(1000 * 1000 + 1)));
}
