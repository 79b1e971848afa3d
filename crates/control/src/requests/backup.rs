//! Taking a backup. The process that has the volume open writes the folder, so the volume never
//! waits for the client.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flexcrypt::backup::BackupOptions;
use flexcrypt::{Error, ErrorKind, Location, Result};
use serde::{Deserialize, Serialize};

use super::{is_s3, repository_at};
use crate::{Job, Operation, Task};

/// Brings a repository up to date. For S3, the first lent secret has the settings. The fields are those of [`BackupOptions`].
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackUp {
    folder: OsString,
    /// Its device and inode. In a container, the same path may lead somewhere else.
    identity: (u64, u64),
    /// The lowest rounds score of any data.
    pub min_rounds: f64,
    /// The lowest randomization score.
    pub min_randomization: f64,
    /// The shortest key.
    pub min_key_bits: u32,
    /// Whether to read the chunk files that could be kept.
    pub recheck: bool,
    /// Whether damaged data may replace a good copy.
    pub force: bool,
    /// Whether an older or forked copy may replace the backup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace_newer: bool,
    /// Whether to give up on blocks that cannot be read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub salvage: bool,
    /// The longest that writes are held at a time.
    pub max_hold: Option<Duration>,
    /// The snapshot to copy, in place of the present data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// A new rule for which versions to keep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<KeepRule>,
    /// Whether to pause while data is under a weak cipher.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wait: bool,
}

/// How many versions to keep: the newest, and the newest of each day, week and month.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeepRule(pub [u32; 4]);

/// What a [`BackUp`] did.
#[derive(Debug, Serialize, Deserialize)]
pub struct BackedUp {
    /// The root of the manifest's Merkle tree, in hex.
    pub root: String,
    /// The chunk files of the backup.
    pub chunks: u64,
    /// Their size.
    pub stored_bytes: u64,
    /// Those that this run wrote.
    pub copied_chunks: u64,
    /// Their size.
    pub copied_bytes: u64,
    /// Data that could not be read.
    pub lost_bytes: u64,
    /// The longest time for which writes were held.
    pub held_seconds: f64,
    /// What the user should be told.
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl BackUp {
    /// With the defaults. It makes `folder` if that is missing.
    pub fn to(folder: &Path) -> Result<Self> {
        if is_s3(folder) {
            return Ok(Self { folder: folder.into(), ..Self::default() });
        }
        let find = || {
            if !folder.try_exists()? {
                DirBuilder::new().mode(0o700).create(folder)?;
            }
            Ok((fs::canonicalize(folder)?.into(), identity(folder)?))
        };
        let failed = |error| Error::io(format_args!("prepare {}", Location::from(folder)), error);
        let (folder, identity) = find().map_err(failed)?;
        Ok(Self { folder, identity, ..Self::default() })
    }
}

fn identity(folder: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(folder).map(|found| (found.dev(), found.ino()))
}

impl Operation for BackUp {
    fn run(self, job: &mut Job<'_>) -> Result<BackedUp> {
        let folder = PathBuf::from(self.folder);
        if !is_s3(&folder) && identity(&folder).ok() != Some(self.identity) {
            let problem = format!(
                "the program that has the volume open does not see {}; give a folder that both see",
                Location::from(folder)
            );
            return Err(Error::new(ErrorKind::Io, problem));
        }
        let options = BackupOptions::new()
            .min_rounds(self.min_rounds)
            .min_randomization(self.min_randomization)
            .min_key_bits(self.min_key_bits)
            .recheck(self.recheck)
            .replace_newer(self.replace_newer)
            .salvage(self.salvage)
            .force(self.force);
        let options = self.max_hold.into_iter().fold(options, BackupOptions::max_hold);
        let options = self.snapshot.into_iter().fold(options, BackupOptions::snapshot);
        let options = self.keep.into_iter().fold(
            options,
            |options, KeepRule([last, days, weeks, months])| {
                options.keep_last(last).keep_daily(days).keep_weekly(weeks).keep_monthly(months)
            },
        );
        let (volume, repository) =
            (job.volume(), repository_at(&folder, job.lent_secrets().next())?);
        // On a volume that is otherwise closed, nothing but a pending sweep would end a pause.
        let options = options.wait(self.wait && job.is_served());
        if self.wait && !job.is_served() && !volume.is_read_only() {
            volume.wait_for_sweep(|sweep| {
                job.progress(Task::Converge, sweep.done_bytes, sweep.total_bytes)
            })?;
        }
        let task = |total| if total == 0 { Task::BackupPaused } else { Task::Backup };
        let taken =
            options.back_up_to(volume, &repository, |at, all| job.progress(task(all), at, all))?;
        Ok(BackedUp {
            root: taken.root.to_string(),
            chunks: taken.chunks,
            stored_bytes: taken.stored_bytes,
            copied_chunks: taken.copied_chunks,
            copied_bytes: taken.copied_bytes,
            lost_bytes: taken.lost_bytes,
            held_seconds: taken.held.as_secs_f64(),
            warnings: taken.warnings,
        })
    }
}
