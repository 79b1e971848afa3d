//! Verifying and repairing a volume.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use flexcrypt::{ErrorKind, Result, Volume};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Job, Operation, Task};

/// Verifies all data and metadata. Damage is in the report, and is no error.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check;

/// Like [`Check`], at no more than so many bytes a second, unless that is 0.
#[derive(Debug, Serialize, Deserialize)]
pub struct Scrub(pub u64);

/// Like [`Check`], but mends what it can and records the rest as lost.
#[derive(Debug, Serialize, Deserialize)]
pub struct Repair;

/// What a [`Check`] found, or a [`Repair`] left.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checked {
    /// Whether nothing at all is damaged.
    pub clean: bool,
    /// Written data that is authentic.
    pub verified_bytes: u64,
    /// Data that cannot be read.
    pub damaged_bytes: u64,
    /// The first 100,000 ranges of it.
    pub damaged: Vec<ByteRange>,
    /// The part of it for which the store gave errors, so that it may yet be whole.
    #[serde(default)]
    pub unreadable_bytes: u64,
    /// The first 1000 files in those ranges, if the serving program knows of files.
    pub damaged_files: Vec<String>,
    /// The snapshots that have lost data of their own.
    #[serde(default)]
    pub damaged_snapshots: Vec<String>,
    /// Whether the store only gave errors for that data.
    #[serde(default)]
    pub snapshots_unreadable: bool,
    /// Whether the list of snapshots is damaged. A repair gives them all up.
    #[serde(default)]
    pub snapshots_lost: bool,
    /// Metadata and mirrored data of which one copy is bad.
    pub bad_copies: u64,
    /// Those of them for which the store gave errors.
    #[serde(default)]
    pub unreadable_copies: u64,
    /// Such copies that a repair has mended.
    pub mended_copies: u64,
    /// Commits beyond a break in the journal, which were given up to open the volume.
    pub lost_commits: u64,
}

/// A part of the volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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

/// A server that is stopping waits this long for a scrub.
const MAX_REST: Duration = Duration::from_secs(4);
const MAX_FILES: usize = 1000;
const BLOCK_BYTES: usize = 4096;
/// Beyond this, trying each block may take longer than a check, which goes by nuggets. Up to
/// here a report has room for every range.
const MAX_REREAD_BYTES: u64 = 256 << 20;

impl Checked {
    /// Brings the report of a [`Repair`] up to date, after some of the damage was overwritten or
    /// trimmed. That counts as mended.
    pub fn revise(mut self, job: &mut Job<'_>) -> Result<Self> {
        let (damaged_bytes, mended_copies) = (self.damaged_bytes, self.mended_copies);
        if damaged_bytes > MAX_REREAD_BYTES {
            self = Check.run(job)?;
        } else {
            let (left, rewritten_bytes) = reread(job.volume(), &self.damaged)?;
            self.verified_bytes += rewritten_bytes;
            self.damaged = left.iter().map(ByteRange::from).collect();
            self.damaged_bytes = self.damaged.iter().map(|range| range.length).sum();
            self.damaged_files = files_in(job, &left);
            self.clean = left.is_empty()
                && self.bad_copies == 0
                && self.damaged_snapshots.is_empty()
                && !self.snapshots_lost;
            let mut left = flexcrypt::CheckReport::default();
            (left.damaged_bytes, left.bad_copies) = (self.damaged_bytes, self.bad_copies);
            (left.damaged_snapshots, left.snapshots_lost) =
                (self.damaged_snapshots.clone(), self.snapshots_lost);
            job.volume().record_check(&left);
        }
        let mended_blocks = damaged_bytes.saturating_sub(self.damaged_bytes) / BLOCK_BYTES as u64;
        Ok(Self { mended_copies: mended_copies + mended_blocks, ..self })
    }
}

/// The parts of `damaged` that still are, and how much of the rest holds data.
fn reread(volume: &Volume, damaged: &[ByteRange]) -> Result<(Vec<Range<u64>>, u64)> {
    let (mut left, mut written_bytes) = (Vec::<Range<u64>>::new(), 0);
    let mut block = Zeroizing::new([0; BLOCK_BYTES]);
    let starts =
        |range: &ByteRange| (range.offset..range.offset + range.length).step_by(BLOCK_BYTES);
    for start in damaged.iter().flat_map(starts) {
        let end = start + BLOCK_BYTES as u64;
        match volume.read_at(start, &mut *block) {
            Ok(()) if volume.extents(start, end - start, 1)?.iter().any(|run| run.written) => {
                written_bytes += end - start;
            }
            Err(error) if error.kind() == ErrorKind::Damaged => match left.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => left.push(start..end),
            },
            outcome => outcome?,
        }
    }
    Ok((left, written_bytes))
}

fn files_in(job: &Job<'_>, damaged: &[Range<u64>]) -> Vec<String> {
    let mut files = job.files_in(damaged);
    files.truncate(MAX_FILES);
    files
}

impl Operation for Check {
    fn run(self, job: &mut Job<'_>) -> Result<Checked> {
        let found = job.volume().check(|done, total| job.progress(Task::Check, done, total))?;
        Ok(report(job, &found))
    }
}

impl Operation for Scrub {
    fn run(self, job: &mut Job<'_>) -> Result<Checked> {
        // Progress is reported after each nugget.
        let nugget_seconds = f64::from(job.volume().status()?.nugget_bytes) / self.0 as f64;
        let pace = Duration::try_from_secs_f64(nugget_seconds).unwrap_or_default().min(MAX_REST);
        let mut last = Instant::now();
        let found = job.volume().check(|done, total| {
            thread::sleep(pace.saturating_sub(last.elapsed()));
            last = Instant::now();
            job.progress(Task::Check, done, total)
        })?;
        Ok(report(job, &found))
    }
}

impl Operation for Repair {
    fn run(self, job: &mut Job<'_>) -> Result<Checked> {
        let left = job.volume().repair(|done, total| job.progress(Task::Check, done, total))?;
        Ok(report(job, &left))
    }
}

fn report(job: &Job<'_>, found: &flexcrypt::CheckReport) -> Checked {
    Checked {
        clean: found.is_clean(),
        verified_bytes: found.verified_bytes,
        damaged_bytes: found.damaged_bytes,
        damaged: found.damaged.iter().map(ByteRange::from).collect(),
        damaged_files: files_in(job, &found.damaged),
        unreadable_bytes: found.unreadable_bytes,
        damaged_snapshots: found.damaged_snapshots.clone(),
        snapshots_unreadable: found.snapshots_unreadable,
        snapshots_lost: found.snapshots_lost,
        bad_copies: found.bad_copies,
        unreadable_copies: found.unreadable_copies,
        mended_copies: found.mended_copies,
        lost_commits: job.volume().lost_commits(),
    }
}
