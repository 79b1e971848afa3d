//! A flag that threads can wait for.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Something that happens once, and that threads can wait for.
#[derive(Default)]
pub(crate) struct Latch {
    is_set: Mutex<bool>,
    changed: Condvar,
}

impl Latch {
    pub fn set(&self) {
        *self.is_set.lock() = true;
        self.changed.notify_all();
    }

    /// Whether it has happened, at the latest after `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut is_set = self.is_set.lock();
        self.changed.wait_while_for(&mut is_set, |is_set| !*is_set, timeout);
        *is_set
    }

    pub fn is_set(&self) -> bool {
        *self.is_set.lock()
    }
}
