//! What FlexCrypt's programs share, so that they unlock, read sizes and fail in the same way.

#![forbid(unsafe_code)]

mod counter_args;
mod energy;
mod kdf_args;
mod manual;
mod passphrase_file;
mod process;
mod prompt;
mod secret_args;
mod size;
mod store_args;

pub use counter_args::CounterArgs;
pub use energy::EnergyMeter;
pub use kdf_args::KdfArgs;
pub use manual::{Shell, print_completions, write_man_pages};
pub use process::{exit_code, init, report};
pub use secret_args::{KeptSecretArgs, NewSecretArgs, SecretArgs, is_stdin};
pub use size::{format_size, parse_rate, parse_size};
pub use store_args::StoreArgs;
