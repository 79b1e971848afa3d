//! The errors of the filesystem, and their error numbers.

use flexcrypt::{Error, ErrorKind};
use rustix::io::Errno;

/// The result of an operation on the filesystem.
pub type Result<T, E = FsError> = std::result::Result<T, E>;

/// Why an operation on the filesystem failed.
#[derive(Debug, thiserror::Error)]
pub enum FsError {
    /// The ordinary answer to a request that cannot be met.
    #[error("{}", Error::from(Self::Refused(*.0)))]
    Refused(#[from] Errno),
    /// Something that a person should hear of.
    #[error(transparent)]
    Volume(#[from] Error),
}

impl FsError {
    /// The volume vouches for every byte, so only a stray write to it, or a bug, leads here.
    pub(crate) fn nonsense(what: &str) -> Self {
        let message = format!("the filesystem's {what} makes no sense; restore a backup");
        Error::new(ErrorKind::Damaged, message).into()
    }

    pub(crate) fn shrunk() -> Self {
        let message =
            "the volume was shrunk, which cut off part of its filesystem; restore a backup";
        Error::new(ErrorKind::Damaged, message).into()
    }

    /// What a system call fails with.
    pub fn errno(&self) -> Errno {
        match self {
            Self::Refused(errno) => *errno,
            Self::Volume(error) => match error.kind() {
                ErrorKind::NoSpace => Errno::NOSPC,
                ErrorKind::ReadOnly => Errno::ROFS,
                ErrorKind::InvalidInput => Errno::INVAL,
                _ => Errno::IO,
            },
        }
    }
}

impl From<bytes::TryGetError> for FsError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::nonsense("namespace")
    }
}

impl From<FsError> for Error {
    fn from(error: FsError) -> Self {
        match error {
            FsError::Refused(errno) => Self::io("use the filesystem", errno.into()),
            FsError::Volume(error) => error,
        }
    }
}
