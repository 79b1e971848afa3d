//! The files that are open for writing.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flexcrypt_fs::Ino;
use fuser::{FileHandle, OpenAccMode};
use parking_lot::Mutex;

#[derive(Default)]
pub struct WriteHandles {
    open: Mutex<HashMap<u64, (Ino, OpenAccMode)>>,
    last: AtomicU64,
}

impl WriteHandles {
    /// The handle of every file that is open only for reading.
    const READER: FileHandle = FileHandle(0);

    pub fn open(&self, ino: Ino, mode: OpenAccMode) -> FileHandle {
        if mode == OpenAccMode::O_RDONLY {
            return Self::READER;
        }
        let handle = self.last.fetch_add(1, Relaxed) + 1;
        self.open.lock().insert(handle, (ino, mode));
        FileHandle(handle)
    }

    pub fn close(&self, handle: FileHandle) {
        self.open.lock().remove(&handle.0);
    }

    pub fn is_open_for_writing(&self, ino: Ino) -> bool {
        self.open.lock().values().any(|&(open, _)| open == ino)
    }

    /// The files that are open for both reading and writing, as a shared mapping needs.
    pub fn mappable(&self) -> HashSet<u64> {
        let open = self.open.lock();
        open.values().filter(|it| it.1 == OpenAccMode::O_RDWR).map(|it| it.0.0).collect()
    }
}
