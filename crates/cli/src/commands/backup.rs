//! `flexcrypt backup`, `verify-backup` and `restore`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use flexcrypt::backup::{Backup, RestoreOptions, Root};
use flexcrypt::{ErrorKind, Location, Needs, Result};
use flexcrypt_cli_common::{SecretArgs, format_size, is_repository, name_user};
use flexcrypt_control::requests::{
    BackUp, KeepRule, WaitForSweep, is_s3, repository_at, s3_settings,
};
use serde_json::json;

use super::ciphers::parse_score;
use crate::common::in_mount::must_be_outside;
use crate::common::publisher::PublisherArgs;
use crate::common::{Meter, ReadingArgs, VolumeArgs, output, usage};

#[derive(clap::Args)]
pub struct BackupArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// A folder or s3://BUCKET/PREFIX that is new, empty, or has earlier backups of this volume
    repo: PathBuf,

    /// Keep the newest N versions, or `all`; REPO remembers its --keep options [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    keep: Option<u32>,

    /// Keep the newest version of each of the last N days that have one
    #[arg(long, value_name = "N", value_parser = parse_count)]
    keep_daily: Option<u32>,

    /// The same for weeks
    #[arg(long, value_name = "N", value_parser = parse_count)]
    keep_weekly: Option<u32>,

    /// The same for months
    #[arg(long, value_name = "N", value_parser = parse_count)]
    keep_monthly: Option<u32>,

    /// Copy this snapshot, and not the present data
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,

    /// Refuse while any data is under a cipher with a lower rounds score (0 to 1)
    #[arg(long, value_name = "SCORE", value_parser = parse_score)]
    min_rounds: Option<f64>,

    /// The same for the randomization score (0 to 2)
    #[arg(long, value_name = "SCORE", value_parser = parse_score)]
    min_randomization: Option<f64>,

    /// The same for the length of the key
    #[arg(long, value_name = "N")]
    min_key_bits: Option<u32>,

    /// Instead of refusing, pause until the volume has converted that data
    #[arg(long)]
    wait: bool,

    /// Read the chunks that REPO has already, and replace damaged ones
    #[arg(long)]
    recheck: bool,

    /// On a volume in use, pause writers for at most this long at a time [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    max_hold: Option<u64>,

    /// Let an older or diverged copy of the volume replace the backup in REPO
    #[arg(long)]
    replace_newer: bool,

    /// Mark as lost what the store cannot read, and back up the rest
    #[arg(long)]
    salvage: bool,

    /// Go on even if damaged data replaces a good copy in REPO
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    reading: ReadingArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct BackupFolderArgs {
    /// The folder or s3://BUCKET/PREFIX that holds the backup
    repo: PathBuf,

    /// Take only the version for which `backup` printed this root [default: the newest]
    #[arg(long, value_name = "HEX")]
    root: Option<Root>,

    #[command(flatten)]
    publisher: PublisherArgs,
}

#[derive(clap::Args)]
pub struct VerifyBackupArgs {
    #[command(flatten)]
    source: BackupFolderArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    source: BackupFolderArgs,

    /// The file, block device or NBD URI to hold the volume
    volume: OsString,

    #[command(flatten)]
    secret: SecretArgs,

    /// Destroy whatever VOLUME holds now
    #[arg(long)]
    force: bool,
}

impl BackupFolderArgs {
    fn open(&self) -> Result<Backup> {
        let repository = repository_at(&self.repo, None)?;
        let backup = repository.open(self.root)?;
        match self.publisher.approves(backup.root())? {
            true => repository.open(Some(backup.root())),
            false => Ok(backup),
        }
    }
}

fn parse_count(text: &str) -> Result<u32, &'static str> {
    let count = if text.eq_ignore_ascii_case("all") { Some(u32::MAX) } else { text.parse().ok() };
    count.filter(|&count| count > 0).ok_or("give a number from 1, or all")
}

