//! The choices made when a volume is created, opened or changed.

use std::sync::Arc;

use crate::BlockDevice;

/// What is fixed when a volume is created.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Format {
    /// The size that clients see: a positive multiple of 4096.
    pub size_bytes: u64,
    /// The crypt that seals data at first.
    pub crypt: String,
    /// The crypt that seals keys, pages, commits and roots, for the life of the volume. It must be
    /// a full-strength AEAD with no extra bytes.
    pub metadata_crypt: String,
    /// A power of two from 16 KiB to 512 KiB. Each nugget costs 8 KiB of pages.
    pub nugget_bytes: u32,
    /// The room for a crypt's extra bytes, per flake: a multiple of 32, up to 256.
    pub extra_room_bytes: u32,
    /// How flakes are proved authentic.
    pub integrity: Integrity,
    /// Left out, the journal grows with the volume's size.
    pub journal: Option<JournalSize>,
    /// Allocate all of the store at once, and never hand any of it back.
    pub preallocate: bool,
}

impl Format {
    /// A format with 512 KiB nuggets, no extra room, and one crypt for data and metadata.
    pub fn new(size_bytes: u64, crypt: &str) -> Self {
        Self {
            size_bytes,
            crypt: crypt.to_owned(),
            metadata_crypt: crypt.to_owned(),
            nugget_bytes: 512 << 10,
            extra_room_bytes: 0,
            integrity: Integrity::Merkle,
            journal: None,
            preallocate: false,
        }
    }
}

/// How a volume proves its flakes authentic. Every scheme gives the same promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Integrity {
    /// Every flake has a tag in the tree.
    #[default]
    Merkle = 0,
    /// Under a wide-block cipher, a flake that does not look random needs no tag.
    Entropy = 1,
    /// A flake that compresses keeps its tag in the room gained.
    Compress = 2,
}

impl Integrity {
    /// `merkle`, `entropy` or `compress`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Merkle => "merkle",
            Self::Entropy => "entropy",
            Self::Compress => "compress",
        }
    }
}

/// The space that one generation of writes can fill before it is checkpointed. A volume has twice
/// this, since one generation takes writes while the one before is checkpointed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JournalSize {
    /// Blocks for scattered overwrites: 8 to 16384. Under 257, a write is atomic only up to one
    /// flake fewer than this.
    pub data_blocks: u32,
    /// Blocks for commits: 64 to 2048.
    pub log_blocks: u32,
    /// Slots for nuggets that move: 1 to 128.
    pub spare_slots: u32,
}

/// How a volume is opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Access {
    /// Never write, sync or discard.
    pub read_only: bool,
    /// The budget for verified tree pages.
    pub cache_bytes: u64,
    /// What to make of the trusted counter, if the volume has one.
    pub counter: CounterPolicy,
    /// Of a volume that spans two stores, use only this one. Writing makes the other stale.
    pub alone: bool,
    /// Do so only if the other store is missing or fails.
    pub degraded: bool,
    /// Open a volume whose journal is damaged, as of the last commit before the damage, and
    /// lengthen a truncated store. Opening for writing discards the later commits for good.
    pub salvage: bool,
    /// Open even if blocks that may hold the last commit cannot be read. Salvage does so too.
    pub skip_unreadable: bool,
    /// Write nothing to a store that needs no recovery, until the volume itself is changed.
    pub lazily: bool,
    /// Refuse a volume that lacks this fingerprint, before anything that it names is touched.
    pub fingerprint: Option<[u8; 32]>,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            read_only: false,
            cache_bytes: 88 << 20,
            counter: CounterPolicy::Verify,
            alone: false,
            degraded: false,
            salvage: false,
            skip_unreadable: false,
            lazily: false,
            fingerprint: None,
        }
    }
}

/// What opening makes of a trusted counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CounterPolicy {
    /// Refuse a volume that is older than the counter, or forked from it.
    Verify,
    /// Take this copy as the true one, after a restore, and move the counter to it. Opening
    /// read-only leaves the counter as it is.
    Accept,
    /// Neither read nor move it, so that a counter that is gone can be detached or replaced, or an
    /// old copy can be read.
    SetAside,
}

/// A change of the cipher that seals new writes. Start from [`Switch::to`], and set the other fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Switch {
    /// The new cipher.
    pub cipher: String,
    /// When a read has its nugget converted.
    pub on_read: OnRead,
    /// How many further nuggets such a read has converted: up to 256.
    pub ahead: u32,
    /// Whether a sweep converts everything else.
    pub converge: bool,
}

impl Switch {
    /// A switch that converts each nugget when it is first read, and nothing else.
    pub fn to(cipher: &str) -> Self {
        Self { cipher: cipher.to_owned(), on_read: OnRead::First, ahead: 0, converge: false }
    }
}

/// When reading data under an earlier cipher has it converted, in the background.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnRead {
    /// On its first read.
    #[default]
    First = 0,
    /// When some of it is read again, so that one pass over the volume converts nothing.
    Second = 1,
    /// Reads convert nothing.
    Never = 2,
}

/// A store of its own for a mirror.
pub struct SecondStore {
    /// The store.
    pub device: Arc<dyn BlockDevice>,
    /// What [`Host::store`](crate::Host::store) will be given to find it again.
    pub address: String,
    /// The same for the store that the volume is in now.
    pub first_address: String,
}
