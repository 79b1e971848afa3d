//! The parts of the root that say which crypt belongs where, and what is still to be converted.

use std::ops::Range;

use bytes::{Buf, BufMut};
use zerocopy::IntoBytes;
use zerocopy::little_endian::{U32, U64};

use super::wire::{put_list, take, take_flag, take_list};
use crate::OnRead;
use crate::units::{CryptId, Flake, Nugget};

/// How many separate ranges can be pinned.
pub(crate) const MAX_PINS: usize = 256;
/// The most nuggets that one read may have converted after its own.
pub(crate) const MAX_AHEAD: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PinnedFlakes {
    pub flakes: Range<Flake>,
    pub crypt: CryptId,
}

/// Ranges that keep one crypt whatever is written there. Sorted, and none overlaps another.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Pins(Vec<PinnedFlakes>);

impl Pins {
    pub fn all(&self) -> &[PinnedFlakes] {
        &self.0
    }

    pub fn crypt_of(&self, flake: Flake) -> Option<CryptId> {
        let pin = self.0.get(self.0.partition_point(|pin| pin.flakes.end <= flake))?;
        pin.flakes.contains(&flake).then_some(pin.crypt)
    }

    /// The table with `flakes` pinned to `crypt`, or unpinned. It may be over the limit.
    pub fn with(&self, flakes: Range<Flake>, crypt: Option<CryptId>) -> Self {
        let outside = |pin: &PinnedFlakes| {
            let Range { start, end } = pin.flakes;
            [start..end.min(flakes.start), start.max(flakes.end)..end]
                .map(|flakes| PinnedFlakes { flakes, crypt: pin.crypt })
        };
        let new = crypt.map(|crypt| PinnedFlakes { flakes: flakes.clone(), crypt });
        let mut pins: Vec<_> = self.0.iter().flat_map(outside).chain(new).collect();
        pins.retain(|pin| !pin.flakes.is_empty());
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

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_list(out, &self.0, |pin, out| {
            out.put_slice([pin.flakes.start.0, pin.flakes.end.0].map(U64::new).as_bytes());
            out.put_u8(pin.crypt.0);
        });
    }

    pub(super) fn decode(input: &mut &[u8], volume_end: Flake) -> Option<Self> {
        let mut last_end = Flake(0);
        let pins = take_list(input, MAX_PINS, |input| {
            let [start, end] = take::<[U64; 2]>(input)?.map(|it| Flake(it.get()));
            last_end = (last_end <= start && start < end && end <= volume_end).then_some(end)?;
            Some(PinnedFlakes { flakes: start..end, crypt: CryptId(input.try_get_u8().ok()?) })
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
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.on_read as u8);
        out.put_u32_le(self.ahead);
    }

    pub(super) fn decode(input: &mut &[u8]) -> Option<Self> {
        let rules = [OnRead::First, OnRead::Second, OnRead::Never];
        let on_read = *rules.get(usize::from(input.try_get_u8().ok()?))?;
        Some(Self { on_read, ahead: input.try_get_u32_le().ok().filter(|&it| it <= MAX_AHEAD)? })
    }
}

/// One pass over the nuggets, which does all the background work that the root calls for: it
/// enforces pins, fills a new region and replaces an old key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sweep {
    /// The version of the root that started it. Progress on one sweep is none on the next.
    pub id: u64,
    pub nuggets: Range<Nugget>,
    /// The first nugget that is not done.
    pub cursor: Nugget,
    /// It also brings flakes that are neither pinned nor chosen to their region's crypt.
    pub converge: bool,
}

impl Sweep {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.id);
        [self.nuggets.start, self.nuggets.end, self.cursor]
            .iter()
            .for_each(|it| out.put_u32_le(it.0));
        out.put_u8(self.converge.into());
    }

    pub(super) fn decode(input: &mut &[u8], volume_end: Nugget) -> Option<Self> {
        let id = input.try_get_u64_le().ok()?;
        let [start, end, cursor] = take::<[U32; 3]>(input)?.map(|it| Nugget(it.get()));
        let sweep = Self { id, nuggets: start..end, cursor, converge: take_flag(input)? };
        [start, cursor, end, volume_end].is_sorted().then_some(sweep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pins_split_replace_and_join() {
        let (a, b) = (Some(CryptId(1)), Some(CryptId(2)));
        let of = |start, end| Flake(start)..Flake(end);
        let pins = Pins::default().with(of(10, 30), a).with(of(15, 20), b).with(of(25, 28), None);
        let seen = [9, 10, 14, 15, 19, 20, 25, 28, 30].map(|flake| pins.crypt_of(Flake(flake)));
        assert_eq!(seen, [None, a, a, b, b, a, None, a, None]);
        let joined = PinnedFlakes { flakes: of(10, 30), crypt: CryptId(1) };
        assert_eq!(pins.with(of(15, 28), a).all(), [joined]);
    }
}
