//! Where a volume is stored.
//!
//! A location shows as plain text: no byte of a path reaches a terminal or a log as a control code.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use flexcrypt_nbd_client::Uri;

use crate::{Error, Result, StoreIdentity, invalid};

/// The store of a volume: a file, a block device or an NBD export. Any path converts into one;
/// a URI needs [`parse`](Self::parse).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Path(PathBuf),
    Uri(Uri),
}

impl Location {
    /// Reads the `VOLUME` of a command line. A URI is never taken for a path.
    pub fn parse(text: &OsStr) -> Result<Self> {
        let problem = if text.is_empty() {
            "the volume's name is empty; give a file, a block device or an NBD URI".to_owned()
        } else if text == "-" {
            "a volume cannot be standard input; for a file named -, write ./-".to_owned()
        } else if is_uri(text.as_bytes()) {
            let cause = match text.to_str().map(str::parse) {
                Some(Ok(uri)) => return Ok(Self { place: Place::Uri(uri) }),
                Some(Err(cause)) => cause.to_string(),
                None => "it is not UTF-8".to_owned(),
            };
            format!("the volume's URI is not valid: {cause} (if it is a path, put ./ before it)")
        } else {
            return Ok(Self::from(text));
        };
        Err(invalid(problem))
    }

    /// Whether anything is there, volume or not. In doubt it says yes, so that the open that
    /// follows reports the cause.
    #[doc(hidden)]
    pub fn exists(&self) -> bool {
        self.as_path().is_none_or(|path| path.try_exists().unwrap_or(true))
    }

    /// The path of the store, if it has one on this machine.
    pub fn as_path(&self) -> Option<&Path> {
        match &self.place {
            Place::Path(path) => Some(path),
            Place::Uri(_) => None,
        }
    }

    /// What tells this store from others: one identity, or for a URI one for each way to its server.
    /// Spellings of one store share at least one. Those after the first may pass to another store
    /// when the server restarts. This neither opens nor locks.
    #[doc(hidden)]
    pub fn identities(&self) -> Result<Vec<StoreIdentity>> {
        let identities = match &self.place {
            Place::Path(path) => fs::metadata(path).map(|it| vec![StoreIdentity::of_file(&it)]),
            Place::Uri(uri) => uri.resolve().map(|route| StoreIdentity::of_route(&route)),
        };
        identities.map_err(|error| Error::io(format_args!("find {self}"), error))
    }

    /// Equal for every spelling of a store that exists.
    pub(crate) fn identity(&self) -> Result<StoreIdentity> {
        Ok(self.identities()?[0])
    }

    /// The path, if it is that of a file which is not there yet.
    pub(crate) fn missing_file(&self) -> Option<&Path> {
        self.as_path().filter(|_| !self.exists())
    }

    /// Text that [`parse`](Self::parse) turns back into this store from any working directory and
    /// after a restart. The store need not exist, but its folder must.
    #[doc(hidden)]
    pub fn address(&self) -> Result<String> {
        let address = match &self.place {
            Place::Path(path) => lasting_path(path).map(OsString::from),
            Place::Uri(uri) => uri.absolute().map(|uri| uri.to_string().into()),
        };
        let address = address.map_err(|error| Error::io(format_args!("find {self}"), error))?;
        address.into_string().map_err(|_| {
            invalid(format!("the path of {self} is not UTF-8; rename it to use two stores"))
        })
    }

    pub(crate) fn place(&self) -> &Place {
        &self.place
    }

    /// Adds this location to an error of the engine, which knows no names.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match error.io_cause() {
            Some(_) => error,
            None => Error::new(error.kind(), format!("{self}: {error}")),
        }
    }
}

/// Follows links, except to a device: /dev/disk/by-id/NAME outlasts the /dev/sdX that it names.
fn lasting_path(path: &Path) -> io::Result<PathBuf> {
    if path.is_file() {
        return fs::canonicalize(path);
    }
    let path = std::path::absolute(path)?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    Ok(fs::canonicalize(folder)?.join(name))
}

fn is_uri(text: &[u8]) -> bool {
    let scheme = text.iter().take_while(|b| b.is_ascii_alphanumeric() || **b == b'+').count();
    scheme > 0 && text[scheme..].starts_with(b"://")
}

impl<P: AsRef<Path>> From<P> for Location {
    fn from(path: P) -> Self {
        Self { place: Place::Path(path.as_ref().to_owned()) }
    }
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.as_ref())
    }
}

impl From<&Location> for Location {
    fn from(location: &Location) -> Self {
        location.clone()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = match &self.place {
            Place::Path(path) => path,
            Place::Uri(uri) => return uri.fmt(f),
        };
        for chunk in path.as_os_str().as_bytes().utf8_chunks() {
            for c in chunk.valid().chars() {
                let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
                if c.is_control() || reorders_text {
                    write!(f, "{}", c.escape_default())?;
                } else {
                    f.write_char(c)?;
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn uris_are_not_paths() {
        for text in ["nbd://host/disk", "nbd+unix:///?socket=s"] {
            let location: Location = text.parse().unwrap();
            assert_eq!((location.as_path(), &*location.to_string()), (None, text));
        }
        for text in ["nbd://", "https://host/disk", "", "-"] {
            assert_eq!(Location::parse(text.as_ref()).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        for text in ["./nbd://host", "nbd:disk", "/dev/sda", "a b"] {
            assert_eq!(Location::parse(text.as_ref()).unwrap(), Location::from(text));
        }
    }

    #[test]
    fn control_codes_show_as_text() {
        let location = Location::from(OsStr::from_bytes(b"caf\xc3\xa9\n\x1b[2J\xff"));
        assert_eq!(location.to_string(), r"café\n\u{1b}[2J\xff");
    }
}
