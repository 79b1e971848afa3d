//! Which copies of a volume with a counter are open on this machine.
//!
//! Each takes a seat in a row that is named after the volume and its counter. A seat is an abstract
//! socket address, which all users see, and which the kernel frees when its holder dies. This guards
//! against slips and not against an adversary, so a volume that gets no seat opens all the same.

use std::io;
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use parking_lot::Mutex;

use crate::store::{Identity, patiently};
use crate::{Error, ErrorKind, Result};

const SEATS: usize = 32;

/// The seat of one open copy, from which it sees the others.
#[derive(Default)]
pub(crate) struct Copies(Mutex<State>);

#[derive(Default)]
struct State {
    volume_id: [u8; 16],
    /// Of the counter.
    address: Option<String>,
    seat: Option<(String, UnixDatagram)>,
}

impl Copies {
    /// Comes before [`sit`](Self::sit).
    pub fn identify(&self, volume_id: [u8; 16]) {
        self.0.lock().volume_id = volume_id;
    }

    /// Takes a seat for the counter at `address`, or with none gives it up.
    pub fn sit(&self, address: Option<&str>) {
        let mut state = self.0.lock();
        if state.address.as_deref() == address {
            return;
        }
        let take = |name: String| {
            let seat =
                UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).ok()?).ok()?;
            // Only the address matters, so nobody gets to queue messages on it.
            seat.shutdown(Shutdown::Read).ok().map(|()| (name, seat))
        };
        state.seat = address.and_then(|address| row(state.volume_id, address).find_map(take));
        state.address = address.map(str::to_owned);
    }

    /// The address of the volume's counter.
    pub fn address(&self) -> Option<String> {
        self.0.lock().address.clone()
    }

    /// Whether another copy of this volume is open under the same counter.
    pub fn has_company(&self) -> bool {
        let volume_id = self.0.lock().volume_id;
        self.address().is_some_and(|address| self.sees(volume_id, &address))
    }

    /// Fails if there is such a copy.
    pub fn require_solitude(&self) -> Result<()> {
        let problem = "another copy of this volume is open on this machine, and would stop working \
                       if its counter were moved; close that copy first, or look at this one with \
                       --read-only --accept-rollback. With --force, `counter detach` and `erase` \
                       leave the counter alone";
        unless_lasting(|| self.has_company(), problem)
    }

    /// Fails if the counter at `address` guards this volume in an open that is not ours.
    pub fn require_unused(&self, volume_id: [u8; 16], address: &str) -> Result<()> {
        let problem = format!(
            "the counter {address:?} guards a volume that is open on this machine; close that \
             first, or pick another counter"
        );
        unless_lasting(|| self.sees(volume_id, address), &problem)
    }

    fn sees(&self, volume_id: [u8; 16], address: &str) -> bool {
        let own = self.0.lock().seat.as_ref().map(|(name, _)| name.clone());
        let connect = |name: &str| -> io::Result<()> {
            UnixDatagram::unbound()?.connect_addr(&SocketAddr::from_abstract_name(name)?)
        };
        row(volume_id, address).any(|name| Some(&name) != own.as_ref() && connect(&name).is_ok())
    }
}

fn row(volume_id: [u8; 16], address: &str) -> impl Iterator<Item = String> + use<> {
    let row = Identity::of([&volume_id[..], address.as_bytes()].concat());
    (0..SEATS).map(move |number| format!("flexcrypt/copy/{row}/{number}"))
}

/// A killed holder takes a moment to go.
fn unless_lasting(is_taken: impl Fn() -> bool, problem: &str) -> Result<()> {
    let freed = patiently(|| Ok((!is_taken()).then_some(())));
    freed.ok().flatten().ok_or_else(|| Error::new(ErrorKind::InUse, problem))
}
