//! A commit: the changes since the commit before, sealed in an envelope in the log.
//!
//! Each names the digest of the one before it, so the log is a chain that starts at the root.

use std::ops::Range;

use super::envelope;
use super::layout::Geometry;
use super::record::{RECORD_BYTES, Record};
use super::root::MAX_COUNT;
use super::wire::{Reader, Writer};
use crate::crypto::keys::Digest;
use crate::units::{Block, Nugget, RegionId, Slot, StoreId, bytes_of};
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

    pub(super) fn encode<'w, 'v>(&self, writer: &'w mut Writer<'v>) -> &'w mut Writer<'v> {
        writer.u64(self.version).bytes(&self.digest)
    }

    pub(super) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let version = reader.u64().filter(|&version| version < MAX_COUNT)?;
        Some(Self { version, digest: *reader.array()? })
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
        let mut bytes = Vec::with_capacity(PREFACE_BYTES);
        let mut writer = Writer(&mut bytes);
        self.previous.encode(&mut writer).u64(self.generation);
        self.root.encode(&mut writer).flag(self.flakes_synced);
        writer.u8(self.store_down.map_or(0, |store| 1 + u8::from(store.0)));
        bytes
    }

    /// Also gives the encoded changes that follow.
    pub fn decode(body: &[u8]) -> Option<(Self, &[u8])> {
        let mut reader = Reader(body);
        let preface = Self {
            previous: Head::decode(&mut reader)?,
            generation: reader.u64()?,
            root: Head::decode(&mut reader)?,
            flakes_synced: reader.flag()?,
            store_down: reader
                .u8()
                .filter(|&code| code <= 2)?
                .checked_sub(1)
                .map(|store| StoreId(store == 1)),
        };
        Some((preface, reader.0))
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
    Trim(Range<u64>),
    /// The next checkpoint gathers the nugget in this spare slot.
    Move { region: RegionId, nugget: Nugget, slot: Slot },
}

impl Change {
    pub const TRIM_BYTES: usize = 17;
    pub const MOVE_BYTES: usize = 10;
    /// A run of flakes takes this, besides its records.
    pub const RUN_BYTES: usize = 16;

    pub fn record_bytes(records: &[Record]) -> usize {
        records.iter().map(|record| RECORD_BYTES + record.extra().len()).sum()
    }

    /// The flakes whose records this may change.
    pub fn flakes(&self, geometry: &Geometry) -> Option<Range<u64>> {
        match self {
            Self::Flakes { nugget, .. } => Some(geometry.flakes_of(*nugget)),
            Self::Trim(flakes) => Some(flakes.clone()),
            Self::Move { .. } => None,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut writer = Writer(out);
        match self {
            Self::Flakes { region, nugget, first, block, records } => {
                writer.u8(FLAKES).u8(region.number()).u32(nugget.0);
                writer.u8(*first as u8).u8(records.len() as u8).u64(block.0);
                for record in records {
                    writer.bytes(&record.encode()).bytes(record.extra());
                }
            }
            Self::Trim(flakes) => {
                writer.u8(TRIM).u64(flakes.start).u64(flakes.end);
            }
            Self::Move { region, nugget, slot } => {
                writer.u8(MOVE).u8(region.number()).u32(nugget.0).u32(slot.0);
            }
        }
    }

    /// Decodes a commit's changes, if all of them lie inside a volume of `size_bytes`.
    pub fn decode_all(bytes: &[u8], geometry: &Geometry, size_bytes: u64) -> Option<Vec<Self>> {
        let reader = &mut Reader(bytes);
        let place = |reader: &mut Reader<'_>| {
            let region = RegionId::new(reader.u8()?)?;
            let nugget = reader.u32().filter(|&index| index < geometry.nugget_count(size_bytes))?;
            Some((region, Nugget(nugget)))
        };
        let mut changes = Vec::new();
        loop {
            changes.push(match reader.u8().unwrap_or(END) {
                END => return Some(changes),
                FLAKES => {
                    let (region, nugget) = place(reader)?;
                    let (first, count) = (usize::from(reader.u8()?), usize::from(reader.u8()?));
                    let end = reader.u64()?.checked_add(count as u64)?;
                    if count == 0
                        || first + count > geometry.nugget_flakes()
                        || end > geometry.region_blocks(size_bytes)
                    {
                        return None;
                    }
                    let record = |_| {
                        Record::decode(reader.array()?, || {
                            reader.bytes(geometry.extra_room_bytes())
                        })
                        .filter(|record| *record != Record::Unwritten)
                    };
                    let records = (0..count).map(record).collect::<Option<_>>()?;
                    Self::Flakes {
                        region,
                        nugget,
                        first,
                        block: Block(end - count as u64),
                        records,
                    }
                }
                TRIM => {
                    let flakes = reader.u64()?..reader.u64()?;
                    let inside = !flakes.is_empty() && flakes.end <= size_bytes / bytes_of(1);
                    inside.then_some(Self::Trim(flakes))?
                }
                MOVE => {
                    let (region, nugget) = place(reader)?;
                    Self::Move { region, nugget, slot: Slot(reader.u32()?) }
                }
                _ => return None,
            });
        }
    }
}
