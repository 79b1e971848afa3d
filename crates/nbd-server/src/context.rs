//! What a server's connections share: exports, limits, buffers and spare threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use flexcrypt_blockdev::buffers::{BufferPool, MAX_BUFFER_BYTES};
use flexcrypt_blockdev::dispatch::{VisibleSizes, WorkerLimit};
use flexcrypt_nbd_wire::tls::TlsAcceptor;
use flexcrypt_nbd_wire::transmission::MAX_PAYLOAD_BYTES;

use crate::NbdExport;

const _: () = assert!(MAX_PAYLOAD_BYTES as usize <= MAX_BUFFER_BYTES);

/// The bounds on what clients can make the server spend.
#[derive(Clone, Debug)]
pub struct ServerLimits {
    /// Clients at one time.
    pub connections: usize,
    /// Threads, over all connections, that overlap requests on a slow disk.
    pub workers: usize,
    /// Memory for the data of large and overlapped requests; at least 32 MiB is used.
    pub buffer_bytes: usize,
    /// How long a client may take to open an export.
    pub handshake_time: Duration,
    /// How long a client may sit on buffers that another is waiting for.
    pub stall_time: Duration,
}

impl Default for ServerLimits {
    fn default() -> Self {
        Self {
            connections: 128,
            workers: 128,
            buffer_bytes: 64 << 20,
            handshake_time: Duration::from_secs(60),
            stall_time: Duration::from_secs(10),
        }
    }
}

pub(crate) struct ServerContext {
    pub exports: Vec<NbdExport>,
    pub limits: ServerLimits,
    pub tls: Option<TlsAcceptor>,
    pub buffers: BufferPool,
    pub workers: WorkerLimit,
    pub visible_sizes: VisibleSizes,
    stopping: AtomicBool,
}

impl ServerContext {
    pub fn new(exports: Vec<NbdExport>, limits: ServerLimits, tls: Option<TlsAcceptor>) -> Self {
        let buffers = BufferPool::new(limits.buffer_bytes);
        let workers = WorkerLimit::new(limits.workers);
        let (visible_sizes, stopping) = Default::default();
        Self { exports, limits, tls, buffers, workers, visible_sizes, stopping }
    }

    pub fn begin_stopping(&self) {
        self.stopping.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }
}
