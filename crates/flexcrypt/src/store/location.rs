//! Where a volume is stored.
//!
//! A location shows as plain text: no byte of a path reaches a terminal or a log as a control code.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use flexcrypt_nbd_client::Uri;

use crate::store::Store;
use crate::{Error, ErrorKind, Result, StoreIdentity};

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
        Err(Error::new(ErrorKind::InvalidInput, problem))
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
        Store::identities_at(self)
    }

    /// Text that [`parse`](Self::parse) turns back into this store from any working directory. The
    /// store need not exist, but its folder must.
    #[doc(hidden)]
    pub fn address(&self) -> Result<String> {
        Store::address(self)?.into_string().map_err(|_| {
            let problem = format!("the path of {self} is not UTF-8; rename it to use two stores");
            Error::new(ErrorKind::InvalidInput, problem)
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
