//! `flexcrypt backup`, `verify-backup` and `restore`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use flexcrypt::backup::{Backup, RestoreOptions, Root};
use flexcrypt::{ErrorKind, Location, Needs, Result};
use flexcrypt_cli_common::{SecretArgs, format_size};
use flexcrypt_control::requests::BackUp;
use serde_json::json;

use super::ciphers::parse_score;
use crate::common::in_mount::must_be_outside;
use crate::common::{Meter, ReadingArgs, VolumeArgs, output};

#[derive(clap::Args)]
pub struct BackupArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// A new or empty folder, or one with an earlier backup of this volume
    dir: PathBuf,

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

    /// Read the chunks that DIR has already, and replace damaged ones
    #[arg(long)]
    recheck: bool,

    /// On a volume in use, pause writers for at most this long at a time [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    max_hold: Option<u64>,

    /// Let an older or diverged copy of the volume replace the backup in DIR
    #[arg(long)]
    replace_newer: bool,

    /// Mark as lost what the store cannot read, and back up the rest
    #[arg(long)]
    salvage: bool,

    /// Go on even if damaged data replaces a good copy in DIR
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
    /// The folder that holds the backup
    dir: PathBuf,

    /// Refuse any backup but the one for which `backup` printed this root
    #[arg(long, value_name = "HEX")]
    root: Option<Root>,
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

pub fn back_up(args: &BackupArgs) -> Result<()> {
    must_be_outside(&args.volume.location()?, &args.dir)?;
    let options = args.reading.options().skip_unreadable(args.salvage);
    let mut session = args.volume.session_as::<BackUp>(options)?;
    let mut request = BackUp::to(&args.dir)?;
    request.min_rounds = args.min_rounds.unwrap_or_default();
    request.min_randomization = args.min_randomization.unwrap_or_default();
    request.min_key_bits = args.min_key_bits.unwrap_or_default();
    request.max_hold = args.max_hold.map(Duration::from_secs);
    (request.recheck, request.force) = (args.recheck, args.force);
    request.replace_newer = args.replace_newer;
    (request.salvage, request.snapshot) = (args.salvage, args.snapshot.clone());
    let report = session.call_with(request, &mut Meter::default())?;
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
    let backup = Backup::open(&args.source.dir, args.source.root)?;
    backup.verify(bar("Verifying"))?;
    if args.source.root.is_none() {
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
        }));
    }
    let stored = format_size(stored_bytes);
    output::print(&format!("No damage: {chunks} chunks ({stored}) verified\nRoot: {root}"))
}

pub fn restore(args: &RestoreArgs) -> Result<()> {
    let location = Location::parse(&args.volume)?;
    let backup = Backup::open(&args.source.dir, args.source.root)?;
    let needs = args.secret.needs().and(backup.needs());
    needs.spare_store(&location, ErrorKind::InvalidInput)?;
    needs.store(&location).spare_stdout()?;
    let ask = || args.secret.read(&Location::from(&args.source.dir));
    let options = RestoreOptions::new().force(args.force);
    let report = options.restore(&backup, &location, ask, bar("Checking and restoring"))?;
    warn_of_loss(report.lost_bytes);
    let size = format_size(backup.size_bytes());
    output::print(&format!("Restored {location}: {size}\nRoot: {}", backup.root()))?;
    let Some(counter) = report.counter else { return Ok(()) };
    output::print(&format!(
        "It will not open yet, because its counter, {}, names another copy. To look at it, give\n\
         --read-only --accept-rollback. To go on with it, run one of:\n  \
         flexcrypt counter accept {location}          every other copy then stops opening\n  \
         flexcrypt counter detach {location} --force  if the counter is gone; turns protection off",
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
