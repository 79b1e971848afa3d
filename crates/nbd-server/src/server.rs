//! The set of connections, and what they share: exports, limits, buffers and spare threads.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use flexcrypt_nbd_tls::Acceptor;
use parking_lot::{Condvar, Mutex};

use crate::buffers::BufferPool;
use crate::{Disk, Export, Stream, connection};

/// The bounds on what clients can make the server spend.
#[derive(Clone, Debug)]
pub struct Limits {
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

impl Default for Limits {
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

/// Serves exports on the streams that it is given.
pub struct Server {
    pub(crate) exports: Vec<Export>,
    pub(crate) limits: Limits,
    pub(crate) tls: Option<Acceptor>,
    pub(crate) buffers: BufferPool,
    pub(crate) workers: AtomicUsize,
    stopping: AtomicBool,
    next_id: AtomicU64,
    connections: Mutex<HashMap<u64, Arc<dyn Stream>>>,
    connection_ended: Condvar,
    /// How far into its disk each client may reach.
    reaches: Mutex<Vec<Weak<AtomicU64>>>,
}

impl Server {
    /// A server with no clients yet.
    pub fn new(exports: Vec<Export>, limits: Limits) -> Arc<Self> {
        Self::with_tls(exports, limits, None)
    }

    /// The same. Given `tls`, it serves only clients that start TLS and show a good certificate.
    pub fn with_tls(exports: Vec<Export>, limits: Limits, tls: Option<Acceptor>) -> Arc<Self> {
        Arc::new(Self {
            exports,
            tls,
            buffers: BufferPool::new(limits.buffer_bytes),
            limits,
            workers: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
            next_id: AtomicU64::new(1),
            connections: Mutex::default(),
            connection_ended: Condvar::new(),
            reaches: Mutex::default(),
        })
    }

    /// Starts serving a client on a thread of its own, or says why not.
    pub fn admit(self: &Arc<Self>, stream: Arc<dyn Stream>) -> io::Result<()> {
        let id = self.next_id.fetch_add(1, Relaxed);
        {
            let mut connections = self.connections.lock();
            if self.is_stopping() {
                return Err(io::Error::other("the server is stopping"));
            }
            let open = connections.len();
            if open >= self.limits.connections {
                return Err(io::Error::other(format!("all {open} connections are in use")));
            }
            connections.insert(id, stream.clone());
        }
        let seat = Seat { server: self.clone(), id };
        thread::Builder::new().name("nbd-client".into()).spawn(move || {
            seat.server.serve(stream);
            drop(seat);
        })?;
        Ok(())
    }

    /// Serves a client on this thread until it leaves. It counts towards no limit on connections.
    pub fn serve(&self, stream: Arc<dyn Stream>) {
        log_ending(connection::serve(self, stream));
    }

    /// Like [`Self::serve`], for a kernel that was told the disk's size and flags directly.
    pub fn serve_kernel(&self, stream: Arc<dyn Stream>, disk: &dyn Disk) {
        log_ending(connection::serve_kernel(self, stream, disk));
    }

    /// How many admitted clients are still being served.
    pub fn connection_count(&self) -> usize {
        self.connections.lock().len()
    }

    /// Frees buffers if none was needed since the last call.
    pub fn shrink_if_idle(&self) {
        self.buffers.shrink_if_idle();
    }

    /// Finishes the requests in progress and ends every connection. The disks are idle afterwards.
    pub fn stop(&self) {
        let mut connections = self.connections.lock();
        self.stopping.store(true, Relaxed);
        for stream in connections.values() {
            stream.shut_down(Shutdown::Read);
        }
        while !connections.is_empty() {
            self.connection_ended.wait(&mut connections);
        }
    }

    /// Refuses the present clients all that lies past `size_bytes`, for good. After a shrink they
    /// still believe in the data there, and growing again must not show them zeros in its place.
    pub fn confine_clients(&self, size_bytes: u64) {
        for reach in self.reaches.lock().iter().filter_map(Weak::upgrade) {
            reach.fetch_min(size_bytes, Relaxed);
        }
    }

    /// The size of `disk` for a new client.
    pub(crate) fn reach_into(&self, disk: &dyn Disk) -> Arc<AtomicU64> {
        let mut reaches = self.reaches.lock();
        let reach = Arc::new(AtomicU64::new(disk.size_bytes()));
        reaches.retain(|reach| reach.strong_count() > 0);
        reaches.push(Arc::downgrade(&reach));
        reach
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }
}

fn log_ending(ending: io::Result<()>) {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    if let Err(error) = ending
        && !matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
    {
        tracing::warn!("dropped a client: {error}");
    }
}

/// A connection's place in the server, given up however its thread ends.
struct Seat {
    server: Arc<Server>,
    id: u64,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.server.connections.lock().remove(&self.id);
        self.server.connection_ended.notify_all();
    }
}
