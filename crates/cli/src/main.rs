//! The `flexcrypt` command. Each subcommand has a module with its arguments and its `run`.
//!
//! Results go to standard output; progress, warnings and errors go to standard error.

#![forbid(unsafe_code)]

mod args;
mod backup;
mod check;
mod ciphers;
mod container;
mod counter;
mod create;
mod erase;
mod export;
mod image;
mod import;
mod key;
mod mirror;
mod mount;
mod output;
mod pin;
mod progress;
mod rekey;
mod resize;
mod rpmb;
mod sink;
mod spool;
mod status;
mod sweep;
mod switch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use flexcrypt_cli_common::{Shell, print_completions, write_man_pages};

const AFTER_HELP: &str = "\
Sizes take K, M, G or T, in powers of 1024. To use a volume as a disk, see flexcrypt-nbd.

Exit codes: 0 done, 1 other error, 2 usage, 3 wrong secret, 4 damaged or tampered,
5 rolled back, 6 in use, 7 not a volume or a newer format.";

/// Create and look after authenticated, crash-safe encrypted volumes
#[derive(Parser)]
#[command(name = "flexcrypt", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a new volume in a file or on a block device
    Create(create::Args),
    /// Show a volume as a folder, or as one image file; needs no root
    Mount(mount::Args),
    /// Save everything in a mounted volume, and close it
    Unmount(mount::unmount::Args),
    /// Describe a volume; without a secret, only what its header shows
    Status(status::Args),
    /// Verify everything, list the byte ranges that are damaged, and repair on request
    Check(check::Args),
    /// Copy a raw disk image into a volume, over what is there
    Import(import::Args),
    /// Copy a volume out as a raw, unencrypted disk image
    Export(export::Args),
    /// Copy what has changed in a volume to a backup folder, still encrypted
    Backup(backup::BackupArgs),
    /// Check a backup folder against its root, without any secret
    VerifyBackup(backup::VerifyArgs),
    /// Check a backup, then make a volume from it
    Restore(backup::RestoreArgs),
    /// Compare the ciphers, or pick the fastest one that is strong enough
    Ciphers(ciphers::Args),
    /// Change the cipher of new writes, and convert old data as it is read or in the background
    Switch(switch::Args),
    /// Keep a byte range of a volume, or of a file in a mount, under one cipher
    Pin(pin::PinArgs),
    /// Lift the pins in a byte range
    Unpin(pin::UnpinArgs),
    /// Add or drop a second copy of the data, under its own key and cipher
    #[command(subcommand)]
    Mirror(mirror::Command),
    /// Replace every key, and re-encrypt the data in the background
    Rekey(rekey::Args),
    /// Finish, limit or pause the background work that those commands start
    Sweep(sweep::Args),
    /// Add, change, remove or list the secrets that open a volume
    #[command(subcommand)]
    Key(key::Command),
    /// Grow or shrink a volume
    Resize(resize::Args),
    /// Destroy every copy of a volume's keys, and so all its data
    Erase(erase::Args),
    /// Manage the trusted counter that detects rollback
    #[command(subcommand)]
    Counter(counter::Command),
    /// Prepare and inspect the RPMB of an eMMC chip, for use as a counter
    #[command(subcommand)]
    Rpmb(rpmb::Command),
    /// Print the completion script for a shell
    Completions {
        /// The shell that will load the script
        shell: Shell,
    },
    /// Write the man pages into a folder
    Man {
        /// Where they go, such as /usr/local/share/man/man1
        #[arg(value_hint = ValueHint::DirPath)]
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    flexcrypt_cli_common::init();
    let arguments = mount::fstab::translate(std::env::args_os().collect());
    let result = match Cli::parse_from(arguments).command {
        Command::Mount(args) => match mount::run(args) {
            Ok(code) => return code,
            Err(error) => Err(error),
        },
        Command::Unmount(args) => mount::unmount::run(&args),
        Command::Create(args) => create::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Import(args) => import::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Backup(args) => backup::back_up(&args),
        Command::VerifyBackup(args) => backup::verify(&args),
        Command::Restore(args) => backup::restore(&args),
        Command::Ciphers(args) => ciphers::run(&args),
        Command::Switch(args) => switch::run(&args),
        Command::Pin(args) => pin::pin(&args),
        Command::Unpin(args) => pin::unpin(&args),
        Command::Mirror(command) => mirror::run(&command),
        Command::Rekey(args) => rekey::run(&args),
        Command::Key(command) => key::run(&command),
        Command::Resize(args) => resize::run(&args),
        Command::Erase(args) => erase::run(&args),
        Command::Sweep(args) => sweep::run(&args),
        Command::Counter(command) => counter::run(&command),
        Command::Rpmb(command) => rpmb::run(&command),
        Command::Completions { shell } => print_completions(Cli::command(), shell),
        Command::Man { dir } => write_man_pages(Cli::command(), &dir),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => flexcrypt_cli_common::report("flexcrypt", &error),
    }
}