pub fn back_up(args: &BackupArgs) -> Result<()> {
    // Mistakes in the address and the settings show before the prompt.
    repository_at(&args.repo, None)?;
    if !is_s3(&args.repo) {
        must_be_outside(&args.volume.location()?, &args.repo)?;
    }
    let options = args.reading.options().skip_unreadable(args.salvage);
    let has_floor =
        args.min_rounds.or(args.min_randomization).is_some() || args.min_key_bits.is_some();
    let mut session = match args.wait && has_floor && args.reading.may_write() {
        true => args.volume.session_as::<WaitForSweep>(options),
        false => args.volume.session_as::<BackUp>(options),
    }?;
    if is_s3(&args.repo) {
        session.lend(s3_settings()?.into())?;
    }
    let mut request = BackUp::to(&args.repo)?;
    let counts = [args.keep, args.keep_daily, args.keep_weekly, args.keep_monthly];
    request.keep = (counts != [None; 4]).then(|| KeepRule(counts.map(Option::unwrap_or_default)));
    request.wait = args.wait && has_floor;
    request.min_rounds = args.min_rounds.unwrap_or_default();
    request.min_randomization = args.min_randomization.unwrap_or_default();
    request.min_key_bits = args.min_key_bits.unwrap_or_default();
    request.max_hold = args.max_hold.map(Duration::from_secs);
    (request.recheck, request.force) = (args.recheck, args.force);
    request.replace_newer = args.replace_newer;
    (request.salvage, request.snapshot) = (args.salvage, args.snapshot.clone());
    let report = session.call_with(request, &mut Meter::default())?;
    session.close()?;
    report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    warn_of_loss(report.lost_bytes);
    if args.json {
        return output::print_json(&json!(report));
    }
    output::print(&format!(
        "Copied {} of {} chunks ({} of {})\nRoot: {}",
        report.copied_chunks,
        report.chunks,
        format_size(report.copied_bytes),
        format_size(report.stored_bytes),
        report.root
    ))
}

pub fn verify(args: &VerifyBackupArgs) -> Result<()> {
    Needs::default().spare_stdout()?;
    let backup = args.source.open()?;
    backup.verify(bar("Verifying"))?;
    if args.source.root.is_none() && !args.source.publisher.is_given() {
        tracing::warn!("without --root, a forged or older backup passes too");
    }
    let (root, chunks, stored_bytes) = (backup.root(), backup.chunks(), backup.stored_bytes());
    if args.json {
        return output::print_json(&json!({
            "root": root.to_string(),
            "chunks": chunks,
            "stored_bytes": stored_bytes,
            "size": backup.size_bytes(),
            "time": backup.unix_seconds(),
            "lost_bytes": backup.lost_bytes(),
        }));
    }
    let stored = format_size(stored_bytes);
    let finding = match backup.lost_bytes() {
        0 => "No damage:".to_owned(),
        lost => format!(
            "DAMAGED: the volume had lost {} when it was backed up\nThe rest is whole:",
            format_size(lost)
        ),
    };
    output::print(&format!("{finding} {chunks} chunks ({stored}) verified\nRoot: {root}"))
}

pub fn restore(args: &RestoreArgs) -> Result<()> {
    let location = Location::parse(&args.volume)?;
    if is_repository(&location) && !is_repository(&Location::from(&args.source.repo)) {
        let repo = Location::from(&args.source.repo);
        return Err(usage(format!(
            "the backup comes first; run `flexcrypt restore {location} {repo}`"
        )));
    }
    let backup = args.source.open()?;
    let needs = args.secret.needs().and(backup.needs());
    needs.spare_store(&location, ErrorKind::InvalidInput)?;
    needs.store(&location).spare_stdout()?;
    let ask = || args.secret.read_for_backup(&Location::from(&args.source.repo), &backup);
    let options = RestoreOptions::new().force(args.force);
    let report = options.restore(&backup, &location, ask, bar("Checking and restoring"));
    let report = report.map_err(|error| name_user(&location, error))?;
    warn_of_loss(report.lost_bytes);
    let size = format_size(backup.size_bytes());
    output::print(&format!("Restored {location}: {size}\nRoot: {}", backup.root()))?;
    let Some(counter) = report.counter else { return Ok(()) };
    output::print(&format!(
        "It will not open yet, because its counter, {}, names another copy. To look at it, give\n\
         --read-only --accept-rollback. To go on with it, run one of:\n  \
         flexcrypt counter accept {location}          every other copy then stops opening\n  \
         flexcrypt counter attach {location} --counter SPEC --force   if that counter is gone",
        counter.escape_debug()
    ))
}

fn warn_of_loss(lost_bytes: u64) {
    if lost_bytes > 0 {
        let lost = format_size(lost_bytes);
        tracing::warn!("{lost} of the volume was unreadable, and stays so; see `flexcrypt check`");
    }
}

/// It appears at the first call, and so after any prompt.
fn bar(verb: &'static str) -> impl FnMut(u64, u64) -> Result<()> {
    let mut bar = None;
    move |done, total| {
        bar.get_or_insert_with(|| output::progress(verb, Some(total))).set_position(done);
        Ok(())
    }
}
