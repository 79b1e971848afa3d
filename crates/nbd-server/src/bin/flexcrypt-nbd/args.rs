//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flexcrypt_attach::Device;
use flexcrypt_cli_common::{ServeArgs, Shell};

use crate::tls::TlsArgs;

const EXAMPLES: &str = "\
Examples:
  flexcrypt-nbd disk.fc --create 10G --socket disk.sock
  flexcrypt-nbd disk.fc --run 'nbdcopy image.raw \"$uri\"'
  flexcrypt-nbd disk.fc --attach --fork
  flexcrypt-nbd --detach /dev/nbd0";

/// Serve a FlexCrypt volume as an NBD disk
///
/// Prints the disk's NBD URI or device once it is ready, and closes the volume cleanly on SIGINT or SIGTERM.
/// Without TLS, whoever can connect sees the data unencrypted. A client that gives a cipher as the export name writes with that cipher.
#[derive(clap::Parser)]
#[command(name = "flexcrypt-nbd", version, after_help = EXAMPLES)]
#[command(
    override_usage = "flexcrypt-nbd [OPTIONS] <VOLUME>\n       flexcrypt-nbd --detach <DEVICE>"
)]
pub struct NbdArgs {
    /// The file, block device or NBD URI that holds the volume
    #[arg(required_unless_present_any = ["detach", "completions", "man"])]
    pub volume: Option<OsString>,

    #[command(flatten)]
    pub flock: flexcrypt_cli_common::FlockArgs,

    /// Make the disk a block device, such as /dev/nbd0, instead of listening [default: a free one]
    #[arg(long, value_name = "DEVICE", value_parser = nbd_number)]
    #[arg(conflicts_with_all = ["socket", "listen"])]
    pub attach: Option<Option<u32>>,

    /// The sector size of the attached device [default: 4096]
    #[arg(long, value_name = "BYTES", requires = "attach")]
    #[arg(value_parser = PossibleValuesParser::new(["512", "4096"]).try_map(|text| text.parse::<u32>()))]
    pub sector_size: Option<u32>,

    /// Detach a device unless it is mounted, and wait until its volume is closed
    #[arg(long, value_name = "DEVICE", value_parser = nbd_number)]
    #[arg(conflicts_with_all = ["volume", "attach", "socket", "listen", "run", "fork", "create", "policy"])]
    pub detach: Option<u32>,

    /// Listen on this Unix socket, with mode 0600 [default: one in a new private folder]
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,

    /// Listen on TCP, such as 127.0.0.1:10809; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "socket")]
    pub listen: Option<String>,

    /// Allow --listen beyond loopback, with no encryption and no authentication
    #[arg(long)]
    pub insecure: bool,

    #[command(flatten)]
    pub tls: TlsArgs,

    /// Run this shell command with $uri and $unixsocket, or $device, set, then exit with its status
    #[arg(long, value_name = "COMMAND")]
    pub run: Option<OsString>,

    /// Go to the background once the disk is ready
    #[arg(long, conflicts_with = "run")]
    pub fork: bool,

    /// Write the server's process id to F once the disk is ready
    #[arg(long, value_name = "F")]
    pub pid_file: Option<PathBuf>,

    /// Keep the volume's file in the host's page cache, and use no direct I/O
    #[arg(long)]
    pub page_cache: bool,

    /// Print the completion script for a shell, and exit
    #[arg(long, value_name = "SHELL", exclusive = true)]
    pub completions: Option<Shell>,

    /// Write the man page into DIR, and exit
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath, exclusive = true)]
    pub man: Option<PathBuf>,

    #[command(flatten)]
    pub serve: ServeArgs,
}

fn nbd_number(text: &str) -> Result<u32, &'static str> {
    match Device::parse(text.as_ref()) {
        Some(Device::Nbd(number)) => Ok(number),
        _ => Err("expected a whole NBD device, such as /dev/nbd0; a volume goes before --attach"),
    }
}
