//! The engine's view of this program: the kernel's randomness, the ciphers, the counters, the
//! stores and the signals that wake the background threads.

use std::sync::Arc;

use flexcrypt_core::{Counter, CounterLink, Crypt, Host};

use crate::background::converter::ConverterControl;
use crate::background::worker::WorkerSignal;
use crate::ciphers::CipherRegistry;
use crate::counter::copies::OpenCopies;
use crate::store::latency::Stopwatch;
use crate::store::store_set::StoreSet;
use crate::unlock::fill_random;
use crate::{BlockDevice, Error, ErrorKind, Header, Location, Result, counter};

/// The host of one volume.
#[derive(Default)]
pub(crate) struct SystemHost {
    pub(super) signal: Arc<WorkerSignal>,
    pub(super) converter: ConverterControl,
    pub(super) ciphers: CipherRegistry,
    pub(super) stores: StoreSet,
    pub(super) stopwatch: Arc<Stopwatch>,
    /// A read-only volume may still write its record of damage.
    pub(super) records_damage: bool,
    /// The address of the only counter that the volume may have when it is opened.
    pub(super) insisted_counter: Option<String>,
    pub(super) copies: OpenCopies,
    /// Whether opening fails while another copy is open under the same counter.
    pub(super) must_be_only_copy: bool,
}

impl SystemHost {
    pub fn new(ciphers: &CipherRegistry) -> Self {
        Self { ciphers: ciphers.clone(), ..Self::default() }
    }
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
        // Registering comes first, so that of two copies which open at once, one sees the other.
        self.copies.register(address);
        if self.must_be_only_copy { self.copies.require_no_other() } else { Ok(()) }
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
        self.converter.signal().notify();
        self.signal.notify();
    }
}
