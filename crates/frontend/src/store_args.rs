//! The options for opening a volume that spans two stores.

use std::ffi::OsString;

use flexcrypt::{Location, OpenOptions, Result};

/// `--alone` and `--other-store`, to flatten into a command that opens a volume.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(multiple = false)]
pub struct StoreArgs {
    /// Of a volume mirrored in two stores, use only this one; writing makes the other stale
    #[arg(long)]
    alone: bool,

    /// Where the other of those two stores is, if it has moved
    #[arg(long, value_name = "VOLUME2")]
    other_store: Option<OsString>,
}

impl StoreArgs {
    /// Whether either option was given.
    pub fn is_given(&self) -> bool {
        self.alone || self.other_store.is_some()
    }

    /// Passes the options on.
    pub fn apply(&self, options: OpenOptions) -> Result<OpenOptions> {
        let other = self.other_store.as_deref().map(Location::parse).transpose()?;
        Ok(other.into_iter().fold(options.alone(self.alone), OpenOptions::other_store))
    }
}
