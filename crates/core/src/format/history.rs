//! The earlier states of a volume at which it may have been copied or backed up.

use bytes::BufMut;

use super::Head;
use super::wire::{put_list, take, take_list};
use crate::crypto::keys;

/// Keeps the list within two blocks.
const MAX_POINTS: usize = 500;

/// Names one commit of one branch of a volume, across rekeys. It is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    version: u64,
    /// This tells honest branches apart. Keeping out forgeries is the counter's job.
    hash: [u8; 8],
}

impl Point {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = 16;

    pub(crate) fn of(head: Head) -> Self {
        let hash = keys::digest(&head.digest);
        Self { version: head.version, hash: std::array::from_fn(|at| hash[at]) }
    }

    /// The little-endian version, then the hash.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(u64::from_le_bytes(self.hash)) << 64 | u128::from(self.version)).to_le_bytes()
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let both = u128::from_le_bytes(*bytes);
        Self { version: both as u64, hash: ((both >> 64) as u64).to_le_bytes() }
    }
}

/// How a volume stands to some state of the same volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kinship {
    /// It is in that state or went on from it, as far as it remembers.
    Descends,
    /// It has not come that far.
    Older,
    /// It went another way.
    Forked,
}

/// The commits at which this branch was opened, backed up or restored, by rising version. It lacks
/// none that is later than its first.
#[derive(Clone, Default)]
pub(crate) struct History(Vec<Point>);

impl History {
    pub fn starting_at(head: Head) -> Self {
        Self(vec![Point::of(head)])
    }

    pub fn has(&self, point: Point) -> bool {
        self.0.contains(&point)
    }

    pub fn add(&mut self, point: Point) {
        if let Err(at) = self.0.binary_search(&point) {
            self.0.insert(at, point);
            self.0.drain(..self.0.len().saturating_sub(MAX_POINTS));
        }
    }

    /// Adds an open at `head`, under a root whose cut is `cut`. The open before may have been at
    /// the cut, and ended before any root could say so.
    pub fn add_opening(&mut self, cut: Head, head: Head) {
        // Without a history, backups may have been taken anywhere in the log, and nobody noted it.
        if !self.0.is_empty() {
            self.add(Point::of(cut));
        }
        self.add(Point::of(head));
    }

    /// How the branch that has come to `head` stands to `point`.
    pub fn kinship(&self, head: Point, point: Point) -> Kinship {
        let is_forgotten = point.version < self.0.first().unwrap_or(&head).version;
        if point == head || self.has(point) || is_forgotten {
            Kinship::Descends
        } else if point.version > head.version {
            Kinship::Older
        } else {
            Kinship::Forked
        }
    }

    /// The latest commit that is known to have been opened.
    pub fn last(&self) -> Option<Point> {
        self.0.last().copied()
    }

    /// Whether the branch that has come to `head` is known never to have been opened at `point`.
    pub fn rules_out(&self, head: Head, point: Point) -> bool {
        !self.0.is_empty() && self.kinship(Point::of(head), point) != Kinship::Descends
    }

    /// Whether this branch had another commit with the version of `point`.
    pub fn contradicts(&self, point: Point) -> bool {
        !self.has(point) && self.0.iter().any(|own| own.version == point.version)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_list(out, &self.0, |point, out| out.put_slice(&point.to_bytes()));
    }

    /// The first release has padding in its place, or nothing.
    pub(super) fn decode(input: &mut &[u8]) -> Option<Self> {
        if input.len() < 2 {
            return Some(Self::default());
        }
        let points = take_list(input, MAX_POINTS, |input| take(input).map(Point::from_bytes))?;
        points.is_sorted().then_some(Self(points))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_its_memory_a_history_goes_by_the_version() {
        let at = |version, branch| Point::of(Head { version, digest: [branch; 32] });
        let (mut history, head) = (History::default(), at(600, 0));
        (0..600).for_each(|version| history.add(at(version, 0)));
        let mut bytes = Vec::new();
        history.encode(&mut bytes);
        let history = History::decode(&mut &bytes[..]).unwrap();
        let found = [at(99, 1), at(100, 0), at(100, 1), at(600, 1), at(601, 0)]
            .map(|point| history.kinship(head, point));
        use Kinship::{Descends, Forked, Older};
        assert_eq!(found, [Descends, Descends, Forked, Forked, Older]);
    }
}
