//! Taking clients, one after the other.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flexcrypt::Result;
use flexcrypt_blockdev::Disk;
use flexcrypt_blockdev::dispatch::DiskHandle;
use flexcrypt_blockdev::serve::FrontEnd;
use parking_lot::Mutex;

use crate::continuity::Continuity;
use crate::device::BlockDevice;
use crate::message::{self, code};
use crate::request::Serial;
use crate::session::Session;

/// Serves one disk on one socket. A second client waits until the first has left.
pub struct VhostServer {
    listener: UnixListener,
    disk: Arc<dyn Disk>,
    state: Mutex<ServerState>,
    back_channel: Mutex<Option<OwnedFd>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct ServerState {
    client: Option<(Arc<UnixStream>, Arc<DiskHandle>)>,
    is_stopping: bool,
}

impl VhostServer {
    /// Starts a thread that takes the clients of `listener`, and offers each so many `queues`.
    pub fn start(
        listener: UnixListener,
        disk: Arc<dyn Disk>,
        serial: Serial,
        queues: u16,
    ) -> io::Result<Arc<Self>> {
        listener.set_nonblocking(false)?;
        let (state, back_channel, thread) = Default::default();
        let server = Arc::new(Self { listener, disk, state, back_channel, thread });
        let (own, builder) = (server.clone(), thread::Builder::new().name("vhost-user".into()));
        *server.thread.lock() = Some(builder.spawn(move || own.run(serial, queues))?);
        Ok(server)
    }

    fn run(&self, serial: Serial, queues: u16) {
        let mut continuity = Continuity::default();
        loop {
            let accepted = self.listener.accept();
            let mut state = self.state.lock();
            if state.is_stopping {
                return;
            }
            let Ok((socket, _)) = accepted else {
                drop(state);
                // Such as being out of descriptors, which trying again at once will not mend.
                thread::sleep(Duration::from_millis(50));
                continue;
            };
            // So that a client which reads no replies cannot keep the server from stopping.
            let _ = socket.set_write_timeout(Some(Duration::from_secs(5)));
            let client = (Arc::new(socket), DiskHandle::new(self.disk.clone()));
            let (socket, handle) = state.client.insert(client).clone();
            drop(state);

            let device = BlockDevice { handle, serial, queues };
            let ending = Session::new(&device, &mut continuity, &self.back_channel).run(&socket);
            use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
            if !matches!(ending.kind(), UnexpectedEof | BrokenPipe | ConnectionReset) {
                tracing::warn!("dropped a client: {ending}");
            }
            if device.handle.is_unflushed()
                && let Err(error) = self.disk.flush()
            {
                tracing::error!("cannot save the writes of a client that has left: {error}");
            }
            self.state.lock().client = None;
        }
    }
}

impl FrontEnd for VhostServer {
    fn resize(&self, size_bytes: u64) -> Result<()> {
        let Some((_, handle)) = self.state.lock().client.clone() else { return Ok(()) };
        match &*self.back_channel.lock() {
            Some(back_channel) => {
                handle.follow(size_bytes);
                message::notify(back_channel, code::CONFIG_CHANGED);
            }
            // It may ask for the size again, and then find more, unless it has lost data to a shrink.
            None => handle.follow_growth(size_bytes),
        }
        Ok(())
    }

    fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopping = true;
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        if let Some((socket, _)) = &state.client {
            // The client sees the end only once its requests are answered, or it would send some again.
            let _ = socket.shutdown(Shutdown::Read);
        }
        drop(state);
        // The lock is held throughout, so that a second caller waits too.
        let mut thread = self.thread.lock();
        if let Some(thread) = thread.take() {
            let _ = thread.join();
        }
    }
}
