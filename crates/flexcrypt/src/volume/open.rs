//! Opening a volume: lock the store, read the header, unlock a key slot, recover.

use std::borrow::Borrow;
use std::sync::Arc;

use flexcrypt_core::{Access, Locked, Unlocked, Volume as Engine};

use crate::ciphers::CipherRegistry;
use crate::counter::guard::CounterGuard;
use crate::health::log_line;
use crate::store::LockedStore;
use crate::store::store_set::StoreSet;
use crate::unlock::kdf;
use crate::volume::host::SystemHost;
use crate::{BlockDevice, CounterPolicy, Crypt, ErrorKind, Location, Result, Secret, Volume};

/// The choices for opening a volume.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OpenOptions {
    access: Access,
    counter: Option<String>,
    ciphers: CipherRegistry,
    other_store: Option<Location>,
    spares_copies: bool,
    record_damage: bool,
    multi_host: Option<bool>,
    takes_over: bool,
    /// The store that was named is missing, and this is the other.
    is_second_try: bool,
    moved_counter: Option<String>,
}

impl OpenOptions {
    /// For reading and writing, with the default cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to change no byte of the store, even after a crash. Readers share a volume with each
    /// other, but not with a writer.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.access.read_only = read_only;
        self
    }

    /// The most memory to spend on verified metadata. The default is 88 MiB.
    pub fn cache_bytes(mut self, cache_bytes: u64) -> Self {
        self.access.cache_bytes = cache_bytes;
        self
    }

    /// Insists that the volume has this trusted counter. Without that, a copy from before the
    /// counter was attached would open.
    pub fn counter(self, spec: impl Into<String>) -> Self {
        Self { counter: Some(spec.into()), ..self }
    }

    /// What to make of the volume's counter. The default refuses a volume that was rolled back.
    ///
    /// To look at an old copy, open it [read-only](Self::read_only) with
    /// [`SetAside`](CounterPolicy::SetAside), which leaves the counter alone. Opening for writing
    /// with [`Accept`](CounterPolicy::Accept) is [`InUse`](crate::ErrorKind::InUse) while another
    /// copy is open on this machine under the same counter.
    pub fn counter_policy(mut self, policy: CounterPolicy) -> Self {
        self.access.counter = policy;
        self
    }

    /// Refuses to move the counter away from an open copy under any policy.
    #[doc(hidden)]
    pub fn spare_open_copies(self) -> Self {
        Self { spares_copies: true, ..self }
    }

    /// Leaves a closed volume with no counter as it is until something is written to it.
    #[doc(hidden)]
    pub fn lazily(mut self, lazily: bool) -> Self {
        self.access.lazily = lazily;
        self
    }

    /// Makes a cipher of your own known, by its name.
    pub fn register_cipher(mut self, cipher: Arc<dyn Crypt>) -> Self {
        self.ciphers.register(cipher);
        self
    }

    /// Whether to open one store of a volume that spans two, as when the other is lost. Opening so
    /// for writing makes the other stale; it is refilled when the two are next opened together.
    pub fn alone(mut self, alone: bool) -> Self {
        self.access.alone = alone;
        self
    }

    /// Whether to go on with one store of two if the other is missing, and to take that back when it
    /// returns. With [`other_store`](Self::other_store), either may be the one that is missing.
    pub fn degraded(mut self, degraded: bool) -> Self {
        self.access.degraded = degraded;
        self
    }

    /// Turns on or off, for this and every later writer, a heartbeat in the store. With it, opening
    /// for writing is [`InUse`](ErrorKind::InUse) while another machine has the volume. By default
    /// the volume keeps the setting that it has.
    pub fn set_multi_host(self, multi_host: bool) -> Self {
        Self { multi_host: Some(multi_host), ..self }
    }

    /// Whether to open a volume that another machine did not close, and whose heartbeat has stopped.
    /// Cut that machine off from the store first: a heartbeat cannot.
    pub fn take_over(self, takes_over: bool) -> Self {
        Self { takes_over, ..self }
    }

    /// Where to look for the volume's counter file, if it is no longer in its place.
    #[doc(hidden)]
    pub fn moved_counter(self, spec: &str) -> Self {
        Self { moved_counter: Some(spec.into()), ..self }
    }

    /// Whether to open a volume whose journal is damaged, as of the last commit before the damage,
    /// and to lengthen a truncated store. Unless it is opened [read-only](Self::read_only), the
    /// later commits are gone for good.
    pub fn salvage(mut self, salvage: bool) -> Self {
        self.access.salvage = salvage;
        self
    }

    /// Whether to open even if blocks that may hold the last flush cannot be read, as a repair must.
    /// By default that is an error, since the blocks may read again later.
    pub fn skip_unreadable(mut self, skip_unreadable: bool) -> Self {
        self.access.skip_unreadable = skip_unreadable;
        self
    }

    /// Whether a mirrored volume that is [read-only](Self::read_only) may, as it closes, write the
    /// one block that puts the damage it has found on record. A writable volume always does.
    #[doc(hidden)]
    pub fn record_damage(self, record_damage: bool) -> Self {
        Self { record_damage, ..self }
    }

    /// Where the other store of a volume that spans two is, if it has moved.
    pub fn other_store(self, location: impl Into<Location>) -> Self {
        Self { other_store: Some(location.into()), ..self }
    }

    /// Opens the volume in a file, on a block device or on an NBD server.
    pub fn open(&self, location: impl Into<Location>, secret: &Secret) -> Result<Volume> {
        self.open_with(location, || Ok(secret))
    }

    /// Like [`open`](Self::open), but calls `ask` for the secret only once the volume is found and
    /// locked, so that nobody types a passphrase in vain.
    pub fn open_with<S: Borrow<Secret>>(
        &self,
        location: impl Into<Location>,
        ask: impl FnOnce() -> Result<S>,
    ) -> Result<Volume> {
        let location = &location.into();
        let blame = |error| location.blame(error);
        let host = self.host()?;
        let read = |device| Locked::read(host.stopwatch.watch(device), host.clone()).map_err(blame);
        let found = LockedStore::open_for_recovery(location, self.access.read_only);
        let (store, mut locked) =
            match (found.and_then(|it| Ok((it.clone(), read(it.device())?))), &self.other_store) {
                (Err(error), Some(other))
                    if self.access.degraded
                        && !self.is_second_try
                        && error.kind() != ErrorKind::InUse =>
                {
                    let options = Self { is_second_try: true, ..self.clone() };
                    return options.other_store(location).open_with(other, ask);
                }
                (found, _) => found?,
            };
        host.stores.add(location, &store, None);
        host.stores.allow_take_over(self.takes_over);
        if !self.access.read_only
            && (locked.claims().is_multi_host || self.multi_host == Some(true))
        {
            host.stores.turn_on_heartbeats();
            locked = read(host.stores.claim(location, &store)?)?;
        }
        let (unlocked, access) = self.unlock(&locked, ask()?.borrow()).map_err(blame)?;
        host.counter.identify(locked.volume_id());
        let engine = unlocked.open(&access).map_err(blame).inspect_err(|error| {
            if error.kind() == ErrorKind::RolledBack {
                tracing::error!(
                    "{}",
                    log_line(&host.name(), "refused, since its counter names another copy")
                );
            }
        })?;
        host.stores.allow_take_over(false);
        if let Some(is_on) = self.multi_host.filter(|_| !self.access.read_only) {
            engine.set_multi_host(is_on)?;
        }
        // Opening allocates the journal, which counts as a change even where it changes nothing.
        if self.access.lazily && engine.status().is_ok_and(|it| it.io.store_written_bytes == 0) {
            host.stores.restore_times();
        }
        self.start(engine, host)
    }

    /// Opens the volume on a store of your own. Keeping other writers away from it is up to you:
    /// it gets no heartbeat, and [`set_multi_host`](Self::set_multi_host) is refused.
    pub fn open_on(&self, device: Arc<dyn BlockDevice>, secret: &Secret) -> Result<Volume> {
        if self.multi_host.is_some() {
            return Err(crate::invalid(
                "a device of your own gets no heartbeat; leave out set_multi_host",
            ));
        }
        let host = self.host()?;
        let locked = Locked::read(host.stopwatch.watch(device), host.clone())?;
        host.counter.identify(locked.volume_id());
        let (unlocked, access) = self.unlock(&locked, secret)?;
        self.start(unlocked.open(&access)?, host)
    }

    fn unlock(&self, locked: &Locked, secret: &Secret) -> Result<(Unlocked, Access)> {
        let mut access = self.access.clone();
        access.fingerprint = secret.fingerprint().copied();
        Ok((kdf::unlock(locked, secret)?, access))
    }

    fn start(&self, engine: Engine, host: Arc<SystemHost>) -> Result<Volume> {
        if self.moves_counter() && host.counter.copies().has_other() {
            tracing::warn!(
                "another copy of this volume is open on this machine, and can no longer be written"
            );
        }
        Volume::start(engine, host)
    }

    fn moves_counter(&self) -> bool {
        !self.access.read_only && self.access.counter != CounterPolicy::SetAside
    }

    fn host(&self) -> Result<Arc<SystemHost>> {
        Ok(Arc::new(SystemHost {
            stores: StoreSet::new(self.other_store.clone()),
            records_damage: self.record_damage,
            stays_alone: self.access.alone,
            counter: CounterGuard::new(
                self.counter.as_deref(),
                self.moved_counter.as_deref(),
                self.moves_counter()
                    && (self.spares_copies || self.access.counter == CounterPolicy::Accept),
            )?,
            ..SystemHost::new(&self.ciphers)
        }))
    }
}
