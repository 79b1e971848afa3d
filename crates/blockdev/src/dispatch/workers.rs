//! The threads that take whatever may have to wait. All queues share them, they start on demand, and
//! they leave when idle.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use tokio::runtime::{Builder, Runtime};

/// Further work waits its turn. None of it is needed to end the work that has a thread.
const MAX_THREADS: usize = 128;

static POOL: LazyLock<Runtime> = LazyLock::new(|| pool(MAX_THREADS));
/// For work that only computes. More threads would keep the queues and their clients off the cores.
static COMPUTE_POOL: LazyLock<Runtime> = LazyLock::new(|| {
    pool(std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1)))
});

/// Only its blocking threads are used, so nothing has to drive it.
fn pool(threads: usize) -> Runtime {
    let mut builder = Builder::new_current_thread();
    let built = builder.max_blocking_threads(threads).thread_name("disk-worker").build();
    built.expect("a runtime without drivers asks nothing of the system")
}

/// Becomes readable when a queue has news. Clones are handles to the same one.
#[derive(Clone)]
pub struct Wakeup(Arc<OwnedFd>);

impl Wakeup {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into()))
    }

    /// Wakes the queue's thread.
    pub fn signal(&self) {
        // It fails only if the count is so high that the thread is bound to wake.
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    pub(super) fn clear(&self) {
        let _ = rustix::io::read(self, &mut [0; 8]);
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// One queue's use of the threads.
pub(super) struct Workers<T>(Arc<(Mutex<Vec<T>>, Wakeup)>);

impl<T: Send + 'static> Workers<T> {
    pub fn new(wakeup: Wakeup) -> Self {
        Self(Arc::new((Mutex::default(), wakeup)))
    }

    pub fn start(&self, may_wait: bool, work: impl FnOnce() -> T + Send + 'static) {
        let shared = self.0.clone();
        if may_wait { &POOL } else { &COMPUTE_POOL }.spawn_blocking(move || {
            let (outcome, (finished, wakeup)) = (work(), &*shared);
            finished.lock().push(outcome);
            wakeup.signal();
        });
    }

    pub fn take_finished(&self) -> Vec<T> {
        std::mem::take(&mut self.0.0.lock())
    }
}
