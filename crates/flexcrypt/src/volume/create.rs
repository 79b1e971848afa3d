//! Creating a volume.
//!
//! Nothing is changed until every choice is validated, the lock is held and the key is derived. A
//! create that fails after that leaves no half-made file.

use std::borrow::Borrow;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt_core::{Access, CounterLink, Format, KeySlot, SlotKey, Volume as Engine};

use crate::ciphers::CipherRegistry;
use crate::store::blank;
use crate::store::paths::{check_folder, sync_name};
use crate::store::{Intent, LockedStore};
use crate::unlock::kdf;
use crate::volume::host::SystemHost;
use crate::{
    BlockDevice, Crypt, Error, ErrorKind, Integrity, Location, Needs, Result, Secret, Volume,
    counter, invalid,
};

/// The room per flake for ciphers that store more than they are given.
const EXPANSION_BYTES: u32 = 96;

/// The choices for a new volume.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CreateOptions {
    size_bytes: Option<u64>,
    cipher: Option<String>,
    integrity: Integrity,
    force: bool,
    cost: kdf::Cost,
    nugget_bytes: Option<u64>,
    expansion: Option<bool>,
    preallocate: bool,
    counter: Option<String>,
    counter_interval: Option<Duration>,
    ciphers: CipherRegistry,
    access: Access,
}

