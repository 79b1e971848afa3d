//! `flexcrypt check`. It succeeds only if nothing is left damaged.
//!
//! Without `--repair` it changes no byte of a closed volume but a mirror's record of damage.
//! Without `--force` it gives up nothing that another copy of the store, or a mended journal, could
//! bring back.

use flexcrypt::{CounterPolicy, Error, ErrorKind, Location, OpenOptions, Result};
use flexcrypt_cli_common::format_size;
use flexcrypt_control::Session;
use flexcrypt_control::requests::{ByteRange, Check, Checked, GetStatus, Repair};
use serde_json::json;

use super::status::advice_on_missing;
use crate::common::{Meter, VolumeArgs, output, reading, usage};

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// Repair from second copies and the mirror, and mark the rest of the damage as lost
    #[arg(long)]
    repair: bool,

    /// Also give up, for good, the writes after a break in the journal and a store's missing end
    #[arg(long, requires = "repair")]
    force: bool,

    /// Change no byte of the volume, not even to note damage to a mirror
    #[arg(long, conflicts_with = "repair")]
    read_only: bool,

    /// Check even a copy that is older than its counter; --repair --force moves that back to it
    #[arg(long)]
    accept_rollback: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &CheckArgs) -> Result<()> {
    let mut session = match args.repair {
        true => open_for_repair(args)?,
        false => args
            .volume
            .session_as::<Check>(reading(args.accept_rollback).record_damage(!args.read_only))?,
    };
    let report = match args.repair {
        true => session.call_with(Repair, &mut Meter::default()),
        false => session.call_with(Check, &mut Meter::default()),
    }?;
    let status = (report.bad_copies > 0).then(|| session.call(GetStatus).ok()).flatten();
    let missing = status.and_then(|status| advice_on_missing(&status.state.health?));
    session.close()?;
    match args.json {
        true => output::print_json(&json!(report))?,
        false => output::print(&as_text(&report))?,
    }
    if report.clean {
        return Ok(());
    }
    // A missing store counts as one bad copy, which no repair can mend.
    if report.damaged_bytes == 0
        && report.bad_copies == 1
        && let Some(advice) = missing
    {
        let (kind, cause) = match report.unreadable_copies {
            0 => (ErrorKind::Damaged, ""),
            _ => (ErrorKind::Io, " since the store gave errors"),
        };
        let problem = format!(
            "{} is degraded, with one of its two stores out of use{cause}; {advice}",
            args.volume.location()?
        );
        return Err(Error::new(kind, problem));
    }
    if (report.damaged_bytes, report.bad_copies)
        == (report.unreadable_bytes, report.unreadable_copies)
        && (report.damaged_snapshots.is_empty() || report.snapshots_unreadable)
        && !report.snapshots_lost
    {
        let problem = format!(
            "the store gave errors for parts of {}, which may yet be whole; check again when it \
             works, or give up on those parts with `flexcrypt check --repair`",
            args.volume.location()?
        );
        return Err(Error::new(ErrorKind::Io, problem));
    }
    let advice = match (report.damaged_bytes, args.repair) {
        (0, false) if report.snapshots_lost => {
            "its present data is whole, and `flexcrypt check --repair` gives up the snapshots"
        }
        (0, true) if report.snapshots_lost => {
            "its present data is whole, but its snapshots are gone"
        }
        (0, _) if !report.damaged_snapshots.is_empty() => {
            "its present data is whole; save what you need of the listed snapshots with `flexcrypt \
             export --snapshot NAME --salvage`, and delete them"
        }
        (0, false) => "no data is lost yet, so repair it with `flexcrypt check --repair`",
        (0, true) => {
            "one of its two stores is out of use, as `flexcrypt status` shows, or gave errors \
             during the repair"
        }
        _ if !report.damaged_files.is_empty() => {
            "delete the listed files or restore them, then run `flexcrypt check --repair`"
        }
        _ => "the listed ranges cannot be read until they are overwritten, as from a backup",
    };
    Err(Error::new(ErrorKind::Damaged, format!("{} is damaged; {advice}", args.volume.location()?)))
}

fn open_for_repair(args: &CheckArgs) -> Result<Session> {
    if args.accept_rollback && !args.force {
        return Err(usage("with --repair, --accept-rollback moves the counter, and needs --force"));
    }
    let policy = if args.accept_rollback { CounterPolicy::Accept } else { CounterPolicy::Verify };
    let options =
        OpenOptions::new().salvage(args.force).skip_unreadable(true).counter_policy(policy);
    args.volume.session_as::<Repair>(options).map_err(|error| advise_on_rollback(error, args.force))
}

/// Giving up commits makes a volume older than its counter, and `counter accept` cannot open it.
pub fn advise_on_rollback(error: Error, is_salvage: bool) -> Error {
    if !is_salvage || error.kind() != ErrorKind::RolledBack {
        return error;
    }
    let advice =
        "A break in the journal looks the same; to take what is left, add --accept-rollback";
    Error::new(error.kind(), format!("{error}. {advice}"))
}

/// A line for each range, and one for the rest of `total_bytes`.
pub fn list_ranges(label: &str, ranges: &[ByteRange], total_bytes: u64) -> String {
    let mut text = String::new();
    for range in ranges {
        text += &format!("{label}: offset {}, length {}\n", range.offset, range.length);
    }
    match total_bytes.saturating_sub(ranges.iter().map(|range| range.length).sum()) {
        0 => text,
        rest => text + &format!("{label}: {} more, not listed\n", format_size(rest)),
    }
}

fn as_text(report: &Checked) -> String {
    let mut text = list_ranges("Damaged", &report.damaged, report.damaged_bytes);
    for file in &report.damaged_files {
        text += &format!("Damaged file: {}\n", Location::from(file));
    }
    for name in &report.damaged_snapshots {
        text += &format!("Damaged snapshot: {name}\n");
    }
    if report.snapshots_lost {
        text += "Damaged: the list of snapshots\n";
    }
    for (label, count) in [
        ("Bad copies of what is stored twice", report.bad_copies),
        ("Bad copies repaired", report.mended_copies),
        ("Flushes given up", report.lost_commits),
    ] {
        if count > 0 {
            text += &format!("{label}: {count}\n");
        }
    }
    let verified = format_size(report.verified_bytes);
    text + &match report.clean {
        true => format!("No damage: {verified} of data verified"),
        false if report.unreadable_bytes > 0 => format!(
            "{verified} of data verified, {} lost, {} unreadable",
            format_size(report.damaged_bytes.saturating_sub(report.unreadable_bytes)),
            format_size(report.unreadable_bytes)
        ),
        false => format!("{verified} of data verified, {} lost", format_size(report.damaged_bytes)),
    }
}
