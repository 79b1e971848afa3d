//! Knowing whether any client has a disk open, and keeping new ones out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flexcrypt::{Error, ErrorKind, Result};
use parking_lot::Mutex;

/// A client that has just left may still be flushing.
const LEAVING_TIME: Duration = Duration::from_secs(1);

/// The clients of one volume. Clones are handles to the same count.
#[derive(Clone, Default)]
pub(crate) struct DiskUsers(Arc<Mutex<DiskUse>>);

/// Counts as a client until it is dropped.
#[derive(Clone, Default)]
pub struct DiskUse(Arc<()>);

impl DiskUsers {
    pub fn admit(&self) -> DiskUse {
        self.0.lock().clone()
    }

    /// Fails if there is a client. New ones wait until `act` is done.
    pub fn without_any(&self, act: impl FnOnce() -> Result<()>) -> Result<()> {
        let deadline = Instant::now() + LEAVING_TIME;
        while Instant::now() < deadline {
            let first = self.0.lock();
            if Arc::strong_count(&first.0) == 1 {
                return act();
            }
            drop(first);
            std::thread::sleep(LEAVING_TIME / 100);
        }
        let problem = "a client is using the volume; disconnect or detach it first";
        Err(Error::new(ErrorKind::InUse, problem))
    }
}
