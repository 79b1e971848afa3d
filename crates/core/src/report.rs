//! What a volume says about itself.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Error, Integrity, OnRead};

/// The state of an open volume at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Random, fixed at create, and shared by copies.
    pub volume_id: [u8; 16],
    /// Unlike the id, this cannot be copied without the volume's key. A rekey keeps it.
    pub fingerprint: [u8; 32],
    /// The size that clients see.
    pub size_bytes: u64,
    /// The bytes that the volume spans of the store that serves reads.
    pub store_bytes: u64,
    /// The size of a nugget.
    pub nugget_bytes: u32,
    /// The room for a cipher's extra bytes, per flake.
    pub extra_room_bytes: u32,
    /// The cipher that seals new writes.
    pub cipher: String,
    /// The cipher that seals metadata.
    pub metadata_cipher: String,
    /// Written bytes of the region that serves reads, by the name of the cipher that seals them.
    pub bytes_by_cipher: BTreeMap<String, u64>,
    /// How flakes are proved authentic.
    pub integrity: Integrity,
    /// The written bytes of that region whose flakes have no tag in the tree.
    pub tagless_bytes: u64,
    /// Its leaves, which hold tags and keycounts, as of the last checkpoint: 4 KiB each.
    pub leaf_bytes: u64,
    /// When a read has its nugget converted.
    pub on_read: OnRead,
    /// How many further nuggets such a read has converted.
    pub ahead: u32,
    /// The copies of the data: one, or two with a mirror.
    pub regions: Vec<RegionStatus>,
    /// The pinned ranges, in order.
    pub pins: Vec<Pin>,
    /// The sweep, if one is under way.
    pub sweep: Option<SweepStatus>,
    /// Nuggets that reads want converted or healed.
    pub queued_nuggets: u64,
    /// The number of the newest durable commit.
    pub version: u64,
    /// The trusted counter, if rollback protection is on.
    pub counter: Option<CounterStatus>,
    /// Why the volume takes no writes, if it takes none.
    pub read_only_reason: Option<String>,
    /// Traffic since the volume was opened.
    pub io: IoCounts,
    /// What snapshots keep in the region that serves reads, with their metadata.
    pub snapshot_bytes: u64,
}

/// One full copy of the data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RegionStatus {
    /// 0 or 1.
    pub number: usize,
    /// What it does now.
    pub role: RegionRole,
    /// The cipher that seals new writes in it.
    pub cipher: String,
    /// The address of its store, if the volume spans two.
    pub store: Option<String>,
    /// Written bytes, by the name of the cipher that seals them. Empty if it is stale.
    pub bytes_by_cipher: BTreeMap<String, u64>,
    /// Whether a check or a read has found damage in it since a check last found it whole. This
    /// is kept only while there are two regions.
    pub damage_on_record: bool,
}

/// What a region does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegionRole {
    /// It serves reads.
    Serving,
    /// It is a complete copy, and stands in for flakes that fail in the other.
    Mirror,
    /// It takes writes, and a sweep is copying the rest to it.
    Filling,
    /// Its store failed or was left out. It is refilled once that store is back.
    Stale,
}

/// A range that keeps one cipher.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pin {
    /// Where it starts.
    pub offset_bytes: u64,
    /// Its length.
    pub length_bytes: u64,
    /// Its cipher.
    pub cipher: String,
}

/// A pass over the volume in the background. It always enforces pins.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepStatus {
    /// How much of its span it has passed, written or not.
    pub done_bytes: u64,
    /// Its span.
    pub total_bytes: u64,
    /// It converts data to the active cipher.
    pub converging: bool,
    /// It fills a mirror.
    pub filling: bool,
    /// It moves data to new keys.
    pub rekeying: bool,
}

/// A volume's trusted counter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CounterStatus {
    /// Where it is.
    pub address: String,
    /// How much flushed history a rollback can hide. With zero, none.
    pub interval_seconds: u32,
    /// The commit that it names, unless it is blank or was set aside.
    pub version: Option<u64>,
}

/// Traffic since a volume was opened.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct IoCounts {
    /// Read requests.
    pub reads: u64,
    /// Bytes that clients read.
    pub read_bytes: u64,
    /// Write requests.
    pub writes: u64,
    /// Bytes that clients wrote.
    pub written_bytes: u64,
    /// Flush requests.
    pub flushes: u64,
    /// Bytes read from stores.
    pub store_read_bytes: u64,
    /// Bytes written to stores.
    pub store_written_bytes: u64,
    /// The part of the reads that was pages of the tree.
    pub integrity_read_bytes: u64,
    /// The part of the writes that was pages and commits.
    pub integrity_written_bytes: u64,
    /// Syncs of stores.
    pub store_syncs: u64,
    /// Finished checkpoints.
    pub checkpoints: u64,
}

