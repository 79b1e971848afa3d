//! A backup, given where a volume would be.

use std::ffi::OsStr;

use flexcrypt::backup::{Backup, Repository, Root};
use flexcrypt::{Error, ErrorKind, Location, Result};
use flexcrypt_control::requests::{is_s3, repository_at};

/// `--root`, to flatten into a command that can read a backup in place of a volume.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct VersionArgs {
    /// If VOLUME is a backup folder or s3://BUCKET/PREFIX, the version to read [default: the newest]
    #[arg(long, value_name = "HEX")]
    root: Option<Root>,
}

/// Like [`Location::parse`], but the address of a bucket passes for a path.
pub fn parse_source(text: &OsStr) -> Result<Location> {
    if is_s3(text.as_ref()) { Ok(Location::from(text)) } else { Location::parse(text) }
}

/// Whether it names a repository of backups, and not a volume.
pub fn is_repository(source: &Location) -> bool {
    source.as_path().is_some_and(|path| is_s3(path) || Repository::is_in(path))
}

impl VersionArgs {
    /// Fails if these options do not suit `source`. A backup has none of those that are `given`.
    pub fn check(&self, source: &Location, given: &[(&str, bool)]) -> Result<()> {
        let problem = match (is_repository(source), given.iter().find(|it| it.1)) {
            (true, Some((option, _))) => {
                format!("{source} holds backups, so {option} does not apply; leave it out")
            }
            (false, _) if self.root.is_some() => {
                format!("{source} holds no backups, so --root does not apply; leave it out")
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, problem))
    }

    /// The chosen version, if `source` is a repository. That may start threads.
    pub fn open(&self, source: &Location) -> Result<Option<Backup>> {
        let place = source.as_path().filter(|_| is_repository(source));
        place.map(|place| repository_at(place, None)?.open(self.root)).transpose()
    }
}
