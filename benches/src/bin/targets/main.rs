//! Measures the ciphers and the library against their speed targets, as ratios from one run.
//! `docs/design/performance.md` gives the method.

#![forbid(unsafe_code)]

mod ciphers;
mod probe;
mod side;
mod threads;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use flexcrypt_benches::Result;

/// Measure the ciphers and the library against their speed targets, and print Markdown tables
#[derive(Parser)]
struct TargetsArgs {
    /// About how long to run; every part runs at least once
    #[arg(long, default_value_t = 25)]
    seconds: u16,

    /// Print how many bytes a second this seals, and do nothing else
    #[arg(long, hide = true)]
    probe: Option<String>,
}

fn main() -> ExitCode {
    flexcrypt_benches::conclude("targets", || run(&TargetsArgs::parse()))
}

fn run(args: &TargetsArgs) -> Result<()> {
    if let Some(name) = &args.probe {
        println!("{}", probe::bytes_per_second(name)?);
        return Ok(());
    }
    let share = |percent: u32| Duration::from_secs(args.seconds.into()) * percent / 100;
    println!("Cells are medians, with quartiles. Each ratio is taken within one round.");
    ciphers::report(share(80))?;
    threads::report(share(25))
}
