//! Changing the size.

use flexcrypt::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::{Job, Operation};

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
pub struct Resized {
    /// The size before.
    pub old_size: u64,
    /// The size now.
    pub size: u64,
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
        let resize = || volume.resize(size, self.force && self.size.is_some());
        match resize() {
            Err(error) if error.kind() == ErrorKind::NoSpace => rescan().and_then(|()| resize())?,
            outcome => outcome?,
        }
        Ok(Resized { old_size, size })
    }
}
