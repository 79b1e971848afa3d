//! FlexCrypt beside other NBD servers: a group of bars for each job.

use std::fs;
use std::path::Path;
use std::process::Command;

use flexcrypt_benches::Result;
use plotters::prelude::{Color, RGBColor, Rectangle};
use plotters::style::text_anchor::HPos;
use serde_json::Value;

use crate::canvas::{BLUE, GREEN, INK, ORANGE, WIDTH, render};

/// By their names in `nbd-throughput`.
const SERVERS: [(&str, &str, RGBColor); 4] = [
    ("flexcrypt", "FlexCrypt", BLUE),
    ("nbdkit-file", "nbdkit, unencrypted", INK),
    ("nbdkit-luks", "nbdkit LUKS", ORANGE),
    ("qemu-luks", "qemu-nbd LUKS", GREEN),
];
/// Any other job comes last, under its own name.
const TITLES: [(&str, &str); 6] = [
    ("write-1m", "1 MiB overwrite, depth 4"),
    ("read-1m", "1 MiB read, depth 4"),
    ("randwrite-4k", "4 KiB random overwrite, depth 16"),
    ("randread-4k", "4 KiB random read, depth 16"),
    ("randwrite-4k-d1", "4 KiB random overwrite, depth 1"),
    ("randread-4k-d1", "4 KiB random read, depth 1"),
];

const TOP: i32 = 52;
const ROW: i32 = 18;
const LABEL_WIDTH: i32 = 150;
const BAR_WIDTH: f64 = 150.0;

pub struct PeerWorkload {
    title: String,
    /// A server's label, colour and MiB/s.
    bars: Vec<(&'static str, RGBColor, f64)>,
}

pub fn measure() -> Result<Vec<PeerWorkload>> {
    let script = Path::new(crate::BENCHES).join("nbd-throughput");
    let report = tempfile::NamedTempFile::new()?;
    let status =
        Command::new(&script).args(["--seconds", "2", "--json"]).arg(report.path()).status();
    if !status.map_err(|error| format!("cannot run {script:?}: {error}"))?.success() {
        return Err("nbd-throughput failed; run it with other options and --json, then give that \
                    file to --nbd"
            .into());
    }
    read(report.path())
}

pub fn read(path: &Path) -> Result<Vec<PeerWorkload>> {
    let bytes = fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    let jobs = serde_json::from_slice(&bytes).ok().and_then(|report| parse(&report));
    Ok(jobs.ok_or_else(|| format!("{path:?} is not from `benches/nbd-throughput --json`"))?)
}

fn parse(report: &Value) -> Option<Vec<PeerWorkload>> {
    let place = |name: &str| TITLES.iter().position(|&(known, _)| known == name);
    let mut rows: Vec<_> = report["mib_s"].as_object()?.iter().collect();
    rows.sort_by_key(|(name, _)| place(name).unwrap_or(TITLES.len()));
    let job = |(name, row): (&String, &Value)| {
        let bars: Vec<_> = (SERVERS.iter())
            .filter_map(|&(server, label, colour)| Some((label, colour, row[server].as_f64()?)))
            .collect();
        let title = place(name).map_or(name.as_str(), |place| TITLES[place].1).to_owned();
        (!bars.is_empty() && bars.iter().all(|bar| bar.2 > 0.0))
            .then_some(PeerWorkload { title, bars })
    };
    rows.into_iter().map(job).collect::<Option<Vec<_>>>().filter(|jobs| !jobs.is_empty())
}

/// Two jobs abreast, each on a scale of its own that starts at zero.
pub fn draw(jobs: &[PeerWorkload]) -> Result<String> {
    let panel_height = ROW * (SERVERS.len() as i32 + 2);
    let height = TOP + panel_height * jobs.len().div_ceil(2) as i32 - ROW;
    render("Over NBD, in MiB/s (longer is better)", height, |canvas| {
        for (index, job) in (0..).zip(jobs) {
            let left = index % 2 * WIDTH / 2 + LABEL_WIDTH;
            let top = TOP + index / 2 * panel_height;
            canvas.text(&job.title, (left - LABEL_WIDTH + WIDTH / 4, top), HPos::Center)?;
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
