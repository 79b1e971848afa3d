//! How much of its disk each client may use.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::Disk;

/// Those of a server's present clients.
#[derive(Default)]
pub struct VisibleSizes(Mutex<Vec<Weak<AtomicU64>>>);

impl VisibleSizes {
    /// Refuses the present clients all that lies past `size_bytes`, for good. After a shrink they
    /// still believe in the data there, and growing again must not show them zeros in its place.
    pub(crate) fn confine(&self, size_bytes: u64) {
        for size in self.0.lock().iter().filter_map(Weak::upgrade) {
            size.fetch_min(size_bytes, Relaxed);
        }
    }

    /// The size of `disk` for a new client.
    pub(super) fn add(&self, disk: &dyn Disk) -> Arc<AtomicU64> {
        let mut sizes = self.0.lock();
        let size = Arc::new(AtomicU64::new(disk.size_bytes()));
        sizes.retain(|size| size.strong_count() > 0);
        sizes.push(Arc::downgrade(&size));
        size
    }
}
