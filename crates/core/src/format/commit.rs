//! A commit: the changes since the commit before, sealed in an envelope in the log.
//!
//! Each names the digest of the one before it, so the log is a chain that starts at the root.

use std::ops::Range;

use bytes::{Buf, BufMut};
use zerocopy::little_endian::U64;

use super::record::RECORD_BYTES;
use super::root::MAX_COUNT;
use super::wire::{take, take_flag};
use super::{Geometry, Record, Root, envelope};
use crate::crypto::Digest;
use crate::units::{Block, Flake, Nugget, RegionId, Slot, StoreId};
use crate::{Host, Result};

const PREFACE_BYTES: usize = 2 * (8 + 32) + 8 + 2;

/// The padding of the envelope reads as this.
const END: u8 = 0;
const FLAKES: u8 = 1;
const TRIM: u8 = 2;
const MOVE: u8 = 3;

/// One version of something that could fork: a commit, a root or a header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub version: u64,
    /// No two histories share one.
    pub digest: Digest,
}

impl Head {
    /// The next version, with a random digest.
    pub fn next(&self, host: &dyn Host) -> Result<Self> {
        let mut next = Self { version: self.version + 1, digest: [0; 32] };
        host.fill_random(&mut next.digest)?;
        Ok(next)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.version);
        out.put_slice(&self.digest);
    }

    pub(super) fn decode(input: &mut &[u8]) -> Option<Self> {
        let version = input.try_get_u64_le().ok().filter(|&version| version < MAX_COUNT)?;
        Some(Self { version, digest: *take(input)? })
    }
}

/// What comes before a commit's changes.
pub(crate) struct Preface {
    /// This commit's version is one more.
    pub previous: Head,
    pub generation: u64,
    /// The version of the oldest root under which the changes make sense, and its settings' mark.
    pub root: Head,
    /// The commit's flakes were durable before it was written, so they cannot be torn.
    pub flakes_synced: bool,
    /// A store that has failed, so that its region misses this commit and all later ones.
    pub store_down: Option<StoreId>,
}

impl Preface {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(PREFACE_BYTES);
        self.previous.encode(&mut out);
        out.put_u64_le(self.generation);
        self.root.encode(&mut out);
        out.put_u8(self.flakes_synced.into());
        out.put_u8(self.store_down.map_or(0, |store| 1 + u8::from(store.0)));
        out
    }

    /// Leaves in `input` the encoded changes that follow.
    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let stores = [None, Some(StoreId(false)), Some(StoreId(true))];
        Some(Self {
            previous: Head::decode(input)?,
            generation: input.try_get_u64_le().ok()?,
            root: Head::decode(input)?,
            flakes_synced: take_flag(input)?,
            store_down: *stores.get(usize::from(input.try_get_u8().ok()?))?,
        })
    }
}

/// The log blocks of a commit with `change_bytes` of encoded changes.
pub(crate) fn blocks_for(change_bytes: usize) -> u32 {
    envelope::blocks_for(PREFACE_BYTES + change_bytes) as u32
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Consecutive flakes of one nugget now have these records, and lie from `block` on.
    Flakes { region: RegionId, nugget: Nugget, first: usize, block: Block, records: Vec<Record> },
    /// These flakes are now unwritten, in every region.
    Trim(Range<Flake>),
    /// The next checkpoint gathers the nugget in this spare slot.
    Move { region: RegionId, nugget: Nugget, slot: Slot },
}

impl Change {
    pub const TRIM_BYTES: usize = 17;
    pub const MOVE_BYTES: usize = 10;
    /// A run of flakes takes this, besides its records.
    pub const RUN_BYTES: usize = 16;

    /// A record takes this, besides its extra bytes.
    pub const RECORD_BYTES: usize = RECORD_BYTES;

    /// The flakes whose records this may change.
    pub fn flakes(&self, geometry: &Geometry) -> Option<Range<Flake>> {
        match self {
            Self::Flakes { nugget, .. } => Some(geometry.flakes_of(*nugget)),
            Self::Trim(flakes) => Some(flakes.clone()),
            Self::Move { .. } => None,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Flakes { region, nugget, first, block, records } => {
                out.put_slice(&[FLAKES, region.number()]);
                out.put_u32_le(nugget.0);
                out.put_slice(&[*first as u8, records.len() as u8]);
                out.put_u64_le(block.0);
                records.iter().for_each(|record| record.put_with_extra(out));
            }
            Self::Trim(flakes) => {
                out.put_u8(TRIM);
                out.put_u64_le(flakes.start.0);
                out.put_u64_le(flakes.end.0);
            }
            Self::Move { region, nugget, slot } => {
                out.put_slice(&[MOVE, region.number()]);
                out.put_u32_le(nugget.0);
                out.put_u32_le(slot.0);
            }
        }
    }

    /// Decodes a commit's changes, if all of them lie inside the volume of `root`.
    pub fn decode_all(mut input: &[u8], geometry: &Geometry, root: &Root) -> Option<Vec<Self>> {
        let (size_bytes, area) = (root.span_bytes, root.snapshot_nuggets());
        let area_flakes = geometry.flake_at(area.start, 0)..geometry.flake_at(area.end, 0);
        let has_blocks = |block: Block, count: u64| match geometry.in_snapshot_area(block) {
            Some(at) if !area.is_empty() => {
                at.saturating_add(count) <= geometry.snapshot_blocks(area.end - area.start)
            }
            _ => block.0.saturating_add(count) <= geometry.region_blocks(size_bytes),
        };
        let place = |input: &mut &[u8]| {
            let region = RegionId::new(input.try_get_u8().ok()?)?;
            let nugget = Nugget(input.try_get_u32_le().ok()?);
            (nugget < geometry.end_nugget(size_bytes) || area.contains(&nugget))
                .then_some((region, nugget))
        };
        let (input, mut changes) = (&mut input, Vec::new());
        loop {
            changes.push(match input.try_get_u8().unwrap_or(END) {
                END => return Some(changes),
                FLAKES => {
                    let (region, nugget) = place(input)?;
                    let [first, count] = take::<[u8; 2]>(input)?.map(usize::from);
                    let block = Block(input.try_get_u64_le().ok()?);
                    if count == 0
                        || first + count > geometry.nugget_flakes()
                        || !has_blocks(block, count as u64)
                    {
                        return None;
                    }
                    let record = |_| {
                        Record::take_with_extra(input, geometry.extra_room_bytes())
                            .filter(|record| *record != Record::Unwritten)
                    };
                    let records = (0..count).map(record).collect::<Option<_>>()?;
                    Self::Flakes { region, nugget, first, block, records }
                }
                TRIM => {
                    let [start, end] = take::<[U64; 2]>(input)?.map(|it| Flake(it.get()));
                    let in_area = area_flakes.start <= start && end <= area_flakes.end;
                    let inside = start < end && (end <= Flake::end_of(size_bytes) || in_area);
                    inside.then_some(Self::Trim(start..end))?
                }
                MOVE => {
                    let (region, nugget) = place(input)?;
                    Self::Move { region, nugget, slot: Slot(input.try_get_u32_le().ok()?) }
                }
                _ => return None,
            });
        }
    }
}
