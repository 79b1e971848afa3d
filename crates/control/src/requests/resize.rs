//! Changing the size.

use flexcrypt::{Error, ErrorKind, Result, Volume};
use serde::{Deserialize, Serialize};

use crate::{Job, Operation, Request};

/// How the filesystem of a mount starts, and where its second copy is. They are repeated here so
/// that a program that mounts nothing need not carry the filesystem.
const FILESYSTEM_MAGIC: [u8; 16] = *b"FlexCrypt files\0";
const SECOND_SUPERBLOCK_BYTES: u64 = 512 << 10;

/// Changes the size that clients see. It never cuts off a part of a mount's filesystem.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    /// The new size. The default is all that fits the stores.
    pub size: Option<u64>,
    /// Whether it may shrink.
    pub force: bool,
}

/// The outcome of a [`Resize`].
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resized {
    /// The size before.
    pub old_size: u64,
    /// The size now.
    pub size: u64,
}

impl Request for Resize {
    const NAME: &str = "resize";
    const WRITES: bool = true;
    type Reply = Resized;
}

impl Operation for Resize {
    fn run(self, job: &mut Job<'_>) -> Result<Resized> {
        let (volume, old_size) = (job.volume(), job.volume().size_bytes());
        // A volume that was opened just now knows its stores, whose servers may take only one client.
        let rescan = || if job.is_served() { volume.rescan_stores() } else { Ok(()) };
        let size = match self.size {
            Some(size) => size,
            None => rescan().and_then(|()| volume.largest_size_bytes())?,
        };
        if self.size.is_some() && size < old_size && holds_filesystem(volume)? {
            let problem = "the volume holds a FlexCrypt filesystem, which cannot shrink; copy the \
                           files to a smaller volume";
            return Err(Error::new(ErrorKind::WouldOverwrite, problem));
        }
        let resize = || volume.resize(size, self.force && self.size.is_some());
        match resize() {
            Err(error) if error.kind() == ErrorKind::NoSpace => rescan().and_then(|()| resize())?,
            outcome => outcome?,
        }
        Ok(Resized { old_size, size })
    }
}

/// Whether the volume holds the filesystem of a mount.
pub fn holds_filesystem(volume: &Volume) -> Result<bool> {
    let mut start = [0; FILESYSTEM_MAGIC.len()];
    match volume.read_at(0, &mut start) {
        Err(_) if volume.size_bytes() > SECOND_SUPERBLOCK_BYTES => {
            volume.read_at(SECOND_SUPERBLOCK_BYTES, &mut start)?;
        }
        outcome => outcome?,
    }
    Ok(start == FILESYSTEM_MAGIC)
}
