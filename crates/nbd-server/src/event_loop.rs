//! One thread, with a task for each of its clients and one for the requests of them all.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use flexcrypt_blockdev::dispatch::{DiskHandle, watch_readiness};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{LocalSet, spawn_local};

use crate::connection::{self, Exchange};
use crate::context::ServerContext;

/// A new client.
pub(crate) struct Arrival {
    pub socket: OwnedFd,
    /// This machine's kernel has no handshake, and comes with its disk.
    pub kernel: Option<Arc<DiskHandle>>,
    /// Kept until nothing is being done for the client any more.
    pub guard: Box<dyn Send>,
}

/// The thread ends once this is dropped and its clients have left.
pub(crate) struct EventLoop(UnboundedSender<Arrival>);

impl EventLoop {
    pub fn start(server: Arc<ServerContext>) -> io::Result<Self> {
        let (sender, arrivals) = mpsc::unbounded_channel();
        let (report, started) = std::sync::mpsc::channel();
        thread::Builder::new().name("nbd-loop".into()).spawn(move || {
            let prepare = || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let (exchange, entered) = (Exchange::new()?, runtime.enter());
                let wakeup = exchange.wakeup().as_fd().try_clone_to_owned()?;
                let news = watch_readiness(wakeup, Interest::READABLE)?;
                drop(entered);
                Ok((runtime, exchange, news))
            };
            match prepare() {
                Ok((runtime, exchange, news)) => {
                    let _ = report.send(Ok(()));
                    LocalSet::new().block_on(&runtime, run(server, (exchange, news), arrivals));
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        started.recv().map_err(io::Error::other)?.map(|()| Self(sender))
    }

    pub fn admit(&self, arrival: Arrival) {
        // If the thread is gone, the client sees its socket close.
        let _ = self.0.send(arrival);
    }
}

async fn run(
    server: Arc<ServerContext>,
    (exchange, news): (Rc<Exchange>, AsyncFd<OwnedFd>),
    mut arrivals: UnboundedReceiver<Arrival>,
) {
    let served = exchange.clone();
    spawn_local(async move {
        // Each signal is an edge of its own, so the count need not be read.
        while let Ok(mut ready) = news.readable().await {
            ready.clear_ready();
            served.advance();
        }
    });
    let (alive, mut all_gone) = mpsc::channel::<()>(1);
    while let Some(Arrival { socket, kernel, guard }) = arrivals.recv().await {
        let (server, exchange, alive) = (server.clone(), exchange.clone(), alive.clone());
        spawn_local(async move {
            log_ending(connection::serve(server, &exchange, socket, kernel).await);
            drop((guard, alive));
        });
    }
    drop(alive);
    all_gone.recv().await;
}

fn log_ending(ending: io::Result<()>) {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    if let Err(error) = ending
        && !matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
    {
        tracing::warn!("dropped a client: {error}");
    }
}
