//! The storage engine of FlexCrypt. It is internal: only what the `flexcrypt` crate re-exports is
//! stable, so depend on that.
//!
//! This crate opens no file, reads no clock and starts no thread. Storage is a [`BlockDevice`],
//! ciphers are [`Crypt`]s and randomness comes from a [`Host`], so a seeded simulator can drive all
//! of it.
//!
//! From the bottom up: `format` says what the bytes mean and where they lie; `store`, `region` and
//! `tree` move them; `overlay` and `placement` track and route the writes since the last
//! checkpoint; `volume` orders it all so that a crash loses nothing.

#![forbid(unsafe_code)]

mod counter;
mod crypt;
mod device;
mod entropy;
mod error;
mod format;
mod host;
mod keys;
mod options;
mod overlay;
mod page_cache;
mod placement;
mod range_lock;
mod range_set;
mod region;
mod report;
mod sealing;
mod store;
mod tree;
mod tree_writer;
mod units;
mod view;
mod volume;

pub use counter::{Counter, CounterLink, CounterValue};
pub use crypt::{Crypt, Forged, KEY_BYTES, Message, NONCE_BYTES, TAG_BYTES, WideBlock};
pub use device::BlockDevice;
pub use error::{Error, ErrorKind, Result};
pub use format::header::{KeySlot, SecretKind};
pub use format::history::{Kinship, Point};
pub use host::Host;
pub use keys::SlotKey;
pub use options::{
    Access, CounterPolicy, Format, Integrity, JournalSize, OnRead, SecondStore, Switch,
};
pub use report::{
    CheckReport, CounterStatus, Extent, IoCounts, Pin, Recovery, RegionRole, RegionStatus, Status,
    SweepStatus,
};
pub use units::FLAKE_BYTES;
pub use volume::{
    Backup, Chunk, ChunkList, Content, DamageNote, Hold, Locked, LockedBackup, Moment, Restore,
    Survey, Unlocked, UnlockedBackup, Volume, Watch,
};
