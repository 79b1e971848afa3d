//! Which copies of a volume with a counter are open on this machine.
//!
//! Each binds one of a set of socket names that is named after the volume and its counter. This guards
//! against slips and not against an adversary, so a volume that gets no name opens all the same.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use parking_lot::Mutex;

use crate::store::{StoreIdentity, lock};
use crate::{Error, ErrorKind, Result};

const MAX_COPIES: usize = 32;

/// The registration of one open copy, from which it sees the others.
#[derive(Default)]
pub(crate) struct OpenCopies(Mutex<Registration>);

#[derive(Default)]
struct Registration {
    volume_id: [u8; 16],
    /// Of the counter.
    address: Option<String>,
    bound: Option<(UnixDatagram, String)>,
}

impl OpenCopies {
    /// Comes before [`register`](Self::register).
    pub fn identify(&self, volume_id: [u8; 16]) {
        self.0.lock().volume_id = volume_id;
    }

    /// Registers under the counter at `address`, or with none withdraws.
    pub fn register(&self, address: Option<&str>) {
        let mut state = self.0.lock();
        if state.address.as_deref() == address {
            return;
        }
        let take = |name: String| Some((lock::bind_name(&name).ok()??, name));
        state.bound = address.and_then(|address| names(state.volume_id, address).find_map(take));
        state.address = address.map(str::to_owned);
    }

    /// The address of the volume's counter.
    pub fn address(&self) -> Option<String> {
        self.0.lock().address.clone()
    }

    /// Whether another copy of this volume is open under the same counter.
    pub fn has_other(&self) -> bool {
        let volume_id = self.0.lock().volume_id;
        self.address().is_some_and(|address| self.sees(volume_id, &address))
    }

    /// Fails if there is such a copy.
    pub fn require_no_other(&self) -> Result<()> {
        let problem = "another copy of this volume is open on this machine, and would stop working \
                       if its counter were moved; close that copy first, or look at this one with \
                       --read-only --accept-rollback. With --force, `counter detach` and `erase` \
                       leave the counter alone";
        unless_lasting(|| self.has_other(), problem)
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
        let own = self.0.lock().bound.as_ref().map(|(_, name)| name.clone());
        let connect = |name: &str| -> io::Result<()> {
            UnixDatagram::unbound()?.connect_addr(&SocketAddr::from_abstract_name(name)?)
        };
        names(volume_id, address).any(|name| Some(&name) != own.as_ref() && connect(&name).is_ok())
    }
}

fn names(volume_id: [u8; 16], address: &str) -> impl Iterator<Item = String> + use<> {
    let set = StoreIdentity::of([&volume_id[..], address.as_bytes()].concat());
    (0..MAX_COPIES).map(move |number| format!("flexcrypt/copy/{set}/{number}"))
}

/// A killed holder takes a moment to go.
fn unless_lasting(is_taken: impl Fn() -> bool, problem: &str) -> Result<()> {
    let freed = lock::retry(|| Ok((!is_taken()).then_some(())));
    freed.ok().flatten().ok_or_else(|| Error::new(ErrorKind::InUse, problem))
}
