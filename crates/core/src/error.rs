//! The one error type of FlexCrypt: a kind for programs and a sentence for people.
//!
//! A message names the cause and the next step, and never holds a secret.

use std::{fmt, io};

/// The result of any FlexCrypt operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a program needs to tell cases apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A store, a counter or another part of the system failed.
    Io,
    /// The store has no room left. Nothing that was flushed is lost.
    NoSpace,
    /// The machine cannot spare the memory that a key slot needs.
    NoMemory,
    /// An argument makes no sense.
    InvalidInput,
    /// A byte range reaches past the end of the volume.
    OutOfRange,
    /// The request would destroy data, and was not forced.
    WouldOverwrite,
    /// No key slot opens with this secret.
    WrongSecret,
    /// Stored bytes failed authentication, or are recorded as lost.
    Damaged,
    /// The trusted counter names another state of this volume.
    RolledBack,
    /// Another process has the volume open.
    InUse,
    /// The store holds no FlexCrypt volume.
    NotAVolume,
    /// The volume was made by a later release.
    NewerFormat,
    /// The volume needs a cipher that this build lacks.
    MissingCipher,
    /// The volume takes no writes: it was opened so, was closed, or its store failed.
    ReadOnly,
}

/// A failed FlexCrypt operation.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<io::Error>,
    /// One block would not read, while the rest of its store did.
    is_unreadable: bool,
}

impl Error {
    /// An error that shows `message` to the user.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: None, is_unreadable: false }
    }

    /// A system failure, shown as "cannot `action`: `cause`".
    pub fn io(action: impl fmt::Display, cause: io::Error) -> Self {
        let (kind, advice) = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                (ErrorKind::NoSpace, "; free some space where the volume is stored and try again")
            }
            io::ErrorKind::FileTooLarge => {
                (ErrorKind::NoSpace, "; raise the limit on file sizes, or use another filesystem")
            }
            io::ErrorKind::ReadOnlyFilesystem if cause.raw_os_error().is_some() => (
                ErrorKind::Io,
                "; make it writable, or to only read a volume there, give --read-only",
            ),
            _ => (ErrorKind::Io, ""),
        };
        let message = format!("cannot {action}: {cause}{advice}");
        Self { cause: Some(cause), ..Self::new(kind, message) }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The system's own error, if one lies behind this. The message already includes it.
    pub fn io_cause(&self) -> Option<&io::Error> {
        self.cause.as_ref()
    }

    pub(crate) fn damaged(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn is_damage(&self) -> bool {
        self.kind == ErrorKind::Damaged
    }

    /// Turns a failed read into the error for one block that will not read.
    pub(crate) fn into_unreadable(self) -> Self {
        let message = format!(
            "{self}; nothing was given up, so try again when the store works, or give up on what \
             cannot be read with `flexcrypt check --repair`"
        );
        Self { kind: ErrorKind::Io, message, is_unreadable: true, ..self }
    }

    #[doc(hidden)]
    pub fn is_unreadable(&self) -> bool {
        self.is_unreadable
    }

    /// Whether this concerns some blocks only, so that work on the others can go on.
    #[doc(hidden)]
    pub fn is_local(&self) -> bool {
        self.is_damage() || self.is_unreadable
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::NoSpace => io::ErrorKind::StorageFull,
            ErrorKind::NoMemory => io::ErrorKind::OutOfMemory,
            ErrorKind::InvalidInput | ErrorKind::OutOfRange => io::ErrorKind::InvalidInput,
            ErrorKind::WouldOverwrite => io::ErrorKind::AlreadyExists,
            ErrorKind::WrongSecret => io::ErrorKind::PermissionDenied,
            ErrorKind::Damaged | ErrorKind::RolledBack | ErrorKind::NotAVolume => {
                io::ErrorKind::InvalidData
            }
            ErrorKind::InUse => io::ErrorKind::ResourceBusy,
            ErrorKind::NewerFormat | ErrorKind::MissingCipher => io::ErrorKind::Unsupported,
            ErrorKind::ReadOnly => io::ErrorKind::ReadOnlyFilesystem,
            ErrorKind::Io => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}
