//! What FlexCrypt's programs share, so that they unlock, read sizes and fail in the same way.
//!
//! This crate is internal to FlexCrypt, and has no stable API. Programs use the crate `flexcrypt`.

#![doc(hidden)]

pub mod background;
mod backup_source;
mod counter_args;
mod energy;
mod in_use;
mod kdf_args;
mod log;
mod manual;
pub mod mount_table;
mod mounted;
mod passphrase_command;
mod passphrase_file;
mod process;
mod prompt;
pub mod residency;
mod scheme;
mod secret_args;
mod serve_args;
mod signals;
mod size;
mod store_args;
mod text;

pub use backup_source::{VersionArgs, is_repository, parse_source};
pub use counter_args::CounterArgs;
pub use energy::EnergyMeter;
pub use in_use::name_user;
pub use kdf_args::KdfArgs;
pub use manual::{Shell, print_completions, write_man_pages};
pub use mounted::{behind_mount, folder_of};
pub use process::{abort_on_panic, init, report};
pub use scheme::integrity_parser;
pub use secret_args::{KeptSecretArgs, NewSecretArgs, SecretArgs, is_stdin};
pub use serve_args::{NewSize, ServeArgs, Unlock};
pub use signals::{ignore_stop_signals, stop_signals};
pub use size::{format_size, parse_rate, parse_size};
pub use store_args::{FlockArgs, StoreArgs};
pub use text::{NotText, decode_lossily, decode_text};
