//! What the bytes of a store mean, and where they lie. Nothing here does I/O.
//!
//! `docs/reference/format.md` describes the same in prose. Numbers are little-endian. No decoder trusts its
//! input, even when that was authenticated.

mod backup;
pub(crate) mod commit;
pub(crate) mod damage_note;
pub(crate) mod envelope;
pub(crate) mod header;
pub(crate) mod history;
mod identities;
mod intervals;
mod layout;
mod missed;
mod page;
mod record;
mod region_root;
mod root;
mod settings;
pub(crate) mod snapshots;
mod wire;

pub(crate) use self::backup::ChunkHead;
pub(crate) use self::commit::{Change, Head, Preface};
pub(crate) use self::damage_note::DamageLevel;
pub(crate) use self::envelope::{Sealer, claimed_blocks};
pub(crate) use self::header::{
    FilledSlot, KEY_SLOTS, KeyedHeader, StoredHeader, UnverifiedHeader, Wrapped, is_crypt_name,
};
pub(crate) use self::history::History;
pub(crate) use self::identities::Identities;
pub(crate) use self::layout::{
    BALLAST_BLOCKS, CLOSED_NOTE_BLOCK, DAMAGE_NOTE_BLOCK, Geometry, HEADER_BLOCKS,
    HEALTH_NOTE_BLOCK, LOG_START_BLOCK, ROOT_BLOCKS, ROOT_MAX_BLOCKS, SNAPSHOT_AREA,
    largest_fitting,
};
pub(crate) use self::page::{ENTRY_BYTES, Entry, FAN_OUT, Leaf, PageId, TOP_LEVEL};
pub(crate) use self::record::{Record, Seal};
pub(crate) use self::region_root::{RegionRoot, RegionState, StoreExtent, Usage};
pub(crate) use self::root::{MAX_ADDRESS_BYTES, MAX_CRYPTS, Root};
pub(crate) use self::settings::{MAX_AHEAD, MAX_PINS, ReadRule, Sweep};
