//! What can go wrong with a chip. Each message names the cause and the next step.

use std::{fmt, io};

use flexcrypt_core::ErrorKind;

use crate::frame::outcome;

/// The result of an RPMB operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed RPMB operation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The chip says that it has no key. Such a reply cannot be authenticated.
    #[error(
        "the chip has no RPMB key; if it is new, `flexcrypt rpmb program-key` gives it one, for good"
    )]
    NoKey,
    /// Replies are well formed, but not signed with our key.
    #[error(
        "the chip has another RPMB key, perhaps that of the board's firmware, or its replies are \
         forged; a key cannot be replaced, so find that key or use another counter"
    )]
    ForeignKey,
    /// The write counter has reached its end: the chip is read-only for good.
    #[error(
        "the chip's write counter has expired, so its RPMB is read-only for good; run `flexcrypt \
         check`, then move on with `flexcrypt counter attach --force`"
    )]
    Expired,
    /// The chip answered with this result code.
    #[error("{}", refusal(*.0))]
    Refused(u16),
    /// A reply does not belong to its request, in the way described.
    #[error("the chip's reply {0}; it is faulty or being tampered with, see the kernel log")]
    BadReply(&'static str),
    /// Other writers got in first every time.
    #[error("other programs keep writing to the chip; try again")]
    Busy,
    /// This block holds the data of other software.
    #[error("block {0} holds data that is not FlexCrypt's and is left alone; choose another")]
    ForeignBlock(u16),
    /// A block holds a counter in a format that this release does not know.
    #[error(
        "block {address} holds a counter of format version {}, which this release cannot read; \
         upgrade FlexCrypt",
        .version.escape_ascii()
    )]
    NewerBlock {
        /// The block's number.
        address: u16,
        /// The character that names the format.
        version: u8,
    },
    /// No block is blank.
    #[error(
        "no block is blank; `flexcrypt rpmb status` lists them, and `block=N` with --force takes \
         over that of a deleted volume"
    )]
    Full,
    /// A device, key file or option is unsuitable, as described.
    #[error("{0}")]
    Invalid(String),
    /// The action described failed in the system.
    #[error("cannot {0}: {1}")]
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

fn refusal(code: u16) -> String {
    let meaning = match code {
        outcome::ADDRESS_FAILURE => return "the chip has no such block; choose a lower one".into(),
        outcome::GENERAL_FAILURE => "general failure",
        outcome::AUTHENTICATION_FAILURE => "authentication failure",
        outcome::COUNTER_FAILURE => "counter failure",
        outcome::WRITE_FAILURE => "write failure",
        outcome::READ_FAILURE => "read failure",
        _ => "unknown",
    };
    format!("the chip keeps answering {code:#06x} ({meaning}); it may be worn out")
}
