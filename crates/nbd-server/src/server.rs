//! The set of connections, and the event loops that they are dealt out to.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::Result;
use flexcrypt_blockdev::dispatch::DiskHandle;
use flexcrypt_blockdev::serve::FrontEnd;
use flexcrypt_nbd_wire::tls::TlsAcceptor;
use parking_lot::{Condvar, Mutex};

use crate::connection::transmission_flags;
use crate::context::ServerContext;
use crate::event_loop::{Arrival, EventLoop};
use crate::{NbdExport, ServerLimits};

/// Serves exports on the sockets that it is given. Its threads end with its last client, once it is
/// dropped.
pub struct NbdServer {
    context: Arc<ServerContext>,
    loops: Vec<EventLoop>,
    connections: Arc<Connections>,
}

struct Connections {
    by_loop: Mutex<Vec<usize>>,
    ended: Condvar,
}

impl NbdServer {
    /// A server with no clients yet. The first export is the default one. Given `tls`, it serves
    /// only clients that start TLS and show a good certificate.
    pub fn new(
        exports: Vec<NbdExport>,
        limits: ServerLimits,
        tls: Option<TlsAcceptor>,
    ) -> io::Result<Arc<Self>> {
        let (by_loop, ended) = (vec![0; limits.threads].into(), Condvar::new());
        let context = Arc::new(ServerContext::new(exports, limits, tls));
        let loops = (0..context.limits.threads).map(|_| EventLoop::start(context.clone()));
        let loops = loops.collect::<io::Result<_>>()?;
        Ok(Arc::new(Self { context, loops, connections: Connections { by_loop, ended }.into() }))
    }

    /// Starts serving a client on a connected Unix or TCP socket, or says why not.
    pub fn admit(&self, socket: impl Into<OwnedFd>) -> io::Result<()> {
        let mut by_loop = self.connections.by_loop.lock();
        if self.context.is_stopping() {
            return Err(io::Error::other("the server is stopping"));
        }
        let open: usize = by_loop.iter().sum();
        if open >= self.context.limits.connections {
            return Err(io::Error::other(format!("all {open} connections are in use")));
        }
        let number = (0..by_loop.len()).min_by_key(|&number| by_loop[number]).unwrap_or(0);
        by_loop[number] += 1;
        drop(by_loop);
        let guard = Box::new(ConnectionGuard(self.connections.clone(), number));
        self.loops[number].admit(Arrival { socket: socket.into(), kernel: None, guard });
        Ok(())
    }

    /// Waits until at most `count` clients are left, and says whether that came in time.
    pub fn wait_for_connections(&self, count: usize, patience: Duration) -> bool {
        let Connections { by_loop, ended } = &*self.connections;
        let are_more = |by_loop: &mut Vec<usize>| by_loop.iter().sum::<usize>() > count;
        !ended.wait_while_for(&mut by_loop.lock(), are_more, patience).timed_out()
    }
}

impl FrontEnd for NbdServer {
    fn resize(&self, size_bytes: u64) -> Result<()> {
        self.context.confine_clients(size_bytes);
        Ok(())
    }

    fn stop(&self) {
        self.context.begin_stopping();
        self.wait_for_connections(0, Duration::MAX);
    }
}

/// Serves this machine's kernel on a thread of its own, and gives the flags that a handshake would
/// have told it. `guard` is dropped once the connection has ended and its last request is finished.
pub fn serve_kernel(
    handle: Arc<DiskHandle>,
    socket: OwnedFd,
    guard: Box<dyn Send>,
) -> io::Result<u16> {
    let flags = transmission_flags(handle.disk());
    let context = ServerContext::new(Vec::new(), ServerLimits::default(), None);
    EventLoop::start(context.into())?.admit(Arrival { socket, kernel: Some(handle), guard });
    Ok(flags)
}

/// A connection's place in the server, given up however its task ends.
struct ConnectionGuard(Arc<Connections>, usize);

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.0.by_loop.lock()[self.1] -= 1;
        self.0.ended.notify_all();
    }
}
