//! What can go wrong with a chip. Each message names the cause and the next step.

use std::{fmt, io};

use flexcrypt_core::ErrorKind;

use crate::frame::outcome;

/// The result of an RPMB operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed RPMB operation.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The chip says that it has no key. Such a reply cannot be authenticated.
    NoKey,
    /// Replies are well formed, but not signed with our key.
    ForeignKey,
    /// The write counter has reached its end: the chip is read-only for good.
    Expired,
    /// The chip answered with this result code.
    Refused(u16),
    /// A reply does not belong to its request, in the way described.
    BadReply(&'static str),
    /// Other writers got in first every time.
    Busy,
    /// This block holds the data of other software.
    ForeignBlock(u16),
    /// A block holds a counter in a format that this release does not know.
    NewerBlock {
        /// The block's number.
        address: u16,
        /// The character that names the format.
        version: u8,
    },
    /// No block is blank.
    Full,
    /// A device, key file or option is unsuitable, as described.
    Invalid(String),
    /// The action described failed in the system.
    Io(String, io::Error),
}

impl Error {
    pub(crate) fn io(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Io(action.into(), cause.into())
    }

    /// As a FlexCrypt error about the chip at `device`.
    pub fn at(self, device: impl fmt::Display) -> flexcrypt_core::Error {
        let kind = match self {
            Self::Invalid(_) | Self::ForeignBlock(_) => ErrorKind::InvalidInput,
            Self::NewerBlock { .. } => ErrorKind::NewerFormat,
            _ => ErrorKind::Io,
        };
        flexcrypt_core::Error::new(kind, format!("{device}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoKey => f.write_str(
                "the chip has no RPMB key; if it is new, `flexcrypt rpmb program-key` gives it \
                 one, for good",
            ),
            Self::ForeignKey => f.write_str(
                "the chip has another RPMB key, perhaps that of the board's firmware, or its \
                 replies are forged; a key cannot be replaced, so find that key or use another \
                 counter",
            ),
            Self::Expired => f.write_str(
                "the chip's write counter has expired, so its RPMB is read-only for good; run \
                 `flexcrypt check`, then move on with `flexcrypt counter attach --force`",
            ),
            Self::Refused(outcome::ADDRESS_FAILURE) => {
                f.write_str("the chip has no such block; choose a lower one")
            }
            Self::Refused(code) => {
                let meaning = match *code {
                    outcome::GENERAL_FAILURE => "general failure",
                    outcome::AUTHENTICATION_FAILURE => "authentication failure",
                    outcome::COUNTER_FAILURE => "counter failure",
                    outcome::WRITE_FAILURE => "write failure",
                    outcome::READ_FAILURE => "read failure",
                    _ => "unknown",
                };
                write!(f, "the chip keeps answering {code:#06x} ({meaning}); it may be worn out")
            }
            Self::BadReply(flaw) => write!(
                f,
                "the chip's reply {flaw}; it is faulty or being tampered with, see the kernel log"
            ),
            Self::Busy => f.write_str("other programs keep writing to the chip; try again"),
            Self::ForeignBlock(block) => write!(
                f,
                "block {block} holds data that is not FlexCrypt's and is left alone; choose another"
            ),
            Self::NewerBlock { address, version } => write!(
                f,
                "block {address} holds a counter of format version {}, which this release cannot \
                 read; upgrade FlexCrypt",
                version.escape_ascii()
            ),
            Self::Full => f.write_str(
                "no block is blank; `flexcrypt rpmb status` lists them, and `block=N` with \
                 --force takes over that of a deleted volume",
            ),
            Self::Invalid(problem) => f.write_str(problem),
            Self::Io(action, cause) => write!(f, "cannot {action}: {cause}"),
        }
    }
}

impl std::error::Error for Error {}
