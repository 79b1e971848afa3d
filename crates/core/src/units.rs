//! Positions and sets, each with its own type so that they cannot be mixed up.

use std::ops::{Add, BitAnd, BitOr, BitOrAssign, Range, Sub};

/// The size of a flake, the unit of sealing. Stores are read and written in blocks of this size.
pub const FLAKE_BYTES: usize = 4096;
pub(crate) const BLOCK_BYTES: usize = FLAKE_BYTES;

/// The bytes in `blocks` blocks or flakes.
pub(crate) const fn bytes_of(blocks: u64) -> u64 {
    blocks * BLOCK_BYTES as u64
}

/// Defines a position. Adding a distance gives another, and subtracting two gives their distance.
macro_rules! position {
    ($(#[$doc:meta])* $name:ident($number:ty) + $distance:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub $number);

        impl Add<$distance> for $name {
            type Output = Self;

            fn add(self, distance: $distance) -> Self {
                Self(self.0 + distance as $number)
            }
        }

        impl Sub for $name {
            type Output = $number;

            fn sub(self, earlier: Self) -> $number {
                self.0 - earlier.0
            }
        }
    };
}

position! {
    /// A byte of the volume that clients see.
    ByteOffset(u64) + u64
}
position! {
    /// A flake of the volume that clients see.
    Flake(u64) + usize
}
position! {
    /// A run of flakes, by its position in the volume that clients see.
    Nugget(u32) + u32
}
position! {
    /// Room for one nugget in a region.
    Slot(u32) + u32
}
position! {
    /// A block of a region, before its extents map it to a store.
    Block(u64) + usize
}
position! {
    /// A block of a store.
    StoreBlock(u64) + u64
}

impl ByteOffset {
    /// The flake that holds this byte.
    pub fn flake(self) -> Flake {
        Flake(self.0 / bytes_of(1))
    }

    /// How far into its flake this byte lies.
    pub fn within_flake(self) -> usize {
        (self.0 % bytes_of(1)) as usize
    }
}

impl Flake {
    pub const ALL: Range<Self> = Self(0)..Self(u64::MAX);

    /// The flake after the last of a volume of this size.
    pub fn end_of(size_bytes: u64) -> Self {
        ByteOffset(size_bytes).flake()
    }

    pub fn start(self) -> ByteOffset {
        ByteOffset(bytes_of(self.0))
    }
}

/// The bytes of `flakes`, as the public API gives them.
pub(crate) fn byte_range(flakes: Range<Flake>) -> Range<u64> {
    flakes.start.start().0..flakes.end.start().0
}

impl Nugget {
    pub fn each(nuggets: Range<Self>) -> impl Iterator<Item = Self> {
        (nuggets.start.0..nuggets.end.0).map(Self)
    }
}

impl StoreBlock {
    /// Where it starts in the store, which is the size of a store that ends before it.
    pub fn offset_bytes(self) -> u64 {
        bytes_of(self.0)
    }
}

/// Any flakes of a volume. Inserting an empty range panics.
pub(crate) type FlakeRanges = rangemap::RangeSet<Flake>;

/// The members of `set` that lie in `window`, rising.
pub(crate) fn within(
    set: &FlakeRanges,
    window: Range<Flake>,
) -> impl Iterator<Item = Range<Flake>> {
    let Range { start, end } = window;
    let clipped = set.overlapping(window).map(move |it| it.start.max(start)..it.end.min(end));
    clipped.filter(|flakes| !flakes.is_empty())
}

/// Which of a volume's copies of the data: 0 or 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RegionId(u8);

impl RegionId {
    pub const ALL: [Self; 2] = [Self(0), Self(1)];

    pub fn new(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }

    pub fn number(self) -> u8 {
        self.0
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn other(self) -> Self {
        Self(1 - self.0)
    }
}

/// Which of the at most two stores that a volume spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StoreId(pub bool);

impl StoreId {
    pub const ALL: [Self; 2] = [Self(false), Self(true)];

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn other(self) -> Self {
        Self(!self.0)
    }
}

/// A position in the volume's own table of crypt names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CryptId(pub u8);

/// Some flakes of one nugget, or some children of one page, by index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FlakeSet(pub u128);

impl FlakeSet {
    pub const EMPTY: Self = Self(0);

    /// The indices in `range`, which ends at 128 or before.
    pub fn of(range: Range<usize>) -> Self {
        if range.is_empty() {
            return Self::EMPTY;
        }
        Self((u128::MAX >> (128 - range.len())) << range.start)
    }

    pub fn one(index: usize) -> Self {
        Self(1 << index)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    /// How many members lie below `index`.
    pub fn rank(self, index: usize) -> usize {
        (self & Self::of(0..index)).len()
    }

    /// The members, rising.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        self.runs().flatten()
    }

    /// The longest runs of consecutive members, rising.
    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let mut left = self;
        std::iter::from_fn(move || {
            if left.is_empty() {
                return None;
            }
            let start = left.0.trailing_zeros() as usize;
            let run = start..start + (left.0 >> start).trailing_ones() as usize;
            left = left - Self::of(run.clone());
            Some(run)
        })
    }
}

impl FromIterator<usize> for FlakeSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        indices.into_iter().fold(Self::EMPTY, |set, index| set | Self::one(index))
    }
}

impl BitAnd for FlakeSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for FlakeSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for FlakeSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Sub for FlakeSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_and_ranks_reach_both_ends() {
        let set = FlakeSet::of(0..2) | FlakeSet::one(5) | FlakeSet::of(126..128);
        assert_eq!(set.runs().collect::<Vec<_>>(), [0..2, 5..6, 126..128]);
        assert_eq!([set.rank(0), set.rank(5), set.rank(127)], [0, 2, 4]);
        assert_eq!(FlakeSet::of(0..128).iter().count(), 128);
    }

    #[test]
    fn ranges_merge_and_clip() {
        let flakes = |range: Range<u64>| Flake(range.start)..Flake(range.end);
        let set = [10..20, 30..40, 50..60, 20..22, 28..55, 0..1].map(flakes).into();
        let seen = |window| Vec::from_iter(within(&set, flakes(window)));
        assert_eq!(seen(0..100), [0..1, 10..22, 28..60].map(flakes));
        assert_eq!(seen(15..30), [15..22, 28..30].map(flakes));
        assert_eq!([seen(22..28), seen(15..15)], [[], []]);
    }
}
