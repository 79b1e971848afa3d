//! An NBD export as a store.
//!
//! NBD has no lock, so this machine keeps one: a row of seats for each name of the export. A reader
//! takes one seat of each row, and a writer all of them. A seat is an abstract socket address,
//! which needs no folder that all users can write, and which the kernel frees when its holder
//! dies. The lock is taken before connecting, and dropped after disconnecting.

use std::io;
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

use flexcrypt_nbd_client::{Client, Mode, Route, Uri};
use parking_lot::Mutex;

use crate::store::{Identity, Intent, patiently};
use crate::{Error, ErrorKind, Result};

/// The most readers that share an export.
const SEATS: usize = 16;

pub(crate) struct Remote {
    pub client: Arc<Client>,
    pub identities: Vec<Identity>,
    seats: Mutex<Vec<UnixDatagram>>,
}

impl Remote {
    pub fn open(uri: &Uri, intent: Intent) -> Result<Self> {
        let failed = |error| Error::io(format_args!("open {uri}"), error);
        let route = uri.resolve().map_err(failed)?;
        let seats = patiently(|| try_lock(&route, intent)).map_err(failed)?.ok_or_else(|| {
            let problem = format!("{uri} is in use; stop the program that has it open");
            Error::new(ErrorKind::InUse, problem)
        })?;
        let mode = if intent == Intent::Write { Mode::ReadWrite } else { Mode::ReadOnly };
        let client = Arc::new(Client::connect(&route, mode).map_err(failed)?);
        let identities = route.names().iter().map(Identity::of).collect();
        Ok(Self { client, identities, seats: Mutex::new(seats) })
    }

    pub fn release(&self) {
        self.client.close();
        self.seats.lock().clear();
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        // The client may have other owners, who must not use it without the lock.
        self.release();
    }
}

/// `None` if someone else has the export.
fn try_lock(route: &Route, intent: Intent) -> io::Result<Option<Vec<UnixDatagram>>> {
    let mut held = Vec::new();
    for row in route.names().iter().map(Identity::of) {
        let seats = (0..SEATS).map(|number| take_seat(row, number));
        let taken: io::Result<Option<Vec<_>>> = match intent {
            Intent::Peek => continue,
            Intent::Read => seats
                .filter_map(Result::transpose)
                .next()
                .transpose()
                .map(|seat| seat.map(|seat| vec![seat])),
            Intent::Write => seats.collect(),
        };
        let Some(taken) = taken? else { return Ok(None) };
        held.extend(taken);
    }
    Ok(Some(held))
}

fn take_seat(row: Identity, number: usize) -> io::Result<Option<UnixDatagram>> {
    let address = SocketAddr::from_abstract_name(format!("flexcrypt/lock/{row}/{number}"))?;
    match UnixDatagram::bind_addr(&address) {
        // Only the address matters, so nobody gets to queue messages on it.
        Ok(seat) => seat.shutdown(Shutdown::Read).map(|()| Some(seat)),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(None),
        Err(error) => Err(error),
    }
}
