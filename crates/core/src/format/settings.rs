//! The parts of the root that say which crypt belongs where, and what is still to be converted.

use std::ops::Range;

use super::wire::{Reader, Writer};
use crate::OnRead;
use crate::units::CryptId;

/// How many separate ranges can be pinned.
pub(crate) const MAX_PINS: usize = 256;
/// The most nuggets that one read may have converted after its own.
pub(crate) const MAX_AHEAD: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PinnedFlakes {
    pub flakes: Range<u64>,
    pub crypt: CryptId,
}

/// Ranges that keep one crypt whatever is written there. Sorted, and none overlaps another.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Pins(Vec<PinnedFlakes>);

impl Pins {
    pub fn all(&self) -> &[PinnedFlakes] {
        &self.0
    }

    pub fn crypt_of(&self, flake: u64) -> Option<CryptId> {
        let pin = self.0.get(self.0.partition_point(|pin| pin.flakes.end <= flake))?;
        pin.flakes.contains(&flake).then_some(pin.crypt)
    }

    /// The table with `flakes` pinned to `crypt`, or unpinned. It may be over the limit.
    pub fn with(&self, flakes: Range<u64>, crypt: Option<CryptId>) -> Self {
        let outside = |pin: &PinnedFlakes| {
            let Range { start, end } = pin.flakes;
            [start..end.min(flakes.start), start.max(flakes.end)..end]
                .map(|flakes| PinnedFlakes { flakes, crypt: pin.crypt })
        };
        let new = crypt.map(|crypt| PinnedFlakes { flakes: flakes.clone(), crypt });
        let mut pins: Vec<_> = self
            .0
            .iter()
            .flat_map(outside)
            .chain(new)
            .filter(|pin| !pin.flakes.is_empty())
            .collect();
        pins.sort_by_key(|pin| pin.flakes.start);
        pins.dedup_by(|pin, earlier| {
            let joins = earlier.crypt == pin.crypt && earlier.flakes.end == pin.flakes.start;
            if joins {
                earlier.flakes.end = pin.flakes.end;
            }
            joins
        });
        Self(pins)
    }

    pub(super) fn encode<'w, 'v>(&self, writer: &'w mut Writer<'v>) -> &'w mut Writer<'v> {
        writer.list(&self.0, |writer, pin| {
            writer.u64(pin.flakes.start).u64(pin.flakes.end).u8(pin.crypt.0)
        })
    }

    pub(super) fn decode(reader: &mut Reader<'_>, flakes: u64) -> Option<Self> {
        let mut floor = 0;
        let pins = reader.list(MAX_PINS, |reader| {
            let start = reader.u64().filter(|&start| start >= floor)?;
            floor = reader.u64().filter(|&end| start < end && end <= flakes)?;
            Some(PinnedFlakes { flakes: start..floor, crypt: CryptId(reader.u8()?) })
        });
        pins.map(Self)
    }
}

/// What reads do about flakes under the wrong crypt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReadRule {
    pub on_read: OnRead,
    pub ahead: u32,
}

impl ReadRule {
    const CODES: [OnRead; 3] = [OnRead::First, OnRead::Second, OnRead::Never];

    pub(super) fn encode<'w, 'v>(&self, writer: &'w mut Writer<'v>) -> &'w mut Writer<'v> {
        writer.u8(self.on_read as u8).u32(self.ahead)
    }

    pub(super) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let code = reader.u8()?;
        let on_read = Self::CODES.into_iter().find(|&known| known as u8 == code)?;
        Some(Self { on_read, ahead: reader.u32().filter(|&ahead| ahead <= MAX_AHEAD)? })
    }
}

/// One pass over the nuggets, which does all the background work that the root calls for: it
/// enforces pins, fills a new region and replaces an old key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sweep {
    /// The version of the root that started it. Progress on one sweep is none on the next.
    pub id: u64,
    pub nuggets: Range<u32>,
    /// The first nugget that is not done.
    pub cursor: u32,
    /// It also brings flakes that are neither pinned nor chosen to their region's crypt.
    pub converge: bool,
}

impl Sweep {
    pub(super) fn encode<'w, 'v>(&self, writer: &'w mut Writer<'v>) -> &'w mut Writer<'v> {
        writer
            .u64(self.id)
            .u32(self.nuggets.start)
            .u32(self.nuggets.end)
            .u32(self.cursor)
            .flag(self.converge)
    }

    pub(super) fn decode(reader: &mut Reader<'_>, nugget_count: u32) -> Option<Self> {
        let (id, start, end, cursor) = (reader.u64()?, reader.u32()?, reader.u32()?, reader.u32()?);
        let sweep = Self { id, nuggets: start..end, cursor, converge: reader.flag()? };
        [start, cursor, end, nugget_count].is_sorted().then_some(sweep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pins_split_replace_and_join() {
        let (a, b) = (Some(CryptId(1)), Some(CryptId(2)));
        let pins = Pins::default().with(10..30, a).with(15..20, b).with(25..28, None);
        let seen = [9, 10, 14, 15, 19, 20, 25, 28, 30].map(|flake| pins.crypt_of(flake));
        assert_eq!(seen, [None, a, a, b, b, a, None, a, None]);
        assert_eq!(
            pins.with(15..28, a).all(),
            [PinnedFlakes { flakes: 10..30, crypt: CryptId(1) }]
        );
    }
}
