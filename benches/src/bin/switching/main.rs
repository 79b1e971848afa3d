//! Measures what switching ciphers costs, as ratios from one run.
//! `docs/design/performance.md` gives the method.

#![forbid(unsafe_code)]

mod overhead;
mod region_drop;
mod sweep;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use flexcrypt_benches::Result;

/// Measure what switching ciphers costs, and print Markdown tables
#[derive(Parser)]
struct SwitchingArgs {
    /// The cipher before a switch
    #[arg(long, value_name = "NAME", default_value = "chacha20")]
    from: String,

    /// The cipher after it
    #[arg(long, value_name = "NAME", default_value = "aes256-gcm")]
    to: String,

    /// About how long to run; every part runs at least once
    #[arg(long, default_value_t = 60)]
    seconds: u16,

    /// Where the stores go; it needs sparse files and 3 GiB
    #[arg(long, default_value = "/dev/shm")]
    folder: PathBuf,
}

fn main() -> ExitCode {
    flexcrypt_benches::conclude("switching", || run(&SwitchingArgs::parse()))
}

fn run(args: &SwitchingArgs) -> Result<()> {
    let known = |name| flexcrypt::ciphers::info(name).is_some();
    if args.from == args.to || !known(&args.from) || !known(&args.to) {
        return Err("--from and --to must be two different names from `flexcrypt ciphers`".into());
    }
    let share = |percent: u32| Duration::from_secs(args.seconds.into()) * percent / 100;
    println!("From {} to {}. Cells are medians, with quartiles.", args.from, args.to);
    overhead::report(args, share(75))?;
    sweep::report(args, share(18))?;
    region_drop::report(args, share(4))
}
