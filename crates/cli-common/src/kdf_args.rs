//! The options that set what a new key slot costs to unlock.

use std::time::Duration;

use flexcrypt::CreateOptions;

use crate::parse_size;

/// `--kdf-time` and `--kdf-memory`, to flatten into a command.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct KdfArgs {
    /// Milliseconds that unlocking should take on this machine [default: 1000]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(..=600_000))]
    kdf_time: Option<u64>,

    /// Memory that unlocking takes, with a unit, such as 64M [default: up to 512M]
    #[arg(long, value_name = "N", value_parser = parse_memory)]
    kdf_memory: Option<u64>,
}

impl KdfArgs {
    /// `--kdf-time`, if it was given.
    pub fn time(&self) -> Option<Duration> {
        self.kdf_time.map(Duration::from_millis)
    }

    /// `--kdf-memory`, if it was given.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.kdf_memory
    }

    /// Adds what the user gave to `options`.
    pub fn apply(&self, mut options: CreateOptions) -> CreateOptions {
        if let Some(time) = self.time() {
            options = options.kdf_time(time);
        }
        if let Some(bytes) = self.kdf_memory {
            options = options.kdf_memory_bytes(bytes);
        }
        options
    }
}

/// Other tools read a bare number as KiB. Reading it as bytes would quietly weaken the slot.
fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    if text.trim_end().ends_with(|c: char| c.is_ascii_digit()) {
        return Err("this needs a unit, such as 64M or 65536K".to_owned());
    }
    Ok(bytes)
}