impl CreateOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size that clients see, a multiple of 4096. A new file needs it. Left out on a store that
    /// exists, it is all that fits.
    pub fn size_bytes(self, size_bytes: u64) -> Self {
        Self { size_bytes: Some(size_bytes), ..self }
    }

    /// The cipher, by name. The default, `auto`, is `aes256-gcm` on a CPU with AES instructions,
    /// else `chacha20`.
    pub fn cipher(self, name: impl Into<String>) -> Self {
        Self { cipher: Some(name.into()), ..self }
    }

    /// How data is proved authentic, for the life of the volume. Under
    /// [`Entropy`](Integrity::Entropy), `auto` is `adiantum`.
    pub fn integrity(self, integrity: Integrity) -> Self {
        Self { integrity, ..self }
    }

    /// Makes a cipher of your own known, by its name.
    pub fn register_cipher(mut self, cipher: Arc<dyn Crypt>) -> Self {
        self.ciphers.register(cipher);
        self
    }

    /// Whether to destroy data that the store holds, and take over a counter in use. By default that is
    /// [`WouldOverwrite`](ErrorKind::WouldOverwrite).
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// About how long unlocking takes on this machine. The default is a second.
    pub fn kdf_time(self, time: Duration) -> Self {
        Self { cost: kdf::Cost { time, ..self.cost }, ..self }
    }

    /// The memory that unlocking takes, from 8 KiB to 4 GiB. By default it is what the time allows,
    /// up to 512 MiB and half of what is free.
    pub fn kdf_memory_bytes(self, memory_bytes: u64) -> Self {
        Self { cost: kdf::Cost { memory_bytes: Some(memory_bytes), ..self.cost }, ..self }
    }

    /// The most data that one bad block can cost: a power of two from 16 KiB to the default of
    /// 512 KiB. Smaller nuggets need more metadata.
    pub fn nugget_bytes(self, nugget_bytes: u64) -> Self {
        Self { nugget_bytes: Some(nugget_bytes), ..self }
    }

    /// Whether to leave 96 bytes per 4 KiB for ciphers that expand their data. The default is yes
    /// in a file, where unused room takes no space, and no on a device or a server.
    pub fn expansion(self, expansion: bool) -> Self {
        Self { expansion: Some(expansion), ..self }
    }

    /// Whether to allocate all of the store at once and never give any back, so that a full host
    /// cannot fail a write. By default a file is sparse.
    pub fn preallocate(self, preallocate: bool) -> Self {
        Self { preallocate, ..self }
    }

    /// The trusted counter that detects rollback: `file:PATH`, `rpmb:DEVICE` or `tpm:TCTI`. By
    /// default there is none.
    pub fn counter(self, spec: impl Into<String>) -> Self {
        Self { counter: Some(spec.into()), ..self }
    }

    /// How often the counter is written, in whole seconds; zero means at every flush. The default
    /// is ten minutes for a TPM, else zero.
    pub fn counter_interval(self, interval: Duration) -> Self {
        Self { counter_interval: Some(interval), ..self }
    }

    /// See [`OpenOptions::cache_bytes`](crate::OpenOptions::cache_bytes).
    pub fn cache_bytes(mut self, cache_bytes: u64) -> Self {
        self.access.cache_bytes = cache_bytes;
        self
    }

    /// Creates a volume in a file, on a block device or on an NBD server, and leaves it open. A new
    /// file is sparse, and has mode 0600.
    pub fn create(&self, location: impl Into<Location>, secret: &Secret) -> Result<Volume> {
        self.create_with(location, || Ok(secret))
    }

    /// Like [`create`](Self::create), but calls `ask` for the secret only once all else is in
    /// order, so that nobody types a passphrase in vain.
    pub fn create_with<S: Borrow<Secret>>(
        &self,
        location: impl Into<Location>,
        ask: impl FnOnce() -> Result<S>,
    ) -> Result<Volume> {
        let location = location.into();
        let target = self.examine(&location)?;
        self.write(&location, target, ask()?.borrow())
    }

    /// Creates a volume on a store of your own. Keeping other writers away from it is up to you.
    pub fn create_on(&self, device: Arc<dyn BlockDevice>, secret: &Secret) -> Result<Volume> {
        let failed = |error| Error::io("read the store", error);
        let found_bytes = device.size_bytes().map_err(failed)?;
        let format = self.format(found_bytes, false)?;
        if !self.force && !blank::device_is_blank(&*device, found_bytes).map_err(failed)? {
            return Err(holds_data("the store"));
        }
        let counter = self.free_counter()?;
        let (slot, key) = self.cost.new_slot(secret)?;
        self.start(device, None, &format, counter, (&slot, &key))
    }

    /// Finds every fault that can be found without changing anything.
    fn examine(&self, location: &Location) -> Result<NewVolume> {
        self.cost.memory_range()?;
        Needs::default().spare_store(location, ErrorKind::WouldOverwrite)?;
        if let Some(path) = location.missing_file() {
            let format = self.format(0, true)?;
            check_folder(path)?;
            return Ok(NewVolume {
                format,
                counter: self.free_counter()?,
                store: None,
                found_bytes: 0,
            });
        }
        let failed = |error| Error::io(format_args!("read {location}"), error);
        let store = LockedStore::open(location, Intent::Write)?;
        let found_bytes = store.device().size_bytes().map_err(failed)?;
        if !self.force && !blank::is_blank(&store, found_bytes).map_err(failed)? {
            return Err(holds_data(location));
        }
        let format = self.format(found_bytes, store.as_file().is_some())?;
        let needed_bytes = format.store_bytes()?;
        if store.as_file().is_none() && needed_bytes > found_bytes {
            return Err(invalid(format!(
                "a volume of {} bytes needs a store of {needed_bytes}, and {location} has \
                 {found_bytes}; give a smaller size, or leave the size out to use all that fits",
                format.size_bytes
            )));
        }
        Ok(NewVolume { format, counter: self.free_counter()?, store: Some(store), found_bytes })
    }

    fn free_counter(&self) -> Result<Option<CounterLink>> {
        let Some(spec) = &self.counter else { return Ok(None) };
        let link = counter::link(spec, self.counter_interval)?;
        counter::require_free(&link, self.force).map(|()| Some(link))
    }

    /// The validated format, for a store that now has `found_bytes`.
    fn format(&self, found_bytes: u64, is_file: bool) -> Result<Format> {
        let cipher = match self.cipher.as_deref().unwrap_or("auto") {
            "auto" if self.integrity == Integrity::Entropy => "adiantum",
            name => self.ciphers.resolve(name)?,
        };
        let mut format = Format::new(self.size_bytes.unwrap_or(4096), cipher);
        (format.integrity, format.preallocate) = (self.integrity, self.preallocate);
        // Metadata keeps its cipher for life, so it gets a full-strength one whatever data gets.
        if !matches!(cipher, "chacha20" | "aes256-gcm") {
            format.metadata_crypt = flexcrypt_ciphers::auto().to_owned();
        }
        if let Some(bytes) = self.nugget_bytes {
            format.nugget_bytes = u32::try_from(bytes).map_err(|_| {
                invalid(format!("the nugget size is at most 512 KiB, not {bytes} bytes"))
            })?;
        }
        if self.expansion.unwrap_or(is_file) {
            format.extra_room_bytes = EXPANSION_BYTES;
        }
        let extra_bytes = self.ciphers.get(cipher).map_or(0, |crypt| crypt.extra_bytes());
        if extra_bytes > EXPANSION_BYTES as usize {
            return Err(invalid(format!(
                "{cipher} stores {extra_bytes} extra bytes per block, and no volume has room for \
                 more than {EXPANSION_BYTES}; pick another cipher"
            )));
        }
        if extra_bytes > format.extra_room_bytes as usize {
            return Err(invalid(format!(
                "{cipher} stores extra bytes; create the volume with --expansion"
            )));
        }
        let least_bytes = format.store_bytes()?;
        if self.size_bytes.is_none() {
            format.size_bytes = format.largest_size(found_bytes).ok_or_else(|| {
                invalid(match found_bytes {
                    0 => "a new volume needs a size, such as --size 1G".to_owned(),
                    _ => format!(
                        "the store has {found_bytes} bytes, and the smallest volume needs \
                         {least_bytes}; give a size, or use a larger store"
                    ),
                })
            })?;
        }
        Ok(format)
    }

    fn write(&self, location: &Location, target: NewVolume, secret: &Secret) -> Result<Volume> {
        let failed = |error| Error::io(format_args!("create {location}"), error);
        let NewVolume { format, counter, store, found_bytes } = target;
        let needed_bytes = format.store_bytes()?;
        let (slot, key) = self.cost.new_slot(secret)?;
        let new_path = location.as_path().filter(|_| store.is_none());
        let store = store.map_or_else(|| LockedStore::create_file(location), Ok)?;
        let is_new = new_path.is_some();
        let start = || {
            self.start(store.device(), Some((location, &store)), &format, counter, (&slot, &key))
        };
        let Some(file) = store.as_file() else {
            if self.preallocate && matches!(store, LockedStore::Remote(_)) {
                fill_with_zeros(&*store.device(), needed_bytes).map_err(failed)?;
            }
            return start();
        };
        // A size that the filesystem cannot hold must fail while the old content is still there.
        if !is_new && needed_bytes > found_bytes {
            file.set_size(needed_bytes).map_err(failed)?;
        }
        let prepare = || {
            if self.force || is_new {
                file.set_size(0)?;
                file.set_size(needed_bytes)?;
            }
            sync_name(location)
        };
        prepare().map_err(failed).and_then(|()| start()).inspect_err(|_| {
            // The first failure is the one to report.
            let _ = match new_path {
                Some(path) => fs::remove_file(path),
                None => file.set_size(0).and_then(|()| file.set_size(found_bytes)),
            };
        })
    }

    fn start(
        &self,
        device: Arc<dyn BlockDevice>,
        store: Option<(&Location, &LockedStore)>,
        format: &Format,
        counter: Option<CounterLink>,
        (slot, key): (&KeySlot, &SlotKey),
    ) -> Result<Volume> {
        let host = Arc::new(SystemHost::new(&self.ciphers));
        store.inspect(|(location, store)| host.stores.add(location, store, None));
        let device = host.stopwatch.watch(device);
        let engine = Engine::create(device, host.clone(), format, slot, key, &self.access)?;
        if let Some(link) = counter {
            engine.attach_counter(link, self.force)?;
        }
        host.counter.identify(engine.backup().volume_id());
        host.counter.copies().register(engine.counter_address().as_deref());
        Volume::start(engine, host)
    }
}

/// A store that is ready to take a volume.
struct NewVolume {
    format: Format,
    counter: Option<CounterLink>,
    /// Locked. `None` for a file that is yet to be made.
    store: Option<LockedStore>,
    found_bytes: u64,
}

/// A server cannot be asked to allocate a range but by writing it.
fn fill_with_zeros(device: &dyn BlockDevice, size_bytes: u64) -> std::io::Result<()> {
    let zeros = vec![0; 4 << 20];
    (0..size_bytes).step_by(zeros.len()).try_for_each(|offset| {
        device.write_at(offset, &zeros[..(size_bytes - offset).min(zeros.len() as u64) as usize])
    })
}

fn holds_data(store: impl std::fmt::Display) -> Error {
    let problem = format!("{store} already holds data; to destroy it, create with --force");
    Error::new(ErrorKind::WouldOverwrite, problem)
}
