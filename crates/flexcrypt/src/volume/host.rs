//! The engine's view of this program: the kernel's randomness, the ciphers, the counters, the
//! stores and the signals that wake the background threads.

use std::sync::{Arc, OnceLock};

use flexcrypt_core::{Counter, CounterLink, Crypt, HeaderClaims, Host, Incident, Locked};

use crate::background::converter::ConverterControl;
use crate::background::worker::WorkerSignal;
use crate::ciphers::CipherRegistry;
use crate::counter::guard::CounterGuard;
use crate::health::{HealthRecord, IncidentLog};
use crate::store::LockedStore;
use crate::store::latency::Stopwatch;
use crate::store::store_set::StoreSet;
use crate::unlock::fill_random;
use crate::{BlockDevice, Location, Result};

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
    pub(super) counter: CounterGuard,
    pub(super) health: HealthRecord,
    pub(super) log: IncidentLog,
    pub(super) watch_signal: Arc<WorkerSignal>,
    /// The other store was left out on purpose, so it is not looked for.
    pub(super) stays_alone: bool,
    /// What the log calls the volume.
    pub(super) name: OnceLock<String>,
}

impl SystemHost {
    pub fn new(ciphers: &CipherRegistry) -> Self {
        Self { ciphers: ciphers.clone(), ..Self::default() }
    }

    pub(super) fn name(&self) -> String {
        let first = || self.stores.locations().first().map_or("volume".into(), Location::to_string);
        self.name.get_or_init(first).clone()
    }
}

pub(super) fn header_of(store: &LockedStore) -> Option<HeaderClaims> {
    Some(Locked::read(store.device(), Arc::new(SystemHost::default())).ok()?.claims())
}

impl Host for SystemHost {
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        fill_random(bytes)
    }

    fn crypt(&self, name: &str) -> Option<Arc<dyn Crypt>> {
        self.ciphers.get(name)
    }

    fn admit_counter(&self, address: Option<&str>) -> Result<()> {
        self.counter.admit(address)
    }

    fn counter(&self, link: &CounterLink) -> Result<Arc<dyn Counter>> {
        self.counter.connect(link)
    }

    fn store(
        &self,
        address: &str,
        own_address: &str,
        read_only: bool,
    ) -> Result<Arc<dyn BlockDevice>> {
        Ok(self.stopwatch.watch(self.stores.open_other(
            address,
            own_address,
            read_only,
            header_of,
        )?))
    }

    fn report(&self, incident: Incident<'_>) {
        if self.health.count(&incident) {
            self.log.add(&self.name(), incident);
        }
    }

    fn work_ready(&self) {
        self.converter.signal().notify();
        self.signal.notify();
    }
}
