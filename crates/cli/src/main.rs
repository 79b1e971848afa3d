//! The `flexcrypt` command. Each subcommand has a module in `commands`, and `common` is what they
//! share.
//!
//! Results go to standard output; progress, warnings and errors go to standard error.

#![forbid(unsafe_code)]

mod commands;
mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use flexcrypt_cli_common::{FlockArgs, Shell, print_completions, write_man_pages};

use crate::commands::image::{export, import};
use crate::commands::*;

const AFTER_HELP: &str = "\
Sizes take K, M, G or T, in powers of 1024. To serve a volume over NBD, see flexcrypt-nbd.

Exit codes: 0 done, 1 other error, 2 usage, 3 wrong secret, 4 damaged or tampered,
5 rolled back, 6 in use, 7 not a volume or a newer format.";

/// Create and look after authenticated, crash-safe encrypted volumes
#[derive(Parser)]
#[command(name = "flexcrypt", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,

    #[command(flatten)]
    flock: FlockArgs,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Make a new volume in a file or on a block device
    Create(create::CreateArgs),
    /// Show a volume as a folder, or as one image file; needs no root
    Mount(mount::MountArgs),
    /// Save everything in a mounted volume, and close it
    Unmount(mount::unmount::UnmountArgs),
    /// Make a volume a block device of this machine, and print its path; needs root
    Attach(attach::AttachArgs),
    /// Take such a device away unless it is mounted, and close its volume
    Detach(attach::DetachArgs),
    /// Check /etc/flexcrypttab, which attaches volumes at boot, or use one of its lines
    Boot(boot::BootArgs),
    #[command(hide = true)]
    ShutDown(boot::ShutDownArgs),
    /// Give a volume to a virtual machine as a vhost-user-blk disk
    Serve(serve::ServeCommandArgs),
    /// Describe a volume; without a secret, only what its header shows
    Status(status::StatusArgs),
    /// Verify everything, list the byte ranges that are damaged, and repair on request
    Check(check::CheckArgs),
    /// List the volumes that this user has open, with their health
    List(list::ListArgs),
    /// Check each of those at a limited rate
    Scrub(list::ScrubArgs),
    /// Copy a raw disk image into a volume, over what is there
    Import(import::ImportArgs),
    /// Copy a volume out as a raw, unencrypted disk image
    Export(export::ExportArgs),
    /// Keep earlier states of a volume, and go back to one
    #[command(subcommand)]
    Snapshot(snapshot::SnapshotCommand),
    /// Copy what has changed in a volume to a folder or S3, still encrypted
    Backup(backup::BackupArgs),
    /// List the versions in a backup, or delete one
    Backups(backups::BackupsArgs),
    /// Check a backup against its root hash, without any secret
    VerifyBackup(backup::VerifyBackupArgs),
    /// Check a backup, then make a volume from it
    Restore(backup::RestoreArgs),
    /// Compare the ciphers, or pick the fastest one that is strong enough
    Ciphers(ciphers::CiphersArgs),
    /// Change the cipher of new writes, and convert old data as it is read or in the background
    Switch(switch::SwitchArgs),
    /// Keep a byte range of a volume, or of a file in a mount, under one cipher
    Pin(pin::PinArgs),
    /// Lift the pins in a byte range
    Unpin(pin::UnpinArgs),
    /// Add or drop a second copy of the data, under its own key and cipher
    #[command(subcommand)]
    Mirror(mirror::MirrorCommand),
    /// Replace every key, and re-encrypt the data in the background
    Rekey(rekey::RekeyArgs),
    /// Finish, limit or pause the background work that those commands start
    Sweep(sweep::SweepArgs),
    /// Add, change, remove or list the secrets that open a volume
    #[command(subcommand)]
    Key(key::KeyCommand),
    /// Grow or shrink a volume
    Resize(resize::ResizeArgs),
    /// Destroy every copy of a volume's keys, and so all its data
    Erase(erase::EraseArgs),
    /// Manage the trusted counter that detects rollback
    #[command(subcommand)]
    Counter(counter::CounterCommand),
    /// Prepare and inspect the RPMB of an eMMC chip, for use as a counter
    #[command(subcommand)]
    Rpmb(rpmb::RpmbCommand),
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
    if let Some(code) = flexcrypt_attach::run_helper_if_asked() {
        return code;
    }
    let arguments = mount::fstab::translate(std::env::args_os().collect());
    let Cli { command, flock } = Cli::parse_from(arguments);
    flock.apply();
    let result = match command {
        CliCommand::Mount(args) => return exit_code(mount::run(args)),
        CliCommand::Attach(args) => return exit_code(attach::attach(&args)),
        CliCommand::Serve(args) => return exit_code(serve::run(&args)),
        CliCommand::Boot(args) => return exit_code(boot::run(&args)),
        CliCommand::ShutDown(args) => boot::shut_down(&args),
        CliCommand::Detach(args) => attach::detach(&args),
        CliCommand::Unmount(args) => mount::unmount::run(&args),
        CliCommand::Create(args) => create::run(&args),
        CliCommand::Status(args) => status::run(&args),
        CliCommand::Check(args) => check::run(&args),
        CliCommand::List(args) => list::list(&args),
        CliCommand::Scrub(args) => list::scrub(&args),
        CliCommand::Import(args) => import::run(&args),
        CliCommand::Export(args) => export::run(&args),
        CliCommand::Snapshot(command) => snapshot::run(command),
        CliCommand::Backup(args) => backup::back_up(&args),
        CliCommand::Backups(args) => backups::run(&args),
        CliCommand::VerifyBackup(args) => backup::verify(&args),
        CliCommand::Restore(args) => backup::restore(&args),
        CliCommand::Ciphers(args) => ciphers::run(&args),
        CliCommand::Switch(args) => switch::run(&args),
        CliCommand::Pin(args) => pin::pin(&args),
        CliCommand::Unpin(args) => pin::unpin(&args),
        CliCommand::Mirror(command) => mirror::run(&command),
        CliCommand::Rekey(args) => rekey::run(&args),
        CliCommand::Key(command) => key::run(&command),
        CliCommand::Resize(args) => resize::run(&args),
        CliCommand::Erase(args) => erase::run(&args),
        CliCommand::Sweep(args) => sweep::run(&args),
        CliCommand::Counter(command) => counter::run(command),
        CliCommand::Rpmb(command) => rpmb::run(&command),
        CliCommand::Completions { shell } => print_completions(Cli::command(), shell),
        CliCommand::Man { dir } => write_man_pages(Cli::command(), &dir),
    };
    exit_code(result.map(|()| ExitCode::SUCCESS))
}

fn exit_code(outcome: flexcrypt::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| flexcrypt_cli_common::report("flexcrypt", &error))
}
