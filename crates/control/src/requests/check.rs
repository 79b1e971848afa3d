//! Verifying a volume.

use flexcrypt::Result;
use serde::{Deserialize, Serialize};

use crate::{Job, Operation, Request, Task};

/// Verifies all data and metadata. Damage is in the report, and is no error.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check;

/// What a [`Check`] found.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// Whether nothing at all is damaged.
    pub clean: bool,
    /// Written data that is authentic.
    pub verified_bytes: u64,
    /// Data that cannot be read.
    pub damaged_bytes: u64,
    /// The first 100,000 ranges of it.
    pub damaged: Vec<ByteRange>,
    /// The first 1000 files in those ranges, if the serving program knows of files.
    pub damaged_files: Vec<String>,
    /// Metadata and mirrored data of which one copy is bad.
    pub bad_copies: u64,
}

/// A part of the volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByteRange {
    /// Where it starts.
    pub offset: u64,
    /// How long it is.
    pub length: u64,
}

const MAX_FILES: usize = 1000;

impl Request for Check {
    const NAME: &str = "check";
    const WRITES: bool = false;
    type Reply = CheckReport;
}

impl Operation for Check {
    fn run(self, job: &mut Job<'_>) -> Result<CheckReport> {
        let found = job.volume().try_check(|done, total| job.progress(Task::Check, done, total))?;
        let mut damaged_files = job.files_in(&found.damaged);
        damaged_files.truncate(MAX_FILES);
        let damaged = (found.damaged.iter())
            .map(|range| ByteRange { offset: range.start, length: range.end - range.start });
        Ok(CheckReport {
            clean: found.is_clean(),
            verified_bytes: found.verified_bytes,
            damaged_bytes: found.damaged_bytes,
            damaged: damaged.collect(),
            damaged_files,
            bad_copies: found.bad_copies,
        })
    }
}
