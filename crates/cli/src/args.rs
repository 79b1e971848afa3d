//! The arguments of every command that opens a volume.

use std::ffi::OsString;

use flexcrypt::{Location, OpenOptions, Result, Volume};
use flexcrypt_frontend::{SecretArgs, parse_size};

#[derive(clap::Args)]
pub struct VolumeArgs {
    /// The file, block device or NBD URI that holds the volume
    volume: OsString,

    #[command(flatten)]
    pub secret: SecretArgs,

    /// Refuse the volume unless it has this trusted counter
    #[arg(long, value_name = "SPEC")]
    pub counter: Option<String>,

    /// Memory for cached metadata [default: 88M]
    #[arg(long, value_name = "N", value_parser = parse_size)]
    cache_size: Option<u64>,
}

impl VolumeArgs {
    pub fn location(&self) -> Result<Location> {
        Location::parse(&self.volume)
    }

    pub fn open_read_only(&self) -> Result<Volume> {
        self.open_as(OpenOptions::new().read_only(true))
    }

    pub fn open_writable(&self) -> Result<Volume> {
        self.open_as(OpenOptions::new())
    }

    pub fn open_as(&self, options: OpenOptions) -> Result<Volume> {
        self.open_with_any_counter(self.counter.iter().fold(options, OpenOptions::counter))
    }

    pub fn open_with_any_counter(&self, mut options: OpenOptions) -> Result<Volume> {
        let location = self.location()?;
        if let Some(bytes) = self.cache_size {
            options = options.cache_bytes(bytes);
        }
        let volume = options.open_with(&location, || self.secret.read(&location))?;
        for warning in volume.warnings() {
            tracing::warn!("{location}: {warning}");
        }
        Ok(volume)
    }
}
