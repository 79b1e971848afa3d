//! `flexcrypt check`. It changes nothing, and succeeds only if nothing is damaged.

use flexcrypt::{Error, ErrorKind, Location, Result};
use flexcrypt_control::requests::{Check, CheckReport};
use flexcrypt_frontend::format_size;
use serde_json::json;

use crate::args::VolumeArgs;
use crate::output;
use crate::progress::Meter;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let report = args.volume.session::<Check>()?.call_with(Check, &mut Meter::default())?;
    match args.json {
        true => output::print_json(&json!(report))?,
        false => output::print(&as_text(&report))?,
    }
    if report.clean {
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
    report.damaged_bytes.saturating_sub(report.damaged.iter().map(|range| range.length).sum())
}

fn as_text(report: &CheckReport) -> String {
    let mut text = String::new();
    for range in &report.damaged {
        text += &format!("Damaged: offset {}, length {}\n", range.offset, range.length);
    }
    if unlisted_bytes(report) > 0 {
        text += &format!("Damaged: {} more, not listed\n", format_size(unlisted_bytes(report)));
    }
    for file in &report.damaged_files {
        text += &format!("Damaged file: {}\n", Location::from(file));
    }
    if report.bad_copies > 0 {
        text += &format!("Bad copies of what is stored twice: {}\n", report.bad_copies);
    }
    let verified = format_size(report.verified_bytes);
    text + &match report.clean {
        true => format!("No damage: {verified} of data verified"),
        false => format!("{verified} of data verified, {} lost", format_size(report.damaged_bytes)),
    }
}
