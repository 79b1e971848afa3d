//! Taking, listing, deleting and reverting to snapshots.

use flexcrypt::{Error, ErrorKind, Result, SnapshotInfo};
use serde::{Deserialize, Serialize};

use crate::{Job, Operation};

/// Takes a snapshot with this name.
#[derive(Debug, Serialize, Deserialize)]
pub struct CreateSnapshot(pub String);

/// Describes the snapshots, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListSnapshots;

/// Deletes snapshots, and gives their names.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub enum DeleteSnapshots {
    /// This one.
    Named(String),
    /// Those whose names start alike, but for the newest and any that are being read.
    Oldest {
        /// How their names start.
        prefix: String,
        /// How many stay.
        keep: usize,
    },
}

/// Gives the volume the data of a snapshot. A program that has the volume open refuses, unless it
/// knows that nothing is using the data.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revert {
    /// The snapshot.
    pub name: String,
    /// Whether it may be damaged.
    pub force: bool,
}

/// One snapshot. The fields are those of [`SnapshotInfo`].
#[derive(Debug, Serialize, Deserialize)]
pub struct SnapshotReport {
    /// What it was called.
    pub name: String,
    /// When it was taken, in seconds since 1970.
    pub time: u64,
    /// The size that the volume had then.
    pub size: u64,
    /// What deleting it would free.
    pub unique_bytes: u64,
    /// The ciphers of the data that it no longer shares with the volume.
    pub ciphers: Vec<String>,
    /// Whether some of that data is known to be lost.
    pub damaged: bool,
}

impl Operation for CreateSnapshot {
    fn run(self, job: &mut Job<'_>) -> Result<()> {
        job.volume().create_snapshot(&self.0)
    }
}

impl Operation for ListSnapshots {
    fn run(self, job: &mut Job<'_>) -> Result<Vec<SnapshotReport>> {
        let report = |info: SnapshotInfo| SnapshotReport {
            name: info.name,
            time: info.unix_seconds,
            size: info.size_bytes,
            unique_bytes: info.unique_bytes,
            ciphers: info.ciphers,
            damaged: info.damaged,
        };
        Ok(job.volume().snapshots()?.into_iter().map(report).collect())
    }
}

impl Operation for DeleteSnapshots {
    fn run(self, job: &mut Job<'_>) -> Result<Vec<String>> {
        let (volume, mut deleted) = (job.volume(), Vec::new());
        match self {
            Self::Named(name) => volume.delete_snapshot(&name).map(|()| deleted.push(name))?,
            Self::Oldest { prefix, keep } => {
                let mut names = volume.snapshot_names()?;
                names.retain(|name| name.starts_with(&prefix));
                names.truncate(names.len().saturating_sub(keep));
                for name in names {
                    match volume.delete_snapshot(&name) {
                        Err(error) if error.kind() == ErrorKind::InUse => {}
                        outcome => outcome.map(|()| deleted.push(name))?,
                    }
                }
            }
        }
        // A volume that is about to be closed has no background.
        if !job.is_served() {
            volume.free_deleted_snapshots()?;
        }
        Ok(deleted)
    }
}

impl Revert {
    /// For a program that knows that nothing is using the data.
    pub fn run_unused(self, job: &mut Job<'_>) -> Result<()> {
        job.volume().revert_to_snapshot(&self.name, self.force)
    }
}

impl Operation for Revert {
    fn run(self, job: &mut Job<'_>) -> Result<()> {
        if job.is_served() {
            let problem = format!(
                "process {} is using the volume's data; unmount the volume or stop that process, \
                 then revert",
                std::process::id()
            );
            return Err(Error::new(ErrorKind::InUse, problem));
        }
        self.run_unused(job)
    }
}
