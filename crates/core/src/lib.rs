//! The storage engine of FlexCrypt. It is internal: only what the `flexcrypt` crate re-exports is
//! stable, so depend on that.
//!
//! This crate opens no file, reads no clock and starts no thread. Storage is a [`BlockDevice`],
//! ciphers are [`Crypt`]s and randomness comes from a [`Host`], so a seeded simulator can drive all
//! of it.
//!
//! Each module uses only those before it in this list: `traits`, `crypto`, `format`, `sealing`,
//! `store`, `tree`, `journal`, `engine`, `ops`, `open`, `volume`. Any may use the other files
//! here. Positions have their own types, in `units`; only the public API takes bare numbers.

#![forbid(unsafe_code)]

mod crypto;
mod engine;
mod error;
mod format;
mod journal;
mod locks;
mod open;
mod ops;
mod options;
mod report;
mod sealing;
mod store;
mod traits;
mod tree;
mod units;
mod volume;

pub use crypto::keys::SlotKey;
pub use engine::damage_notes::DamageNote;
pub use engine::watch::{Hold, Watch};
pub use engine::{Deferral, PlannedRead, PlannedWrite};
pub use error::{Error, ErrorKind, Result};
pub use format::header::{HeaderClaims, KeySlot, SecretKind};
pub use format::history::{Kinship, Point};
pub use open::unlock::{Locked, Unlocked};
pub use ops::backup::{Backup, Chunk, ChunkList, Moment, Survey};
pub use ops::image::{Content, Image};
pub use ops::packs::{Mark, PackItem, PackPosition, PackSealer};
pub use ops::restore::{LockedBackup, Restore, UnlockedBackup};
pub use ops::snapshot::OpenSnapshot;
pub use options::{
    Access, CounterPolicy, Format, Integrity, JournalSize, OnRead, SecondStore, Switch,
};
pub use report::{
    CheckReport, CounterStatus, Extent, Incident, IoCounts, Pin, Recovery, RegionRole,
    RegionStatus, SnapshotInfo, Status, StoreReport, SweepStatus,
};
pub use traits::block_device::BlockDevice;
pub use traits::counter::{Counter, CounterLink, CounterValue};
pub use traits::crypt::{Crypt, Forged, KEY_BYTES, Message, NONCE_BYTES, TAG_BYTES, WideBlock};
pub use traits::host::Host;
pub use units::FLAKE_BYTES;
pub use volume::Volume;
