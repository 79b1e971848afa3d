//! Hearing how a mount's process closed its volume, given only the mount.
//!
//! A control socket will not do: it is found by the volume, and goes before the volume closes. This
//! one is named after the mount's device number. Root may use it too, as root may unmount anything.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use flexcrypt::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use rustix::process::geteuid;

use crate::address;
use crate::wire::{self, Tag};

const MAX_WATCHERS: usize = 64;
const HELLO_PATIENCE: Duration = Duration::from_secs(30);

/// What the kernel's table of mounts says of one.
#[derive(Clone, Debug)]
pub struct MountName {
    /// The user who mounted it.
    pub user: u32,
    /// Its device number.
    pub device: u64,
    /// Its source. The kernel reuses a number while the last process to have it is still closing.
    pub source: Vec<u8>,
}

impl MountName {
    fn socket(&self) -> String {
        format!("flexcrypt/mount/{}/{}", self.user, self.device)
    }

    fn hello(&self) -> &[u8] {
        &self.source[self.source.len().saturating_sub(Tag::Hello.max_bytes())..]
    }
}

/// The mount's side. It listens for the rest of the process's life.
pub struct Watchers(Arc<Mutex<Option<Streams>>>);

/// By the order of their arrival.
type Streams = HashMap<u64, Arc<UnixStream>>;

impl Watchers {
    /// `stop` is called when a watcher has unmounted the folder, and wants the volume closed.
    pub fn admit(mount: MountName, stop: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        let all = Arc::new(Mutex::new(Some(HashMap::new())));
        let own = Self(all.clone());
        let start = || {
            let listener = address::listen_as(&mount.socket())?;
            listener.set_nonblocking(false)?;
            let accept = move || own.accept(&listener, &mount, Arc::new(stop));
            thread::Builder::new().name("flexcrypt-watch".into()).spawn(accept)
        };
        start().map_err(|error| Error::io("open the mount's socket", error))?;
        Ok(Self(all))
    }

    /// Tells them how the volume closed.
    pub fn tell(self, outcome: &Result<()>) {
        for stream in self.0.lock().take().unwrap_or_default().values() {
            let _ = match outcome {
                Ok(()) => wire::write(&**stream, Tag::Reply, &[]),
                Err(error) => wire::write(&**stream, Tag::Failure, &wire::encode_error(error)),
            };
        }
    }

    fn accept(
        &self,
        listener: &UnixListener,
        mount: &MountName,
        stop: Arc<dyn Fn() + Send + Sync>,
    ) {
        for (number, stream) in (0..).zip(listener.incoming()) {
            let Ok(stream) = stream.map(Arc::new) else {
                // Such as being out of descriptors, which trying again at once will not mend.
                thread::sleep(Duration::from_millis(50));
                continue;
            };
            if !address::peer_user(&stream).is_some_and(|it| it == 0 || it == geteuid().as_raw()) {
                continue;
            }
            let mut all = self.0.lock();
            let Some(all) = all.as_mut().filter(|all| all.len() < MAX_WATCHERS) else { continue };
            let (own, others, stop) = (stream.clone(), self.0.clone(), stop.clone());
            let listen = move || {
                while own.as_ref().read_exact(&mut [0]).is_ok() {
                    stop();
                }
                others.lock().as_mut().map(|all| all.remove(&number));
            };
            if wire::write(&*stream, Tag::Hello, mount.hello()).is_ok()
                && thread::Builder::new().spawn(listen).is_ok()
            {
                all.insert(number, stream);
            }
        }
    }
}

/// The side of whoever unmounts.
pub struct UnmountWatch(UnixStream);

impl UnmountWatch {
    /// Call this before unmounting. It gives nothing if the mount's process is out of reach.
    pub fn begin(mount: &MountName) -> Option<Self> {
        let greets = |stream: &UnixStream| -> io::Result<bool> {
            stream.set_read_timeout(Some(HELLO_PATIENCE))?;
            let frame = wire::read(stream)?;
            stream.set_read_timeout(None)?;
            Ok(frame.tag == Tag::Hello && *frame.payload == mount.hello())
        };
        let mut streams = address::listeners_as(mount.socket(), mount.user);
        streams.find(|stream| greets(stream).unwrap_or(false)).map(Self)
    }

    /// Has the process close the volume, even if a copy of the mount lives on in another mount
    /// namespace, and gives the outcome.
    pub fn finish(mut self) -> Result<()> {
        // It may have finished already.
        let _ = self.0.write_all(&[0]);
        let frame = wire::read(&self.0);
        let _ = self.0.shutdown(Shutdown::Both);
        match frame {
            Ok(frame) if frame.tag == Tag::Reply => Ok(()),
            Ok(frame) => Err(wire::decode_error(&frame.payload)),
            Err(_) => Err(Error::new(
                ErrorKind::Io,
                "the mount's process died before it had closed the volume; what was synced is safe",
            )),
        }
    }
}
