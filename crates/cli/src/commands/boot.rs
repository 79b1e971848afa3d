//! `flexcrypt boot`: /etc/flexcrypttab, for people, systemd, udev and the initramfs.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Command};
use flexcrypt::{Error, ErrorKind, Header, Result};
use flexcrypt_attach::{Device, named_devices};
use flexcrypt_boot::{BootLine, BootTable};

use super::attach::AttachArgs;
use crate::common::{output, usage};

#[derive(Args)]
pub struct BootArgs {
    /// Use this file in place of /etc/flexcrypttab
    #[arg(long, value_name = "F", global = true, default_value = BootTable::PATH, hide_default_value = true)]
    table: PathBuf,

    #[command(subcommand)]
    command: BootCommand,
}

#[derive(clap::Subcommand)]
enum BootCommand {
    /// Report each mistake in the table
    Check,
    /// Attach the volume of one line, as its systemd unit does
    Start {
        /// The first field of the line
        name: String,
    },
    /// Write the systemd units
    #[command(hide = true)]
    Generate { folder: PathBuf },
    /// Print the lines that an initramfs must have
    #[command(hide = true)]
    EarlyLines,
    /// In an initramfs, attach every line
    #[command(hide = true)]
    StartEarly,
    /// Print what udev is to know of a block device
    #[command(hide = true)]
    Probe { device: PathBuf },
}

/// How systemd runs the script `/shutdown`, which names this program as its interpreter.
#[derive(Args)]
pub struct ShutDownArgs {
    script: PathBuf,
    verb: String,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

pub fn shut_down(args: &ShutDownArgs) -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(usage("this is the last step of a shutdown; use `systemctl poweroff`"));
    }
    flexcrypt_boot::shut_down(&args.verb)
}

pub fn run(BootArgs { table, command }: &BootArgs) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    let read = || read_text(table).map(|text| BootTable::parse(&text, objection));
    match command {
        BootCommand::Check => check(&read()?).map(done),
        BootCommand::Start { name } => match read()?.find(name) {
            Some(Ok(line)) => flexcrypt_boot::start(line).map(ExitCode::from),
            Some(Err(mistake)) => Err(usage(mistake.to_string())),
            None => Err(usage(format!("{table:?} has no line for {name:?}"))),
        },
        BootCommand::Generate { folder } => {
            let program =
                std::env::current_exe().map_err(|it| Error::io("find this program", it))?;
            flexcrypt_boot::write_units(&read()?, folder, &program.to_string_lossy());
            Ok(ExitCode::SUCCESS)
        }
        BootCommand::EarlyLines => {
            let fstab = read_text("/etc/fstab".as_ref()).unwrap_or_default();
            let lines = flexcrypt_boot::table_for_initramfs(&read()?, &fstab)?;
            lines.lines().try_for_each(output::print).map(done)
        }
        BootCommand::StartEarly => flexcrypt_boot::start_all_early(&read()?).map(ExitCode::from),
        BootCommand::Probe { device } => probe(device).map(done),
    }
}

/// A byte that is not UTF-8 spoils only its own line.
fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        io::Read::read_to_end(
            &mut io::Read::take(std::fs::File::open(path)?, 1 << 20),
            &mut bytes,
        )?;
        Ok(flexcrypt_cli_common::decode_lossily(&bytes))
    };
    read().map_err(|error| Error::io(format_args!("read {path:?}"), error))
}

fn objection(line: &BootLine) -> Option<String> {
    let attach = AttachArgs::augment_args(
        Command::new("attach").no_binary_name(true).disable_help_flag(true),
    );
    let arguments = line.flags.iter().map(String::as_str).chain(["--", &line.store]);
    let error = attach.try_get_matches_from(arguments).err()?.to_string();
    let words = error.split("\n\n").next().unwrap_or_default().split_whitespace().skip(1);
    Some(format!(
        "{}; an option is one of `flexcrypt attach`, without its dashes",
        words.collect::<Vec<_>>().join(" ")
    ))
}

fn check(table: &BootTable) -> Result<()> {
    let mistakes: Vec<_> = table.0.iter().filter_map(|line| line.as_ref().err()).collect();
    mistakes.iter().for_each(|mistake| tracing::error!("{mistake}"));
    match mistakes.len() {
        0 => output::print(&format!("No mistake in {} lines", table.0.len())),
        count => Err(Error::new(
            ErrorKind::InvalidInput,
            format!("{count} of {} lines cannot be used", table.0.len()),
        )),
    }
}

fn probe(path: &Path) -> Result<()> {
    let device = Device::parse(path);
    if let Some((link, _)) = named_devices().find(|named| Some(named.1) == device) {
        output::print(&format!(
            "FLEXCRYPT_NAME={}",
            link.file_name().unwrap_or_default().display()
        ))?;
    }
    match Header::read(path) {
        Ok(header) => output::print(&format!("FLEXCRYPT_ID={}", hex::encode(header.volume_id))),
        Err(_) => Ok(()),
    }
}
