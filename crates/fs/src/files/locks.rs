//! The lock on the namespace, and the lock on each file.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard, Weak};

use flexcrypt::{Error, ErrorKind};
use parking_lot::{Mutex, RwLock};

use crate::namespace::Namespace;
use crate::{Ino, Result};

pub struct NamespaceLock {
    /// Held while waiting, so that long work cannot take the lock back ahead of a request.
    queue: Mutex<()>,
    /// A panic poisons this lock, so that half a change is never committed.
    namespace: std::sync::Mutex<Namespace>,
}

impl NamespaceLock {
    pub fn new(namespace: Namespace) -> Self {
        Self { queue: Mutex::new(()), namespace: namespace.into() }
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, Namespace>> {
        let message = "a bug has stopped the filesystem, as a power cut would; unmount it, mount \
                       it again, and report this";
        let place = self.queue.lock();
        let namespace = self.namespace.lock();
        parking_lot::MutexGuard::unlock_fair(place);
        namespace.map_err(|_| Error::new(ErrorKind::Io, message).into())
    }
}

/// A file has a lock only while somebody wants it, and shares it with no other file.
#[derive(Default)]
pub struct FileLocks(Mutex<HashMap<Ino, Weak<RwLock<()>>>>);

impl FileLocks {
    /// To be held for writing while the file's size or extents change.
    pub fn of(&self, ino: Ino) -> Arc<RwLock<()>> {
        let mut locks = self.0.lock();
        locks.get(&ino).and_then(Weak::upgrade).unwrap_or_else(|| {
            if locks.len() >= 64 {
                locks.retain(|_, lock| lock.strong_count() > 0);
            }
            let lock = Arc::default();
            locks.insert(ino, Arc::downgrade(&lock));
            lock
        })
    }
}
