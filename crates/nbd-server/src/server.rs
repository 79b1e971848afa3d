//! The set of connections, each with a thread of its own.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::Arc;
use std::thread;

use flexcrypt_blockdev::dispatch::VisibleSizes;
use flexcrypt_blockdev::serve::FrontEnd;
use flexcrypt_nbd_wire::tls::TlsAcceptor;
use parking_lot::{Condvar, Mutex};

use crate::context::ServerContext;
use crate::{Disk, NbdExport, ServerLimits, Stream, connection};

/// Serves exports on the streams that it is given.
pub struct NbdServer {
    context: ServerContext,
    connections: Mutex<Vec<Arc<dyn Stream>>>,
    connection_ended: Condvar,
}

impl NbdServer {
    /// A server with no clients yet. The first export is the default one. Given `tls`, it serves
    /// only clients that start TLS and show a good certificate.
    pub fn new(
        exports: Vec<NbdExport>,
        limits: ServerLimits,
        tls: Option<TlsAcceptor>,
    ) -> Arc<Self> {
        let context = ServerContext::new(exports, limits, tls);
        Arc::new(Self { context, connections: Mutex::default(), connection_ended: Condvar::new() })
    }

    /// Starts serving a client on a thread of its own, or says why not.
    pub fn admit(self: &Arc<Self>, stream: Arc<dyn Stream>) -> io::Result<()> {
        {
            let mut connections = self.connections.lock();
            if self.context.is_stopping() {
                return Err(io::Error::other("the server is stopping"));
            }
            let open = connections.len();
            if open >= self.context.limits.connections {
                return Err(io::Error::other(format!("all {open} connections are in use")));
            }
            connections.push(stream.clone());
        }
        let guard = ConnectionGuard { server: self.clone(), stream };
        let serve = move || {
            guard.server.serve(&*guard.stream);
            drop(guard);
        };
        thread::Builder::new().name("nbd-client".into()).spawn(serve).map(drop)
    }

    /// Serves a client on this thread until it leaves. It counts towards no limit on connections.
    pub fn serve(&self, stream: &dyn Stream) {
        log_ending(connection::serve(&self.context, stream));
    }

    /// Like [`Self::serve`], for a kernel that was told of [`Self::default_disk`] directly.
    pub fn serve_kernel(&self, stream: &dyn Stream) {
        log_ending(connection::serve_kernel(&self.context, stream, self.default_disk()));
    }

    /// The disk of the default export.
    pub fn default_disk(&self) -> &dyn Disk {
        &*self.context.exports[0].disk
    }

    /// Frees buffers if none was needed since the last call.
    pub fn shrink_if_idle(&self) {
        self.context.buffers.shrink_if_idle();
    }
}

impl FrontEnd for NbdServer {
    fn visible_sizes(&self) -> &VisibleSizes {
        &self.context.visible_sizes
    }

    fn stop(&self) {
        let mut connections = self.connections.lock();
        self.context.begin_stopping();
        for stream in connections.iter() {
            stream.shut_down(Shutdown::Read);
        }
        self.connection_ended.wait_while(&mut connections, |connections| !connections.is_empty());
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
struct ConnectionGuard {
    server: Arc<NbdServer>,
    stream: Arc<dyn Stream>,
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.server.connections.lock().retain(|stream| !Arc::ptr_eq(stream, &self.stream));
        self.server.connection_ended.notify_all();
    }
}
