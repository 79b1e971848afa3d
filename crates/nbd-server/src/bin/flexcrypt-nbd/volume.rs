//! Unlocking or creating the volume.

use flexcrypt::{CreateOptions, Error, ErrorKind, Location, OpenOptions, Result, Secret, Volume};
use flexcrypt_frontend::format_size;

use crate::args::Args;

/// All that opening needs from the user. Getting it starts no thread, so a fork may follow.
pub struct Unlock {
    location: Location,
    secret: Secret,
    /// The size of the volume to create, if there is none yet.
    create_bytes: Option<u64>,
}

impl Unlock {
    pub fn ask(args: &Args) -> Result<Self> {
        let location = Location::parse(args.volume.as_deref().unwrap_or_default())?;
        let (secret, create_bytes) = match (location.exists(), args.create) {
            (true, _) => (args.secret.read(&location)?, None),
            (false, Some(size_bytes)) => (args.secret.read_new(&location)?, Some(size_bytes)),
            (false, None) => {
                let message = format!("{location} does not exist; add --create SIZE to make it");
                return Err(Error::new(ErrorKind::Io, message));
            }
        };
        Ok(Self { location, secret, create_bytes })
    }

    /// Opens the volume and wipes the secret.
    pub fn open(self, args: &Args) -> Result<Volume> {
        let volume = match self.create_bytes {
            Some(size_bytes) => self.create(args, size_bytes)?,
            None => self.open_existing(args)?,
        };
        volume.limit_sweeps(args.sweep_rate.filter(|&rate| rate > 0));
        for warning in volume.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(volume)
    }

    fn create(self, args: &Args, size_bytes: u64) -> Result<Volume> {
        let mut options = args.kdf.apply(CreateOptions::new().size_bytes(size_bytes));
        options = args.counter.apply(options);
        if let Some(name) = &args.cipher {
            options = options.cipher(name);
        }
        if let Some(cache_bytes) = args.cache_size {
            options = options.cache_bytes(cache_bytes);
        }
        options.create(self.location, &self.secret)
    }

    fn open_existing(self, args: &Args) -> Result<Volume> {
        let mut options = args.counter.insist(OpenOptions::new().read_only(args.read_only));
        if let Some(cache_bytes) = args.cache_size {
            options = options.cache_bytes(cache_bytes);
        }
        let volume = args.stores.apply(options)?.open(self.location, &self.secret)?;
        if args.counter.interval().is_some() && args.create.is_none() {
            tracing::warn!("--counter-interval applies only to a volume that --create makes");
        }
        // Creating rounds a size up to whole flakes.
        if args.create.is_some_and(|asked_bytes| asked_bytes.abs_diff(volume.size_bytes()) >= 4096)
        {
            let size = format_size(volume.size_bytes());
            tracing::warn!("the volume exists already, and keeps its size of {size}");
        }
        Ok(volume)
    }
}
