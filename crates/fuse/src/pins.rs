//! Pinning bytes of a mounted file to a cipher, from any process.
//!
//! The mount has an attribute that it does not list. Reading it gives a line for each pin, as
//! `OFFSET LENGTH CIPHER`. Setting it to such a line pins, and without the cipher unpins.

use std::fmt;
use std::path::Path;

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_fs::MAX_PINS;
use rustix::fs::XattrFlags;
use rustix::io::Errno;

pub(crate) const ATTRIBUTE: &str = "user.flexcrypt.pins";

/// Bytes of a file that stay under a cipher of their own.
pub(crate) struct FilePin {
    /// Where they start in the file: a multiple of 4096.
    pub offset_bytes: u64,
    /// How many they are: a multiple of 4096.
    pub length_bytes: u64,
    /// The cipher's name.
    pub cipher: String,
}

impl FilePin {
    /// The cipher is empty if the line names none.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = trim(line).splitn(3, ' ');
        let (offset_bytes, length_bytes) =
            (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Self { offset_bytes, length_bytes, cipher: words.next().unwrap_or_default().into() })
    }
}

impl fmt::Display for FilePin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} {}", self.offset_bytes, self.length_bytes, self.cipher)
    }
}

/// Converts the 4 KiB blocks that some bytes of a mounted file touch to `cipher`, and keeps them
/// under it. They may lie past the file's end. This needs permission to read and write the file.
pub fn pin(path: &Path, offset_bytes: u64, length_bytes: u64, cipher: &str) -> Result<()> {
    if !(1..=255).contains(&trim(cipher).len()) {
        return Err(failure(path, cipher, Errno::INVAL));
    }
    set(path, &FilePin { offset_bytes, length_bytes, cipher: cipher.into() })
}

/// Returns those blocks to the cipher of the whole file, or else to the volume's.
pub fn unpin(path: &Path, offset_bytes: u64, length_bytes: u64) -> Result<()> {
    set(path, &FilePin { offset_bytes, length_bytes, cipher: String::new() })
}

fn set(path: &Path, pin: &FilePin) -> Result<()> {
    // Any other filesystem would store the attribute, and report success.
    let mut text = vec![0; MAX_PINS * 300];
    let length = rustix::fs::getxattr(path, ATTRIBUTE, &mut text[..])
        .map_err(|errno| failure(path, "", errno))?;
    if !String::from_utf8_lossy(&text[..length]).lines().all(|line| FilePin::parse(line).is_some())
    {
        return Err(failure(path, "", Errno::NODATA));
    }
    if pin.length_bytes == 0 {
        return Err(Error::new(ErrorKind::InvalidInput, "the range is empty; give a length"));
    }
    rustix::fs::setxattr(path, ATTRIBUTE, pin.to_string().as_bytes(), XattrFlags::empty())
        .map_err(|errno| failure(path, &pin.cipher, errno))
}

fn failure(path: &Path, cipher: &str, errno: Errno) -> Error {
    let message = match errno {
        Errno::NODATA | Errno::OPNOTSUPP => {
            format!("{path:?} is not a regular file in a mounted FlexCrypt volume")
        }
        Errno::INVAL => format!(
            "the volume has no cipher {cipher:?}, or no room for it; `flexcrypt ciphers` lists them"
        ),
        Errno::PERM => format!("the mount's policy forbids {cipher:?}; choose a stronger cipher"),
        Errno::TOOBIG => format!("a file has at most {MAX_PINS} pinned ranges; unpin one first"),
        Errno::FBIG => "the range ends past 4 EiB, the largest size of a file".into(),
        _ => return Error::io(format_args!("use the pins of {path:?}"), errno.into()),
    };
    Error::new(ErrorKind::InvalidInput, message)
}

/// Drops the newline that `echo` adds, or the zero that ends a C string.
pub(crate) fn trim(value: &str) -> &str {
    value.trim_matches(|it: char| it.is_whitespace() || it == '\0')
}
