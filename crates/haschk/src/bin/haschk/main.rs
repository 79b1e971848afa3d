//! The `haschk` command.

#![forbid(unsafe_code)]

mod browser;
mod check;
mod lookup;
mod publish;
mod quarantine;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use haschk::{Change, Error, Result};

const AFTER_HELP: &str =
    "Exit codes: 0 approved or done, 1 could not find out or other error, 2 usage,
4 not listed by its publisher, 8 no publisher has deployed HASCHK.";

/// Check a download against the checksums in its publisher's DNS
#[derive(Parser)]
#[command(name = "haschk", version, after_help = AFTER_HELP)]
enum Cli {
    /// Ask a file's publisher whether it lists the file
    Verify(check::VerifyArgs),
    /// Download a file, and keep it only if the verdict allows
    Fetch(check::FetchArgs),
    /// Take a file out of quarantine, against the warning
    Release(quarantine::ReleaseArgs),
    /// List files: print the lines for a zone, or update a name server or a DHT
    Publish(publish::PublishArgs),
    /// List files no more
    Revoke(publish::PublishArgs),
    /// Make a key for publishing in a DHT, and print its public half
    Keygen(publish::KeygenArgs),
    /// Set up the browser extension for this user
    InstallHost(browser::InstallArgs),
    #[command(hide = true)]
    NativeHost(lookup::LookupArgs),
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },
}

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let outcome = match Cli::parse() {
        Cli::Verify(args) => check::verify(&args),
        Cli::Fetch(args) => check::fetch(&args),
        Cli::Release(args) => quarantine::release(&args).map(done),
        Cli::Publish(args) => publish::run(&args, Change::Publish).map(done),
        Cli::Revoke(args) => publish::run(&args, Change::Revoke).map(done),
        Cli::Keygen(args) => publish::keygen(&args).map(done),
        Cli::InstallHost(args) => browser::install(&args).map(done),
        Cli::NativeHost(args) => browser::answer(&args).map(done),
        Cli::Man { folder } => clap_mangen::generate_to(Cli::command(), folder)
            .map_err(cannot("write the man pages"))
            .map(done),
    };
    outcome.unwrap_or_else(|error| {
        warn(format_args!("haschk: {error}"));
        ExitCode::from(if matches!(error, Error::Invalid(_)) { 2 } else { 1 })
    })
}

fn print(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").map_err(cannot("write to standard output"))
}

fn warn(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn cannot(action: impl Display) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Failed(format!("cannot {action}: {error}"))
}