/// What opening a volume found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Recovery {
    /// Commits replayed from the journal. None are left after a clean close.
    pub replayed_commits: u64,
    /// Whether the last commit was dropped because a flake of it never reached the store.
    pub dropped_commit: bool,
    /// Commits beyond a break in the journal, which [salvage](crate::Access::salvage) left out.
    pub lost_commits: u64,
    /// Sentences that the user should see.
    pub warnings: Vec<String>,
}

/// A run of bytes that are all stored, or all unwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The length of the run.
    pub length_bytes: u64,
    /// If false, the run takes no space and reads as zeros.
    pub written: bool,
}

impl Extent {
    #[doc(hidden)]
    pub fn new(length_bytes: u64, written: bool) -> Self {
        Self { length_bytes, written }
    }
}

/// What verifying a volume found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckReport {
    /// Bytes that were read and found authentic.
    pub verified_bytes: u64,
    /// Bytes that cannot be read.
    pub damaged_bytes: u64,
    /// The first [`Self::MAX_RANGES`] byte ranges that cannot be read, sorted and merged.
    pub damaged: Vec<Range<u64>>,
    /// The part of `damaged_bytes` for which the store gave errors, so that it may yet be whole.
    pub unreadable_bytes: u64,
    /// Headers, roots, pages and mirrored flakes of which one copy is bad. No data is lost by these yet.
    pub bad_copies: u64,
    /// Those of them for which the store gave errors.
    pub unreadable_copies: u64,
    /// Such copies that a repair has mended.
    pub mended_copies: u64,
    /// The snapshots that have lost data of their own. They also share the volume's damage.
    pub damaged_snapshots: Vec<String>,
    /// The store only gave errors for that data, so it may yet be whole.
    pub snapshots_unreadable: bool,
    /// The list of snapshots is damaged, so none can be read. A repair then gives them all up.
    pub snapshots_lost: bool,
}

impl CheckReport {
    /// The most ranges that a report lists.
    pub const MAX_RANGES: usize = 100_000;

    /// Whether nothing at all is damaged.
    pub fn is_clean(&self) -> bool {
        self.damaged_bytes == 0
            && self.bad_copies == 0
            && self.damaged_snapshots.is_empty()
            && !self.snapshots_lost
    }

    pub(crate) fn add_damage(&mut self, range: Range<u64>) {
        self.damaged_bytes += range.end - range.start;
        if let Some(last) = self.damaged.last_mut().filter(|last| last.end == range.start) {
            last.end = range.end;
        } else if self.damaged.len() < Self::MAX_RANGES {
            self.damaged.push(range);
        }
    }
}

/// One snapshot of a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// What it was called.
    pub name: String,
    /// When it was taken, in seconds since 1970.
    pub unix_seconds: u64,
    /// The size that the volume had then.
    pub size_bytes: u64,
    /// The data that is kept for it alone, and so what deleting it would free.
    pub unique_bytes: u64,
    /// The ciphers of the data that it no longer shares with the volume.
    pub ciphers: Vec<String>,
    /// Some of that data is known to be lost. Only a check finds all damage.
    pub damaged: bool,
}

/// One store of a volume.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreReport {
    /// 0 or 1.
    pub number: usize,
    /// Empty unless the volume spans two.
    pub address: String,
    /// The number of a region in it.
    pub region: usize,
    /// False while the volume goes on without it.
    pub is_in_use: bool,
    /// A region in it is filling.
    pub is_filling: bool,
    /// A region in it has damage on record.
    pub damage_on_record: bool,
    /// Reads that it has failed.
    pub read_errors: u64,
    /// Writes and syncs that it has failed, other than for lack of space.
    pub write_errors: u64,
}

/// Something that an operator should hear of. Stores are given by number and address.
#[derive(Debug)]
pub enum Incident<'a> {
    /// The store's copy of these bytes of the volume failed authentication.
    Unauthentic((usize, &'a str), Range<u64>),
    /// It was rewritten from the other copy.
    Healed((usize, &'a str), Range<u64>),
    /// No copy gave a client these bytes.
    ReadFailed(Range<u64>, &'a Error),
    /// The volume goes on without the store.
    Failover((usize, &'a str), &'a Error),
    /// It takes no more writes.
    ReadOnly(&'a Error),
}
