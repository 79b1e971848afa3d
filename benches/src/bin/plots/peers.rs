//! FlexCrypt on a real disk, beside its rivals: a group of bars for each job.

use std::fs;
use std::path::Path;
use std::process::Command;

use flexcrypt_benches::Result;
use plotters::prelude::{Color, RGBColor, Rectangle};
use plotters::style::text_anchor::HPos;
use serde_json::Value;

use crate::canvas::{BLUE, GREEN, INK, ORANGE, WIDTH, render};

/// By their names in `benches/disk`.
const SERVERS: [(&str, &str, RGBColor); 6] = [
    ("disk", "The bare disk", INK),
    ("kernel", "Kernel AES-XTS", ORANGE),
    ("vhost", "FlexCrypt, vhost-user", BLUE),
    ("qemu-vhost", "QEMU, unencrypted", GREEN),
    ("nbd", "FlexCrypt, NBD", BLUE),
    ("qemu-nbd", "qemu-nbd, unencrypted", GREEN),
];
/// Other jobs are left out.
const TITLES: [(&str, &str); 4] = [
    ("write-1m", "1 MiB overwrite, depth 8"),
    ("read-1m", "1 MiB read, depth 8"),
    ("randwrite-4k", "4 KiB random overwrite, depth 32"),
    ("randread-4k", "4 KiB random read, depth 32"),
];

const TOP: i32 = 52;
const ROW: i32 = 18;
const LABEL_WIDTH: i32 = 150;
const BAR_WIDTH: f64 = 150.0;

pub struct PeerWorkload {
    title: &'static str,
    /// A server's label, colour and MiB/s.
    bars: Vec<(&'static str, RGBColor, f64)>,
}

pub fn measure() -> Result<Vec<PeerWorkload>> {
    let script = Path::new(crate::BENCHES).join("disk");
    let report = tempfile::NamedTempFile::new()?;
    let status =
        Command::new(&script).args(["--seconds", "2", "--json"]).arg(report.path()).status();
    if !status.map_err(|error| format!("cannot run {script:?}: {error}"))?.success() {
        return Err("benches/disk failed; run it with other options and --json, then give that \
                    file to --disk"
            .into());
    }
    read(report.path())
}

pub fn read(path: &Path) -> Result<Vec<PeerWorkload>> {
    let bytes = fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    let jobs = serde_json::from_slice(&bytes).ok().and_then(|report| parse(&report));
    Ok(jobs.ok_or_else(|| format!("{path:?} is not from `benches/disk --json`"))?)
}

fn parse(report: &Value) -> Option<Vec<PeerWorkload>> {
    let job = |&(name, title): &(&str, &'static str)| {
        let row = report["mib_s"].get(name)?;
        let bars: Vec<_> = (SERVERS.iter())
            .filter_map(|&(server, label, colour)| Some((label, colour, row[server].as_f64()?)))
            .collect();
        (!bars.is_empty() && bars.iter().all(|bar| bar.2 > 0.0))
            .then_some(PeerWorkload { title, bars })
    };
    Some(TITLES.iter().filter_map(job).collect::<Vec<_>>()).filter(|jobs| !jobs.is_empty())
}

/// Two jobs abreast, each on a scale of its own that starts at zero.
pub fn draw(jobs: &[PeerWorkload]) -> Result<String> {
    let panel_height = ROW * (SERVERS.len() as i32 + 2);
    let height = TOP + panel_height * jobs.len().div_ceil(2) as i32 - ROW;
    render("On a disk, in MiB/s (longer is better)", height, |canvas| {
        for (index, job) in (0..).zip(jobs) {
            let left = index % 2 * WIDTH / 2 + LABEL_WIDTH;
            let top = TOP + index / 2 * panel_height;
            canvas.text(job.title, (left - LABEL_WIDTH + WIDTH / 4, top), HPos::Center)?;
            let most = job.bars.iter().map(|bar| bar.2).fold(0.0, f64::max);
            for (row, &(label, colour, rate)) in (1..).zip(&job.bars) {
                let (right, y) = (left + (rate / most * BAR_WIDTH).round() as i32, top + row * ROW);
                canvas.text(label, (left - 6, y), HPos::Right)?;
                canvas.0.draw(&Rectangle::new([(left, y - 7), (right, y + 7)], colour.filled()))?;
                let decimals = usize::from(rate < 10.0);
                canvas.text(&format!("{rate:.decimals$}"), (right + 6, y), HPos::Left)?;
            }
        }
        Ok(())
    })
}
