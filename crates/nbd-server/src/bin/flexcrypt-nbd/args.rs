//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use flexcrypt_frontend::{KdfArgs, SecretArgs, parse_size};

const EXAMPLES: &str = "\
Examples:
  flexcrypt-nbd disk.fc --create 10G --socket disk.sock
  flexcrypt-nbd disk.fc --run 'nbdcopy image.raw \"$uri\"'";

/// Serve a FlexCrypt volume as an NBD disk
///
/// Prints the disk's NBD URI once it is ready, and closes the volume cleanly on SIGINT or SIGTERM.
/// Whoever can connect sees the data unencrypted.
#[derive(clap::Parser)]
#[command(name = "flexcrypt-nbd", version, after_help = EXAMPLES)]
pub struct Args {
    /// The file, block device or NBD URI that holds the volume
    pub volume: OsString,

    /// Listen on this Unix socket, with mode 0600 [default: one in a new private folder]
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,

    /// Listen on TCP, such as 127.0.0.1:10809; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "socket")]
    pub listen: Option<String>,

    /// Allow --listen beyond loopback, with no encryption and no authentication
    #[arg(long)]
    pub insecure: bool,

    /// Refuse writes, and change no byte of the volume
    #[arg(long, conflicts_with = "create")]
    pub read_only: bool,

    /// Run this shell command with $uri and $unixsocket set, then exit with its status
    #[arg(long, value_name = "COMMAND")]
    pub run: Option<OsString>,

    /// Go to the background once the disk is ready
    #[arg(long, conflicts_with = "run")]
    pub fork: bool,

    /// Write the server's process id to F once the disk is ready
    #[arg(long, value_name = "F")]
    pub pid_file: Option<PathBuf>,

    /// Memory for the volume's metadata cache, such as 64M
    #[arg(long, value_name = "N", value_parser = parse_size)]
    pub cache_size: Option<u64>,

    #[command(flatten)]
    pub secret: SecretArgs,

    /// Create the volume with this size, such as 10G, if it is missing
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Creating")]
    pub create: Option<u64>,

    /// The cipher of a new volume [default: auto]
    #[arg(long, value_name = "NAME", requires = "create", help_heading = "Creating")]
    pub cipher: Option<String>,

    #[command(flatten, next_help_heading = "Creating")]
    pub kdf: KdfArgs,
}
