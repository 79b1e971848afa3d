//! Listening under the names of a volume's stores, with a thread for each client.

use std::fmt;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use flexcrypt::{Error, ErrorKind, Result, StoreIdentity, Volume};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{SendFlags, send};

use crate::wire::{self, Tag};
use crate::{Service, address, connection};

const MAX_CLIENTS: usize = 64;
/// How soon the names follow stores that the program itself adds or drops.
const REFRESH: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// How long a stopping server lets a client take its last answer.
const GRACE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(5);

/// Answers `flexcrypt` commands until the result is dropped. It starts a thread, so call it after
/// any `fork`. A volume on a device of your own has no name to be found by.
///
/// Any process of this user in this network namespace can then resize the volume, switch its
/// ciphers and have this process write backups and mirrors. Only the commands that touch keys,
/// counters or plaintext need the secret.
///
/// # Errors
/// If the socket or its thread cannot be made.
pub fn serve(volume: Arc<Volume>) -> Result<Control> {
    Service::new(volume).serve()
}

/// A running control socket. Dropping it cancels the requests under way and waits for them to end,
/// so drop it before closing the volume.
#[must_use = "the socket closes when this is dropped"]
pub struct Control {
    server: Arc<ControlServer>,
    thread: Option<JoinHandle<()>>,
}

pub(crate) struct ControlServer {
    pub service: Arc<Service>,
    pub stopping: AtomicBool,
    listeners: Mutex<Vec<(StoreIdentity, Arc<UnixListener>)>>,
    /// A byte on it wakes the thread that accepts.
    waker: UnixStream,
}

struct ClientThread {
    stream: Arc<UnixStream>,
    thread: JoinHandle<()>,
}

impl Control {
    pub(crate) fn start(service: Arc<Service>) -> Result<Self> {
        let start = || {
            let (server, woken) = ControlServer::new(service)?;
            server.follow_stores()?;
            let service = Arc::downgrade(&server.service);
            server.service.volume.name_files_in_log(Some(Box::new(move |ranges| {
                service
                    .upgrade()
                    .and_then(|it| Some(it.file_namer.as_ref()?(ranges)))
                    .unwrap_or_default()
            })));
            let own = server.clone();
            let thread = spawn(move || own.accept_until_stopped(&woken))?;
            Ok(Self { server, thread: Some(thread) })
        };
        start().map_err(|error| Error::io("open the control socket", error))
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").finish_non_exhaustive()
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.server.stopping.store(true, Relaxed);
        self.server.wake();
        drop(self.thread.take().map(JoinHandle::join));
        self.server.service.volume.name_files_in_log(None);
    }
}

impl ControlServer {
    /// Also gives the end that `wake` makes readable.
    pub fn new(service: Arc<Service>) -> io::Result<(Arc<Self>, UnixStream)> {
        let (waker, woken) = UnixStream::pair()?;
        woken.set_nonblocking(true)?;
        let (stopping, listeners) = Default::default();
        Ok((Arc::new(Self { service, stopping, listeners, waker }), woken))
    }

    /// Listens for exactly the stores that the volume has now.
    pub fn follow_stores(&self) -> io::Result<()> {
        let mut listeners = self.listeners.lock();
        let stores = self.service.volume.store_identities();
        if listeners.extract_if(.., |(store, _)| !stores.contains(store)).count() > 0 {
            self.wake();
        }
        for store in stores {
            if !listeners.iter().any(|(known, _)| *known == store) {
                listeners.push((store, Arc::new(address::listen(store)?)));
                self.wake();
            }
        }
        Ok(())
    }

    fn wake(&self) {
        // If it is full, a wake-up is pending already.
        let _ = send(&self.waker, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    fn accept_until_stopped(self: Arc<Self>, mut woken: &UnixStream) {
        let mut clients = Vec::new();
        while !self.stopping.load(Relaxed) {
            self.wait_for_caller(woken);
            let _ = woken.read(&mut [0; 64]);
            // First, so that nobody gets in by the name of a store that has left the volume.
            if let Err(error) = self.follow_stores() {
                tracing::debug!("cannot open a control socket: {error}");
            }
            clients.retain(|client: &ClientThread| !client.thread.is_finished());
            for listener in self.listening() {
                match listener.accept().and_then(|(stream, _)| self.admit(stream, clients.len())) {
                    Ok(client) => clients.extend(client),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    // Such as being out of descriptors, which trying again at once will not mend.
                    Err(_) => thread::sleep(PAUSE * 10),
                }
            }
        }
        disconnect(clients);
        self.listeners.lock().clear();
    }

    fn listening(&self) -> Vec<Arc<UnixListener>> {
        self.listeners.lock().iter().map(|(_, listener)| listener.clone()).collect()
    }

    fn wait_for_caller(&self, woken: &UnixStream) {
        let listeners = self.listening();
        let mut sources = vec![PollFd::new(woken, PollFlags::IN)];
        sources.extend(listeners.iter().map(|listener| PollFd::new(listener, PollFlags::IN)));
        let _ = poll(&mut sources, Some(&REFRESH));
    }

    fn admit(
        self: &Arc<Self>,
        stream: UnixStream,
        present: usize,
    ) -> io::Result<Option<ClientThread>> {
        if !address::is_same_user(&stream) {
            return Ok(None);
        }
        if present >= MAX_CLIENTS {
            let problem = format!("{MAX_CLIENTS} commands are using the volume; end one of them");
            let error = Error::new(ErrorKind::InUse, problem);
            return wire::write(&stream, Tag::Failure, &wire::encode_error(&error)).map(|()| None);
        }
        let (server, stream) = (self.clone(), Arc::new(stream));
        let own = HangUp(stream.clone());
        let thread = spawn(move || {
            let _ = connection::converse(&server, &own.0);
            drop(own);
        })?;
        Ok(Some(ClientThread { stream, thread }))
    }
}

/// Tells the client at once that its thread has ended, even by a panic.
struct HangUp(Arc<UnixStream>);

impl Drop for HangUp {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

fn disconnect(clients: Vec<ClientThread>) {
    let deadline = Instant::now() + GRACE;
    clients.iter().for_each(|client| drop(client.stream.shutdown(Shutdown::Read)));
    for ClientThread { stream, thread } in clients {
        while !thread.is_finished() && Instant::now() < deadline {
            thread::sleep(PAUSE);
        }
        let _ = (stream.shutdown(Shutdown::Both), thread.join());
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name("flexcrypt-ctl".to_owned()).spawn(work)
}
