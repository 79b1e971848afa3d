//! What a server's connections share: exports, limits and memory.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::Duration;

use flexcrypt_blockdev::Disk;
use flexcrypt_blockdev::dispatch::DiskHandle;
use flexcrypt_nbd_wire::tls::TlsAcceptor;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::NbdExport;
use crate::overflow::Overflow;

/// The bounds on what clients can make the server spend.
#[derive(Clone, Debug)]
pub struct ServerLimits {
    /// Clients at one time.
    pub connections: usize,
    /// The event loops that they share, each on a thread.
    pub threads: usize,
    /// Memory for requests' data that clients share, beyond the 1 MiB that each has to itself.
    pub buffer_bytes: usize,
    /// How long a client may take to open an export.
    pub handshake_time: Duration,
}

impl Default for ServerLimits {
    fn default() -> Self {
        Self {
            connections: 2048,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get).min(8),
            buffer_bytes: 60 << 20,
            handshake_time: Duration::from_secs(60),
        }
    }
}

pub(crate) struct ServerContext {
    pub exports: Vec<NbdExport>,
    pub limits: ServerLimits,
    pub tls: Option<TlsAcceptor>,
    /// How much of the shared memory is in use.
    pub lent_bytes: AtomicUsize,
    pub overflow: Overflow,
    handles: Mutex<Vec<Weak<DiskHandle>>>,
    stopping: watch::Sender<bool>,
}

impl ServerContext {
    pub fn new(exports: Vec<NbdExport>, limits: ServerLimits, tls: Option<TlsAcceptor>) -> Self {
        let (lent_bytes, overflow, handles, stopping) = Default::default();
        Self { exports, limits, tls, lent_bytes, overflow, handles, stopping }
    }

    /// A new client's handle on `disk`.
    pub fn open(&self, disk: &Arc<dyn Disk>) -> Arc<DiskHandle> {
        let mut handles = self.handles.lock();
        let handle = DiskHandle::new(disk.clone());
        handles.retain(|handle| handle.strong_count() > 0);
        handles.push(Arc::downgrade(&handle));
        handle
    }

    /// NBD has no way to tell a client of a new size.
    pub fn confine_clients(&self, size_bytes: u64) {
        self.handles.lock().iter().filter_map(Weak::upgrade).for_each(|it| it.confine(size_bytes));
    }

    pub fn begin_stopping(&self) {
        self.stopping.send_replace(true);
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    pub async fn stopping(&self) {
        let _ = self.stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }
}
