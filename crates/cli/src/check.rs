//! `flexcrypt check`. It changes nothing, and succeeds only if nothing is damaged.

use flexcrypt::{CheckReport, Error, ErrorKind, Result};
use flexcrypt_frontend::format_size;
use serde_json::{Value, json};

use crate::args::VolumeArgs;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let volume = args.volume.open_read_only()?;
    let bar = output::progress("Checking", Some(volume.size_bytes()));
    let report = volume.check(|done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })?;
    drop(bar);
    match args.json {
        true => output::print_json(&as_json(&report))?,
        false => output::print(&as_text(&report))?,
    }
    if report.is_clean() {
        return Ok(());
    }
    let advice = match report.damaged_bytes {
        0 => "no data is lost yet, but the store may be failing, so export it soon",
        _ => "the listed ranges cannot be read until they are overwritten, as from a backup",
    };
    Err(Error::new(ErrorKind::Damaged, format!("{} is damaged; {advice}", args.volume.location()?)))
}

/// Damage beyond the most ranges that a report holds.
fn unlisted_bytes(report: &CheckReport) -> u64 {
    report.damaged_bytes - report.damaged.iter().map(|range| range.end - range.start).sum::<u64>()
}

fn as_json(report: &CheckReport) -> Value {
    let ranges = report.damaged.iter();
    let ranges =
        ranges.map(|range| json!({"offset": range.start, "length": range.end - range.start}));
    json!({
        "clean": report.is_clean(),
        "verified_bytes": report.verified_bytes,
        "damaged_bytes": report.damaged_bytes,
        "damaged": ranges.collect::<Vec<_>>(),
        "bad_copies": report.bad_copies,
    })
}

fn as_text(report: &CheckReport) -> String {
    let mut text = String::new();
    for range in &report.damaged {
        text += &format!("Damaged: offset {}, length {}\n", range.start, range.end - range.start);
    }
    if unlisted_bytes(report) > 0 {
        text += &format!("Damaged: {} more, not listed\n", format_size(unlisted_bytes(report)));
    }
    if report.bad_copies > 0 {
        text += &format!("Bad copies of metadata that is stored twice: {}\n", report.bad_copies);
    }
    let verified = format_size(report.verified_bytes);
    text + &match report.is_clean() {
        true => format!("No damage: {verified} of data verified"),
        false => format!("{verified} of data verified, {} lost", format_size(report.damaged_bytes)),
    }
}
