//! Measures what snapshots cost, as ratios from one run. `docs/design/performance.md` gives the method.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use flexcrypt::Volume;
use flexcrypt_benches::Result;
use flexcrypt_benches::samples::{Samples, print_head, print_row, repeat};
use flexcrypt_benches::store::TempStore;
use flexcrypt_benches::workload::{MIB, fill};

const SIZE_BYTES: u64 = 256 * MIB;
/// How many snapshots each volume has. The first is the yardstick.
const COUNTS: [usize; 3] = [0, 1, 100];
const JOBS: [&str; 5] = [
    "First 4 KiB overwrites",
    "The same blocks again",
    "First 1 MiB overwrites",
    "The same ranges again",
    "4 KiB reads of the volume",
];

/// Measure what snapshots cost, and print Markdown tables
#[derive(Parser)]
struct SnapshotsArgs {
    /// About how long to run
    #[arg(long, default_value_t = 60)]
    seconds: u16,

    /// Where the stores go; it needs sparse files and 1 GiB
    #[arg(long, default_value = "/dev/shm")]
    folder: PathBuf,
}

fn main() -> ExitCode {
    flexcrypt_benches::conclude("snapshots", || {
        let args = SnapshotsArgs::parse();
        report_speed(&args.folder, Duration::from_secs(args.seconds.into()))?;
        report_creation(&args.folder)
    })
}

fn report_speed(folder: &Path, budget: Duration) -> Result<()> {
    let (mut samples, mut kept) = <([[Samples; 2]; JOBS.len()], Samples)>::default();
    let rounds = repeat(budget, |_| {
        let [none, one, many] = COUNTS.map(|count| run_jobs(folder, count));
        let ((none, _), (one, kept_share), (many, _)) = (none?, one?, many?);
        for (job, row) in samples.iter_mut().enumerate() {
            row[0].add(none[job] / one[job]);
            row[1].add(none[job] / many[job]);
        }
        kept.add(kept_share);
        Ok(())
    })?;
    let title = format!("Speed, relative to a volume without snapshots. Rounds: {rounds}.");
    print_head(&title, "", &["1 snapshot", "100 snapshots"]);
    JOBS.iter()
        .zip(&samples)
        .for_each(|(job, row)| print_row(job, row.iter().map(|it| it.cell(2))));
    println!("\nBytes kept for each byte of the 4 KiB overwrites: {}", kept.cell(3));
    Ok(())
}

/// The seconds that each job takes, and what the first keeps for each byte that it writes.
fn run_jobs(folder: &Path, snapshots: usize) -> Result<([f64; JOBS.len()], f64)> {
    let store = TempStore::new(folder)?;
    let volume = store.create(SIZE_BYTES, "aes256-gcm")?;
    fill(&volume, (0..SIZE_BYTES).step_by(MIB as usize))?;
    // Blocks of the first half, scattered and all different.
    let scattered = |count: u64| (0..count).map(|at| at * 7919 % (SIZE_BYTES / 8192) * 4096);
    for number in 0..snapshots {
        for offset in scattered(100 * (number as u64 + 1)).skip(100 * number) {
            volume.write_at(offset, &[1; 4096])?;
        }
        volume.create_snapshot(&number.to_string())?;
    }
    let small = || scattered(16_384).try_for_each(|at| volume.write_at(at, &[2; 4096]));
    let (data, large) = (vec![3; MIB as usize], (SIZE_BYTES / 2..SIZE_BYTES).step_by(MIB as usize));
    let large = || large.clone().try_for_each(|at| volume.write_at(at, &data));
    let reads = || scattered(32_768).try_for_each(|at| volume.read_at(at, &mut [0; 4096]));
    let (before, first) = (volume.status()?.snapshot_bytes, seconds(&volume, small)?);
    let kept_share = (volume.status()?.snapshot_bytes - before) as f64 / (16_384.0 * 4096.0);
    let [again, first_large, again_large] =
        [seconds(&volume, small)?, seconds(&volume, large)?, seconds(&volume, large)?];
    Ok(([first, again, first_large, again_large, seconds(&volume, reads)?], kept_share))
}

fn seconds(volume: &Volume, job: impl FnOnce() -> flexcrypt::Result<()>) -> Result<f64> {
    let start = Instant::now();
    job().and_then(|()| volume.flush())?;
    Ok(start.elapsed().as_secs_f64())
}

fn report_creation(folder: &Path) -> Result<()> {
    print_head("Taking 1000 snapshots, with writes between.", "", &["Median, ms", "Longest, ms"]);
    for (name, size_bytes) in [("256 MiB", SIZE_BYTES), ("1 TiB", 1 << 40)] {
        let (store, mut times) = (TempStore::new(folder)?, Samples::default());
        let volume = store.create(size_bytes, "aes256-gcm")?;
        for number in 0..1000 {
            (0..16).try_for_each(|at| volume.write_at(at * (size_bytes / 16), &[1; 4096]))?;
            volume.flush()?;
            times.add(1e3 * seconds(&volume, || volume.create_snapshot(&number.to_string()))?);
        }
        print_row(name, [0.5, 1.0].map(|share| format!("{:.1}", times.quantile(share))));
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    println!("\nPeak memory of the whole run: {}", peak.trim());
    Ok(())
}
