//! The options for stores that come in twos, or that several machines can reach.

use std::ffi::OsString;

use flexcrypt::{Error, Location, Needs, OpenOptions, Result};

/// `--no-flock`, to flatten into a program's arguments. The error that needs it names it.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct FlockArgs {
    #[arg(long, global = true, hide = true)]
    no_flock: bool,
}

impl FlockArgs {
    /// It holds for the whole process.
    pub fn apply(&self) {
        if self.no_flock {
            flexcrypt::allow_missing_flock();
        }
    }
}

/// To flatten into a command that opens a volume.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct StoreArgs {
    /// Of a volume mirrored in two stores, use only this one; writing makes the other stale
    #[arg(long, conflicts_with_all = ["other_store", "degraded"])]
    alone: bool,

    /// Where the other of those two stores is, if it has moved
    #[arg(long, value_name = "VOLUME2")]
    other_store: Option<OsString>,

    /// Go on with one of them if the other is missing, and take that back when it returns
    #[arg(long)]
    degraded: bool,

    /// From now on keep a heartbeat in the store, so that a second machine cannot write to it too
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    multi_host: Option<bool>,

    /// Take the volume from a machine whose heartbeat has stopped, once you have cut that off
    #[arg(long)]
    take_over: bool,
}

impl StoreArgs {
    /// Whether an option for two stores was given.
    pub fn is_given(&self) -> bool {
        self.alone || self.other_store.is_some() || self.degraded
    }

    /// Whether any was.
    pub fn is_any_given(&self) -> bool {
        self.is_given() || self.multi_host.is_some() || self.take_over
    }

    pub(crate) fn is_multi_host(&self) -> bool {
        self.multi_host == Some(true)
    }

    /// With `--degraded`, the other store stands in for one that is missing.
    pub fn present(&self, volume: Location) -> Result<Location> {
        match &self.other_store {
            Some(other) if self.degraded && !volume.exists() => Location::parse(other),
            _ => Ok(volume),
        }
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
        let options = self.multi_host.into_iter().fold(options, OpenOptions::set_multi_host);
        let options = options.degraded(self.degraded).take_over(self.take_over);
        Ok(other.into_iter().fold(options.alone(self.alone), OpenOptions::other_store))
    }
}

/// A name for the store that does not depend on the working folder.
pub(crate) fn anchored(store: &Location) -> Result<OsString> {
    let Some(path) = store.as_path() else { return store.address().map(OsString::from) };
    let path = std::path::absolute(path);
    path.map(OsString::from).map_err(|error| Error::io(format_args!("find {store}"), error))
}
