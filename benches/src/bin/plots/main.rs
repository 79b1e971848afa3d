//! Redraws the plots in `docs/design/performance.md`.

#![forbid(unsafe_code)]

mod canvas;
mod peers;
mod scores;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use flexcrypt_benches::Result;

const BENCHES: &str = env!("CARGO_MANIFEST_DIR");

/// Measure, and redraw the plots in docs/design/performance.md
#[derive(Parser)]
struct PlotsArgs {
    /// Use this output of `benches/disk --json` instead of running that
    #[arg(long, value_name = "FILE")]
    disk: Option<PathBuf>,

    /// Where the plots go [default: docs/plots]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

fn main() -> ExitCode {
    flexcrypt_benches::conclude("plots", || run(PlotsArgs::parse()))
}

fn run(args: PlotsArgs) -> Result<()> {
    if cfg!(debug_assertions) && args.out.is_none() {
        return Err("a debug build's plots are not for the docs; use --release, or --out".into());
    }
    let folder = args.out.unwrap_or_else(|| Path::new(BENCHES).with_file_name("docs/plots"));
    fs::create_dir_all(&folder).map_err(|error| format!("cannot make {folder:?}: {error}"))?;
    let jobs = args.disk.as_deref().map_or_else(peers::measure, peers::read)?;
    for (name, svg) in [("peers.svg", peers::draw(&jobs)?), ("scores.svg", scores::draw()?)] {
        let path = folder.join(name);
        fs::write(&path, svg).map_err(|error| format!("cannot write {path:?}: {error}"))?;
        println!("{}", path.display());
    }
    Ok(())
}
