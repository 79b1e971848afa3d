//! What the subcommands share: reaching a volume, finding mounts, and talking to the user.

pub mod in_mount;
pub mod output;
pub mod progress;
pub mod publisher;
pub mod service;
mod volume_args;

use flexcrypt::{Error, ErrorKind};
pub use flexcrypt_cli_common::mount_table;

pub use self::progress::Meter;
pub use self::volume_args::{ReadingArgs, VolumeArgs, reading, verify_unless};

/// A mistake on the command line.
pub fn usage(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}
