//! The options for opening a volume that spans two stores.

use std::ffi::OsString;

use flexcrypt::{Error, Location, Needs, OpenOptions, Result};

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

    pub(crate) fn anchor(&mut self) -> Result<()> {
        if let Some(other) = &mut self.other_store {
            *other = anchored(&Location::parse(other)?)?;
        }
        Ok(())
    }

    /// The store of the volume, and the other one if it was named.
    pub fn needs(&self, volume: &Location) -> Needs {
        let other = self.other_store.as_deref().and_then(|other| Location::parse(other).ok());
        other.iter().fold(Needs::default().store(volume), Needs::other_store)
    }

    /// Passes the options on.
    pub fn apply(&self, options: OpenOptions) -> Result<OpenOptions> {
        let other = self.other_store.as_deref().map(Location::parse).transpose()?;
        Ok(other.into_iter().fold(options.alone(self.alone), OpenOptions::other_store))
    }
}

/// A name for the store that does not depend on the working folder.
pub(crate) fn anchored(store: &Location) -> Result<OsString> {
    let Some(path) = store.as_path() else { return store.address().map(OsString::from) };
    let path = std::path::absolute(path);
    path.map(OsString::from).map_err(|error| Error::io(format_args!("find {store}"), error))
}
