//! `flexcrypt export`. It changes no data, and gives no byte that it has not verified.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use flexcrypt::backup::RestoreOptions;
use flexcrypt::{Error, ErrorKind, Header, ImageSink, Result};
use flexcrypt_cli_common::{VersionArgs, format_size, is_repository};
use flexcrypt_control::requests::{Export, ExportReport};
use flexcrypt_control::{Service, Session};
use indicatif::ProgressBar;

use super::sink::{self, ImageOutput};
use super::spool::Spool;
use crate::commands::check::{advise_on_rollback, list_ranges};
use crate::common::in_mount::must_be_outside;
use crate::common::{ReadingArgs, VolumeArgs, output};

#[derive(clap::Args)]
pub struct ExportArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// The raw image to write or replace (- is standard output)
    file: PathBuf,

    /// Copy this snapshot, and not the present data
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,

    #[command(flatten)]
    version: VersionArgs,

    /// Go on past damage, put zeros in its place and list it; exits with 4 if there was any
    #[arg(long)]
    salvage: bool,

    #[command(flatten)]
    reading: ReadingArgs,
}

pub fn run(args: &ExportArgs) -> Result<()> {
    let location = args.volume.location()?;
    let target = if args.file == *"-" { "/dev/stdout".as_ref() } else { &*args.file };
    if !is_repository(&location) {
        must_be_outside(&location, target)?;
    }
    // A server of the store may take only one client, which a served volume is already.
    let backup = args.volume.backup(&args.version, args.snapshot.is_some())?;
    let is_closed = backup.is_none() && Session::find(&location)?.is_none();
    let header = is_closed.then(|| Header::read(&location)).transpose()?;
    let mut sink = ImageOutput::open(&args.file, &location, &args.volume.needs()?)?;
    // Now to spare the user the prompt, and again once the size is authentic.
    header
        .filter(|_| args.snapshot.is_none())
        .map_or(Ok(()), |header| sink.must_hold(header.size_bytes))?;

    let options = args.reading.options().salvage(args.salvage);
    let session = match backup {
        Some(backup) => {
            let secret = Arc::new(args.volume.secret.read_for_backup(&location, &backup)?);
            Ok(Session::local_service(
                Service::new(RestoreOptions::new().open_in_place(backup, &secret)?.into()),
                Some(secret),
            ))
        }
        None => args.volume.session_as::<Export>(options),
    };
    let mut session = session.map_err(|error| advise_on_rollback(error, args.salvage))?;
    sink::spare(&args.file, &session.needs()?)?;
    let mut route =
        ExportRoute { sink, spool: None, is_settled: false, bar: ProgressBar::hidden() };
    let report = Export { salvage: args.salvage, snapshot: args.snapshot.clone() }
        .to(&mut session, &mut route)?;
    drop(session);
    route.finish()?;
    report_gaps(&report)
}

/// Says what the image lacks. Standard output may be the image, so the list is not there.
fn report_gaps(report: &ExportReport) -> Result<()> {
    let list = list_ranges("Skipped", &report.skipped, report.skipped_bytes);
    let _ = io::stderr().write_all(list.as_bytes());
    let mut lacks = Vec::new();
    if report.skipped_bytes > 0 {
        let skipped = format_size(report.skipped_bytes);
        lacks.push(format!("has zeros in place of {skipped} of damaged data"));
    }
    if report.lost_commits > 0 {
        lacks.push(format!("lacks the writes of the last {} flushes", report.lost_commits));
    }
    if lacks.is_empty() {
        return Ok(());
    }
    let problem = format!("the image is written, but it {}", lacks.join(" and "));
    Err(Error::new(ErrorKind::Damaged, problem))
}

/// The way to the sink: straight, or through a spool.
struct ExportRoute {
    sink: ImageOutput,
    spool: Option<Spool>,
    /// The image now comes from the spool.
    is_settled: bool,
    bar: ProgressBar,
}

impl ExportRoute {
    fn finish(mut self) -> Result<()> {
        if let Some(spool) = self.spool.take() {
            self.is_settled = true;
            spool.drain(&mut self)?;
        }
        self.sink.finish()
    }

    fn reached(&self, offset_bytes: u64) {
        self.bar.set_position(self.bar.position().max(offset_bytes));
    }
}

impl ImageSink for ExportRoute {
    fn begin(&mut self, size_bytes: u64, may_go_back: bool) -> Result<()> {
        self.sink.must_hold(size_bytes)?;
        if may_go_back && !self.is_settled && !self.sink.can_go_back() {
            self.spool = Some(Spool::create(size_bytes)?);
        }
        let verb = if self.spool.is_some() { "Spooling" } else { "Exporting" };
        self.bar = output::progress(verb, Some(size_bytes));
        Ok(())
    }

    fn write(&mut self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        self.reached(offset_bytes + data.len() as u64);
        match &self.spool {
            Some(spool) => spool.write(offset_bytes, data),
            None => self.sink.write(offset_bytes, data),
        }
    }

    fn zero(&mut self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.reached(offset_bytes + length_bytes);
        match &self.spool {
            Some(spool) => spool.zero(offset_bytes, length_bytes),
            None => self.sink.zero(offset_bytes, length_bytes),
        }
    }
}
