//! Why an operation on the filesystem failed.

use flexcrypt::{Error, ErrorKind};
use rustix::io::Errno;

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug)]
pub enum Fault {
    /// The ordinary answer to a request that cannot be met.
    Refused(Errno),
    /// Something that a person should hear of.
    Volume(Error),
}

impl Fault {
    /// The volume vouches for every byte, so only a stray write to it, or a bug, leads here.
    pub(super) fn nonsense(what: &str) -> Self {
        let message = format!("the filesystem's {what} makes no sense; restore a backup");
        Error::new(ErrorKind::Damaged, message).into()
    }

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

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
        Self::Refused(errno)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Volume(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(errno) => Self::io("use the filesystem", errno.into()),
            Fault::Volume(error) => error,
        }
    }
}
