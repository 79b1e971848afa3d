//! Verifying and repairing a volume.

use std::ops::Range;

use flexcrypt::Result;
use serde::{Deserialize, Serialize};

use crate::{Job, Operation, Request, Task};

/// Verifies all data and metadata. Damage is in the report, and is no error.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check;

/// Like [`Check`], but mends what it can and records the rest as lost.
#[derive(Debug, Serialize, Deserialize)]
pub struct Repair;

/// What a [`Check`] found, or a [`Repair`] left.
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
    /// Such copies that a repair has mended.
    pub mended_copies: u64,
    /// Commits beyond a break in the journal, which were given up to open the volume.
    pub lost_commits: u64,
}

/// A part of the volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByteRange {
    /// Where it starts.
    pub offset: u64,
    /// How long it is.
    pub length: u64,
}

impl From<&Range<u64>> for ByteRange {
    fn from(range: &Range<u64>) -> Self {
        Self { offset: range.start, length: range.end - range.start }
    }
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
        Ok(report(job, &found))
    }
}

impl Request for Repair {
    const NAME: &str = "repair";
    const WRITES: bool = true;
    type Reply = CheckReport;
}

impl Operation for Repair {
    fn run(self, job: &mut Job<'_>) -> Result<CheckReport> {
        let left = job.volume().try_repair(|done, total| job.progress(Task::Check, done, total))?;
        Ok(report(job, &left))
    }
}

fn report(job: &Job<'_>, found: &flexcrypt::CheckReport) -> CheckReport {
    let mut damaged_files = job.files_in(&found.damaged);
    damaged_files.truncate(MAX_FILES);
    CheckReport {
        clean: found.is_clean(),
        verified_bytes: found.verified_bytes,
        damaged_bytes: found.damaged_bytes,
        damaged: found.damaged.iter().map(ByteRange::from).collect(),
        damaged_files,
        bad_copies: found.bad_copies,
        mended_copies: found.mended_copies,
        lost_commits: job.volume().lost_commits(),
    }
}
