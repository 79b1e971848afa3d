//! The engine's view of this program: the kernel's randomness, the ciphers, the counters, the
//! stores and the bells of the background threads.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use flexcrypt_core::{Counter, CounterLink, Crypt, Host};
use parking_lot::Mutex;

use crate::background::converter::Pace;
use crate::background::worker::Bell;
use crate::ciphers::Ciphers;
use crate::counter::copies::Copies;
use crate::store::latency::Stopwatch;
use crate::store::stores::Stores;
use crate::unlock::fill_random;
use crate::{BlockDevice, Error, ErrorKind, Header, Location, Needs, Result, counter};

/// The host of one volume.
#[derive(Default)]
pub(crate) struct SystemHost {
    pub bell: Arc<Bell>,
    pub pace: Pace,
    pub ciphers: Ciphers,
    pub stores: Stores,
    pub stopwatch: Stopwatch,
    /// Held across key derivations and changes of key slots.
    pub keying: Mutex<()>,
    /// Held from looking at the size to changing it.
    pub resizing: Mutex<()>,
    pub erased: AtomicBool,
    /// A read-only volume may still write its record of damage.
    pub records_damage: bool,
    /// The address of the only counter that the volume may have when it is opened.
    pub insisted_counter: Option<String>,
    pub copies: Copies,
    /// Whether opening fails while another copy is open under the same counter.
    pub needs_solitude: bool,
    /// The files that the program around the volume depends on.
    pub needs: Mutex<Needs>,
}

impl Host for SystemHost {
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        fill_random(bytes)
    }

    fn crypt(&self, name: &str) -> Option<Arc<dyn Crypt>> {
        self.ciphers.get(name)
    }

    fn admit_counter(&self, address: Option<&str>) -> Result<()> {
        self.insisted_counter
            .as_ref()
            .map_or(Ok(()), |insisted| counter::insist(insisted, address))?;
        // The seat comes first, so that of two copies which open at once, one sees the other.
        self.copies.sit(address);
        if self.needs_solitude { self.copies.require_solitude() } else { Ok(()) }
    }

    fn counter(&self, link: &CounterLink) -> Result<Arc<dyn Counter>> {
        counter::connect(link).and_then(|counter| counter.read().map(|_| counter)).map_err(
            |error| {
                if error.kind() == ErrorKind::NewerFormat {
                    return error;
                }
                let advice =
                    "if the counter is gone for good, run `flexcrypt counter detach --force`";
                Error::new(error.kind(), format!("{error}; {advice}"))
            },
        )
    }

    fn store(
        &self,
        address: &str,
        own_address: &str,
        read_only: bool,
    ) -> Result<Arc<dyn BlockDevice>> {
        let id_of = |location: &Location| Some(Header::read(location).ok()?.volume_id);
        Ok(self.stopwatch.watch(self.stores.open_other(address, own_address, read_only, id_of)?))
    }

    fn work_ready(&self) {
        self.pace.bell.ring();
        self.bell.ring();
    }
}
