//! An NBD export as a store.
//!
//! NBD has no lock, so this machine keeps one: a set of socket names for each name of the export. A
//! reader binds one of each set, and a writer all of them. The lock is taken before connecting, and
//! dropped after disconnecting.

use std::io;
use std::os::unix::net::UnixDatagram;

use flexcrypt_nbd_client::{Client, Mode, NbdRoute, Uri};
use parking_lot::{Mutex, RwLock};

use crate::store::{Intent, StoreIdentity, lock};
use crate::{BlockDevice, Error, ErrorKind, Result};

const MAX_READERS: usize = 16;

pub(crate) struct RemoteDevice {
    /// Replaced only between requests, to follow an export that has grown.
    client: RwLock<Client>,
    route: NbdRoute,
    name: String,
    identities: Vec<StoreIdentity>,
    locks: Mutex<Vec<UnixDatagram>>,
}

impl RemoteDevice {
    pub fn open(uri: &Uri, intent: Intent) -> Result<Self> {
        let failed = |error| Error::io(format_args!("open {uri}"), error);
        let route = uri.resolve().map_err(failed)?;
        let identities = StoreIdentity::of_route(&route);
        let locks =
            lock::retry(|| try_lock(&identities, intent)).map_err(failed)?.ok_or_else(|| {
                let problem = format!("{uri} is in use; stop the program that has it open");
                Error::new(ErrorKind::InUse, problem)
            })?;
        let mode = if intent == Intent::Write { Mode::ReadWrite } else { Mode::ReadOnly };
        let client = RwLock::new(Client::connect(&route, mode).map_err(failed)?);
        Ok(Self { client, route, name: uri.to_string(), identities, locks: Mutex::new(locks) })
    }

    /// An export keeps its size for as long as a connection lasts, so this moves to a new one if that
    /// shows more. `stamp` writes something fresh to the first block, by which the new connection is
    /// known to reach the same disk and not a copy.
    pub fn follow_growth(&self, stamp: impl Fn() -> Result<()>) -> Result<()> {
        let name = &self.name;
        let failed = |error: io::Error| {
            let advice = "close the volume, and resize it then";
            Error::new(ErrorKind::Io, format!("cannot connect to {name} afresh: {error}; {advice}"))
        };
        // A store that is lost is the engine's business.
        let Ok(old_bytes) = self.size_bytes() else { return Ok(()) };
        let fresh = Client::connect(&self.route, Mode::ReadWrite).map_err(failed)?;
        if fresh.size_bytes().map_err(failed)? <= old_bytes {
            return Ok(());
        }
        stamp()?;
        let mut client = self.client.write();
        // The engine has to hear of a failed flush, and a retry would hide it.
        client.sync().inspect_err(|_| client.close()).map_err(failed)?;
        let first_block = |client: &Client| {
            let mut block = vec![0; 4096];
            client.read_at(0, &mut block).map(|()| block).map_err(failed)
        };
        if first_block(&client)? != first_block(&fresh)? {
            return Err(failed(io::Error::other("it now leads to another disk")));
        }
        *client = fresh;
        Ok(())
    }

    pub fn identities(&self) -> &[StoreIdentity] {
        &self.identities
    }

    pub fn release(&self) {
        self.client.read().close();
        self.locks.lock().clear();
    }
}

impl BlockDevice for RemoteDevice {
    fn size_bytes(&self) -> io::Result<u64> {
        self.client.read().size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.client.read().read_at(offset_bytes, buffer)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.client.read().write_at(offset_bytes, data)
    }

    fn sync(&self) -> io::Result<()> {
        self.client.read().sync()
    }

    fn discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.client.read().discard(offset_bytes, length_bytes)
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        self.client.read().read_many(reads)
    }

    fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        self.client.read().write_many(writes)
    }
}

impl Drop for RemoteDevice {
    fn drop(&mut self) {
        // The connection ends before the lock does.
        self.release();
    }
}

/// `None` if someone else has the export.
fn try_lock(exports: &[StoreIdentity], intent: Intent) -> io::Result<Option<Vec<UnixDatagram>>> {
    let mut held = Vec::new();
    for export in exports {
        let bind = |number| lock::bind_name(&format!("flexcrypt/lock/{export}/{number}"));
        let mut sockets = (0..MAX_READERS).map(bind);
        let taken = match intent {
            Intent::Peek => continue,
            Intent::Read => sockets.find_map(Result::transpose).transpose()?.map(|one| vec![one]),
            Intent::Write => sockets.collect::<io::Result<_>>()?,
        };
        let Some(taken) = taken else { return Ok(None) };
        held.extend(taken);
    }
    Ok(Some(held))
}
