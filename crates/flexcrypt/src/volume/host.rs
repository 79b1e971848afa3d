//! The engine's view of this program: the kernel's randomness, the ciphers, the counters, the
//! stores and the signals that wake the background threads.

use std::sync::{Arc, OnceLock};

use flexcrypt_core::{Counter, CounterLink, Crypt, HeaderClaims, Host, Incident, Locked};

use crate::background::converter::ConverterControl;
use crate::background::worker::WorkerSignal;
use crate::ciphers::CipherRegistry;
use crate::counter::copies::OpenCopies;
use crate::health::{HealthRecord, IncidentLog};
use crate::store::LockedStore;
use crate::store::latency::Stopwatch;
use crate::store::store_set::StoreSet;
use crate::unlock::fill_random;
use crate::{BlockDevice, Error, ErrorKind, Location, Result, counter};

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
    /// Where the volume's counter file may have moved to.
    pub(super) moved_counter: Option<(CounterLink, OnceLock<[u8; 16]>)>,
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

    /// The file at the new place, if that guards this volume and the one at the old place does not.
    fn follow_counter(&self, link: &CounterLink) -> Option<Arc<dyn Counter>> {
        let (moved, volume_id) = self.moved_counter.as_ref()?;
        let guarding = |link: &CounterLink| {
            let counter = counter::connect(link).ok()?;
            (Some(&counter.read().ok()??.volume_id) == volume_id.get()).then_some(counter)
        };
        let are_files = [link, moved].iter().all(|it| it.address.starts_with("file:"));
        (are_files && guarding(link).is_none()).then(|| guarding(moved))?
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
        self.insisted_counter
            .as_ref()
            .map_or(Ok(()), |insisted| counter::insist(insisted, address))?;
        // Registering comes first, so that of two copies which open at once, one sees the other.
        self.copies.register(address);
        if self.must_be_only_copy { self.copies.require_no_other() } else { Ok(()) }
    }

    fn counter(&self, link: &CounterLink) -> Result<Arc<dyn Counter>> {
        if let Some(counter) = self.follow_counter(link) {
            return Ok(counter);
        }
        counter::connect(link).and_then(|counter| counter.read().map(|_| counter)).map_err(
            |error| {
                if error.kind() == ErrorKind::NewerFormat {
                    return error;
                }
                let advice =
                    match link.address.starts_with("file:") {
                    true => "mount its disk, or if it has moved, run `flexcrypt counter attach --counter \
                             file:NEW_PATH`; if it is gone for good, add --force to that (`flexcrypt counter detach --force` turns protection off)",
                    false => "make it reachable; only if it is gone for good, give the volume another \
                              with `flexcrypt counter attach --counter SPEC --force`",
                };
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
