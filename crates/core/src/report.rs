//! What a volume says about itself.

use std::collections::BTreeMap;
use std::ops::Range;

/// The state of an open volume at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Random, fixed at create, and shared by copies.
    pub volume_id: [u8; 16],
    /// The size that clients see.
    pub size_bytes: u64,
    /// The bytes of the store that the volume spans.
    pub store_bytes: u64,
    /// The size of a nugget.
    pub nugget_bytes: u32,
    /// The room for a crypt's extra bytes, per flake.
    pub extra_room_bytes: u32,
    /// The crypt that seals new writes.
    pub crypt: String,
    /// The crypt that seals metadata.
    pub metadata_crypt: String,
    /// Written bytes, by the name of the crypt that seals them.
    pub bytes_by_crypt: BTreeMap<String, u64>,
    /// The number of the newest durable commit.
    pub version: u64,
    /// The trusted counter, if rollback protection is on.
    pub counter: Option<CounterStatus>,
    /// Why the volume takes no writes, if it takes none.
    pub read_only: Option<String>,
    /// Traffic since the volume was opened.
    pub io: IoCounts,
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
    /// Headers, roots and pages of which one copy is bad. No data is lost by these yet.
    pub bad_copies: u64,
}

impl CheckReport {
    /// The most ranges that a report lists.
    pub const MAX_RANGES: usize = 100_000;

    /// Whether nothing at all is damaged.
    pub fn is_clean(&self) -> bool {
        self.damaged_bytes == 0 && self.bad_copies == 0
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
