//! What a client can ask of a disk, in no protocol's terms.

use flexcrypt::{Error, ErrorKind, Result};

use crate::{Buffer, Disk};

/// The data that was asked for, which is empty if none was. The text of a failure may name local
/// paths, so it goes to the log, and the client gets only its kind.
pub type Outcome = Result<Buffer, ErrorKind>;

/// Its range lies within the disk, and is not empty.
#[allow(missing_docs)]
pub enum DiskRequest {
    Read {
        offset_bytes: u64,
        length: usize,
    },
    Write {
        offset_bytes: u64,
        data: Buffer,
    },
    /// Only writing zeros keeps their space.
    Zero {
        offset_bytes: u64,
        length_bytes: u64,
        keeps_space: bool,
    },
    /// Covers every change that has ended, on any queue.
    Flush,
    /// Anything else. It runs on a worker thread.
    Call {
        changes_disk: bool,
        call: DiskCall,
    },
}

type DiskCall = Box<dyn FnOnce(&dyn Disk) -> Result<Buffer> + Send>;

/// Room for a request's data.
pub fn buffer(length: usize) -> Result<Buffer> {
    Buffer::new(length).map_err(|error| {
        Error::new(ErrorKind::NoMemory, format!("no memory for {length} bytes: {error}"))
    })
}

impl DiskRequest {
    /// A [`Call`](Self::Call).
    pub fn call(
        changes_disk: bool,
        call: impl FnOnce(&dyn Disk) -> Result<Buffer> + Send + 'static,
    ) -> Self {
        Self::Call { changes_disk, call: Box::new(call) }
    }

    pub(super) fn changes_disk(&self) -> bool {
        match self {
            Self::Read { .. } | Self::Flush => false,
            Self::Write { .. } | Self::Zero { .. } => true,
            Self::Call { changes_disk, .. } => *changes_disk,
        }
    }

    /// How much data it moves, unless it can take long however fast the disk is.
    pub(super) fn data_bytes(&self) -> Option<usize> {
        match self {
            Self::Read { length, .. } => Some(*length),
            Self::Write { data, .. } => Some(data.len()),
            Self::Zero { keeps_space: false, .. } => Some(0),
            Self::Zero { .. } | Self::Flush | Self::Call { .. } => None,
        }
    }

    /// Carries it out on this thread.
    pub(super) fn perform(self, disk: &dyn Disk) -> Result<Buffer> {
        match self {
            Self::Read { offset_bytes, length } => {
                let mut data = buffer(length)?;
                return disk.read(offset_bytes, &mut data).map(|()| data);
            }
            Self::Write { offset_bytes, mut data } => disk.write(offset_bytes, &mut data)?,
            Self::Zero { offset_bytes, length_bytes, keeps_space: true } => {
                disk.write_zeros(offset_bytes, length_bytes)?;
            }
            Self::Zero { offset_bytes, length_bytes, .. } => {
                disk.zero(offset_bytes, length_bytes)?
            }
            Self::Flush if disk.is_read_only() => {}
            Self::Flush => disk.flush()?,
            Self::Call { call, .. } => return call(disk),
        }
        Ok(Buffer::default())
    }
}
