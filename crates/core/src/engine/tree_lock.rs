//! The lock under which no block that the volume refers to is overwritten, and no root is written.

use crate::Result;
use crate::locks::{LockGroup, Mutex, MutexGuard, Rank};

pub(crate) struct TreeLock(Mutex<()>);

/// Proof that checkpoints and changes of the root are held off.
pub(crate) struct TreeGuard<'a>(MutexGuard<'a, ()>);

impl TreeLock {
    pub fn new(group: LockGroup) -> Self {
        Self(group.mutex(Rank::Tree, ()))
    }

    pub fn lock(&self) -> TreeGuard<'_> {
        TreeGuard(self.0.lock())
    }

    pub fn is_locked(&self) -> bool {
        self.0.is_locked()
    }

    /// Runs a lookup that may race with a checkpoint. What that overwrites looks damaged, so only
    /// damage that is seen again with checkpoints held off is real.
    pub fn retry_without_checkpoint<T>(&self, mut look: impl FnMut() -> Result<T>) -> Result<T> {
        match look() {
            Err(error) if error.is_local() => {
                let _tree = self.lock();
                look()
            }
            outcome => outcome,
        }
    }
}

impl TreeGuard<'_> {
    pub fn unlock_fair(self) {
        self.0.unlock_fair();
    }
}
