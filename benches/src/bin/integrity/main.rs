//! Repeats Oprea and Reiter's comparison of integrity schemes.
//! `docs/design/performance.md` gives the method.

#![forbid(unsafe_code)]

mod corpus;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use flexcrypt::{CreateOptions, Integrity};
use flexcrypt_benches::samples::{Samples, print_head, print_row};
use flexcrypt_benches::store::TempStore;
use flexcrypt_benches::{Result, shuffle};

use self::corpus::{FLAKE_BYTES, KINDS};

const REQUEST_BYTES: usize = 1 << 20;
/// The second shows how much of the entropy scheme's time is its cipher's.
const SCHEMES: [(Integrity, &str); 4] = [
    (Integrity::Merkle, "auto"),
    (Integrity::Merkle, "adiantum"),
    (Integrity::Entropy, "auto"),
    (Integrity::Compress, "auto"),
];
const COLUMNS: [&str; 5] =
    ["With a tag, %", "Write, s/GiB", "Read, s/GiB", "Bytes per cold read", "Stored, KiB/GiB"];

/// Compare the integrity schemes on real files, and print Markdown tables
#[derive(Parser)]
struct IntegrityArgs {
    /// Where to look for text, objects, executables, JPEG images and gzip files
    #[arg(default_value = "/usr")]
    sources: Vec<PathBuf>,

    /// The most MiB of each kind
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..=1024))]
    mib: u16,

    /// How often to repeat each measurement
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,

    /// Where the stores go
    #[arg(long, default_value = "/dev/shm")]
    folder: PathBuf,
}

fn main() -> ExitCode {
    flexcrypt_benches::conclude("integrity", || run(&IntegrityArgs::parse()))
}

fn run(args: &IntegrityArgs) -> Result<()> {
    let limit_bytes = usize::from(args.mib) << 20;
    print_head("Medians.", "Data | Scheme", &COLUMNS);
    for (kind, trace) in KINDS.into_iter().zip(corpus::gather(&args.sources, limit_bytes)) {
        match trace.is_empty() {
            true => eprintln!("SKIPPED: no {kind} were found; name more folders"),
            false => compare(args, kind, &trace)?,
        }
    }
    let lines = (0u64..).flat_map(|line| format!("{line} is a line of a log\n").into_bytes());
    compare(args, "generated text", &lines.take(limit_bytes).collect::<Vec<_>>())
}

fn compare(args: &IntegrityArgs, kind: &str, trace: &[u8]) -> Result<()> {
    let mut rows = SCHEMES.map(|_| (String::new(), COLUMNS.map(|_| Samples::default())));
    for _ in 0..args.rounds {
        for (scheme, (label, samples)) in SCHEMES.into_iter().zip(&mut rows) {
            let values;
            (*label, values) = measure(args, scheme, trace)?;
            samples.iter_mut().zip(values).for_each(|(samples, value)| samples.add(value));
        }
    }
    for (label, samples) in rows {
        let cells = samples.iter().zip([2, 2, 2, 0, 0]);
        let cells =
            cells.map(|(samples, decimals)| format!("{:.decimals$}", samples.quantile(0.5)));
        print_row(&format!("{kind}, {} MiB | {label}", trace.len() >> 20), cells);
    }
    Ok(())
}

/// Names the scheme with its cipher, and gives a value for each column.
fn measure(
    args: &IntegrityArgs,
    scheme: (Integrity, &str),
    trace: &[u8],
) -> Result<(String, [f64; 5])> {
    let (store, size_bytes) = (TempStore::new(&args.folder)?, trace.len() as u64);
    let options = CreateOptions::new().size_bytes(size_bytes).integrity(scheme.0).cipher(scheme.1);
    let volume = store.create_with(options)?;
    let requests = || (0..).step_by(REQUEST_BYTES).zip(trace.chunks(REQUEST_BYTES));
    let start = Instant::now();
    requests().try_for_each(|(offset, data)| volume.write_at(offset, data))?;
    volume.close()?;
    let write_time = start.elapsed();

    let (volume, mut buffer) = (store.open()?, vec![0; REQUEST_BYTES]);
    let start = Instant::now();
    for (offset, data) in requests() {
        volume.read_at(offset, &mut buffer[..data.len()])?;
    }
    let read_time = start.elapsed();
    volume.close()?;

    // A second read in a nugget would not be cold.
    let volume = store.open()?;
    let before = volume.status()?;
    let mut offsets: Vec<_> = (0..size_bytes).step_by(FLAKE_BYTES).collect();
    shuffle(&mut offsets, 0);
    let mut nuggets = std::collections::HashSet::new();
    offsets.retain(|offset| nuggets.insert(offset / u64::from(before.nugget_bytes)));
    for &offset in &offsets {
        volume.read_at(offset, &mut buffer[..FLAKE_BYTES])?;
        if buffer[..FLAKE_BYTES] != trace[offset as usize..][..FLAKE_BYTES] {
            return Err(format!("wrong bytes at {offset}").into());
        }
    }
    let cold_bytes = volume.status()?.io.integrity_read_bytes - before.io.integrity_read_bytes;

    let gib = size_bytes as f64 / f64::from(1 << 30);
    let values = [
        100.0 * (size_bytes - before.tagless_bytes) as f64 / size_bytes as f64,
        write_time.as_secs_f64() / gib,
        read_time.as_secs_f64() / gib,
        cold_bytes as f64 / offsets.len() as f64,
        before.leaf_bytes as f64 / 1024.0 / gib,
    ];
    Ok((format!("{}, {}", scheme.0.name(), before.cipher), values))
}
