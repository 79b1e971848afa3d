//! An open volume: the engine, with its background threads and the locks on its stores.
//!
//! Closing goes in that order: the threads stop, the engine checkpoints, and the locks go last.

mod create;
mod cursor;
mod export;
mod fixed;
mod header;
mod health;
pub(crate) mod hold;
pub(crate) mod host;
mod keys;
mod monitor;
mod open;
mod queued;
mod repair;
mod resize;
mod snapshots;
mod switching;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flexcrypt_core::Volume as Engine;
use parking_lot::Mutex;

pub use self::create::CreateOptions;
pub use self::cursor::Cursor;
pub use self::export::{ImageSink, Skipped};
pub use self::fixed::FixedImage;
pub use self::header::{Header, SlotInfo};
use self::host::SystemHost;
pub use self::keys::{KeyOptions, RekeyReport};
pub use self::open::OpenOptions;
use crate::background::converter;
use crate::background::worker::{self, Worker, WorkerSignal};
use crate::{
    CheckReport, Error, ErrorKind, Extent, Location, Needs, Result, Secret, Status, StoreIdentity,
    StoreLatency, counter, needs,
};

/// An encrypted disk. Any number of threads may use it at once, on any byte ranges.
///
/// A read gives what was last written, or an error. After a power cut the volume holds every write
/// before the last [`flush`](Self::flush) and a prefix of the later ones. Writes are also made
/// durable every five seconds.
///
/// Dropping it closes it, but only [`close`](Self::close) can return an error.
pub struct Volume {
    backing: Backing,
    host: Arc<SystemHost>,
    closed: Arc<AtomicBool>,
    /// Held across key derivations and changes of key slots.
    keying: Mutex<()>,
    /// Held from looking at the size to changing it.
    resizing: Mutex<()>,
    erased: AtomicBool,
    /// The files that the program around the volume depends on.
    needs: Mutex<Needs>,
    /// `None` once closed.
    workers: Mutex<Option<Vec<Worker>>>,
}

/// Where a volume's content comes from.
enum Backing {
    Engine(Arc<Engine>),
    Fixed(Box<dyn FixedImage>),
}

/// Once the lock is gone another writer may have been there, so even cached answers are stale.
fn require_open(closed: &AtomicBool) -> Result<()> {
    if closed.load(Ordering::Acquire) {
        return Err(Error::new(ErrorKind::ReadOnly, "the volume is closed; open it again"));
    }
    Ok(())
}

impl Volume {
    /// Creates a volume with the defaults of [`CreateOptions`].
    pub fn create(location: impl Into<Location>, size_bytes: u64, secret: &Secret) -> Result<Self> {
        CreateOptions::new().size_bytes(size_bytes).create(location, secret)
    }

    /// Opens a volume for reading and writing, with the defaults of [`OpenOptions`].
    pub fn open(location: impl Into<Location>, secret: &Secret) -> Result<Self> {
        OpenOptions::new().open(location, secret)
    }

    fn new(backing: Backing, host: Arc<SystemHost>) -> Self {
        let (closed, erased, keying, resizing, needs) = Default::default();
        let workers = Mutex::new(Some(Vec::new()));
        Self { backing, host, closed, erased, keying, resizing, needs, workers }
    }

    pub(crate) fn start(engine: Engine, host: Arc<SystemHost>) -> Result<Self> {
        let volume = Self::new(Backing::Engine(engine.into()), host);
        volume.host.name();
        monitor::resume(volume.engine()?, &volume.host);
        volume.spawn("flexcrypt-watch", &volume.host.watch_signal, monitor::run)?;
        if !volume.is_read_only() {
            volume.spawn("flexcrypt", &volume.host.signal, |engine, host| {
                worker::run(engine, &host.signal)
            })?;
            volume.spawn("flexcrypt-sweep", volume.host.converter.signal(), |engine, host| {
                converter::run(engine, &host.converter)
            })?;
        }
        Ok(volume)
    }

    fn spawn(
        &self,
        name: &str,
        signal: &Arc<WorkerSignal>,
        work: fn(&Engine, &SystemHost),
    ) -> Result<()> {
        let (engine, host) = (self.engine()?.clone(), self.host.clone());
        let worker = Worker::start(name, signal.clone(), move || work(&engine, &host))?;
        self.workers.lock().get_or_insert_default().push(worker);
        Ok(())
    }

    /// Where the volume is stored: the store that was opened, then the other if it has two. Empty
    /// on a device of your own, and once closed.
    pub fn locations(&self) -> Vec<Location> {
        self.host.stores.locations()
    }

    /// The [identities](Location::identities) of those stores.
    #[doc(hidden)]
    pub fn store_identities(&self) -> Vec<StoreIdentity> {
        self.host.stores.identities()
    }

    /// How long the stores have taken to answer, since this was first called.
    #[doc(hidden)]
    pub fn store_latency(&self) -> StoreLatency {
        self.host.stopwatch.read()
    }

    /// Its stores, its counter, and what the program [depends on](Self::depend_on).
    #[doc(hidden)]
    pub fn needs(&self) -> Needs {
        let mut stores = self.locations().into_iter();
        let needs = stores.next().iter().fold(Needs::default(), Needs::store);
        // A store that is left out of this open is the volume's all the same.
        let known =
            (0..2).filter_map(|region| self.engine().ok()?.store_address(region)?.parse().ok());
        let needs = stores.chain(known).fold(needs, |needs, store| needs.other_store(&store));
        needs
            .counter(self.host.counter.copies().address().as_deref())
            .and(self.needs.lock().clone())
    }

    /// Names further files that nothing done to this volume may overwrite.
    #[doc(hidden)]
    pub fn depend_on(&self, needs: Needs) {
        self.needs.lock().extend(needs);
    }

    pub(crate) fn host(&self) -> Arc<SystemHost> {
        self.host.clone()
    }

    fn engine(&self) -> Result<&Arc<Engine>> {
        let Backing::Engine(engine) = &self.backing else {
            let problem = "this is a snapshot or a backup, which can only be read";
            return Err(Error::new(ErrorKind::ReadOnly, problem));
        };
        Ok(engine)
    }

    pub(crate) fn open_engine(&self) -> Result<&Arc<Engine>> {
        require_open(&self.closed).and_then(|()| self.engine())
    }

    fn open_backing(&self) -> Result<&Backing> {
        require_open(&self.closed).map(|()| &self.backing)
    }

    /// As in [`Status`], but with no need to read anything.
    #[doc(hidden)]
    pub fn volume_id(&self) -> [u8; 16] {
        match &self.backing {
            Backing::Engine(engine) => engine.volume_id(),
            Backing::Fixed(image) => image.volume_id(),
        }
    }

    /// The size that clients see.
    pub fn size_bytes(&self) -> u64 {
        match &self.backing {
            Backing::Engine(engine) => engine.size_bytes(),
            Backing::Fixed(image) => image.size_bytes(),
        }
    }

    /// Whether writes are refused: it was opened so, was closed, or its store failed.
    pub fn is_read_only(&self) -> bool {
        self.engine().map_or(true, |engine| engine.is_read_only())
    }

    /// Fills all of `buffer`, or fails. Unwritten space reads as zeros.
    pub fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        match self.open_backing()? {
            Backing::Engine(engine) => engine.read(offset_bytes, buffer),
            Backing::Fixed(image) => image.read_at(offset_bytes, buffer),
        }
    }

    /// Writes all of `data`, or fails. Up to 1 MiB is all or nothing, even in a power cut.
    pub fn write_at(&self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        self.open_engine()?.write(offset_bytes, data)
    }

    /// Like [`write_at`](Self::write_at), but saves a copy by encrypting in `data`, which holds
    /// garbage afterwards.
    pub fn write_scratch_at(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()> {
        self.open_engine()?.write_scratch(offset_bytes, data)
    }

    /// Makes a range read as zeros, and gives its space back to the store.
    pub fn zero(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.open_engine()?.zero(offset_bytes, length_bytes)
    }

    /// Takes space in the store for the unwritten 4 KiB blocks that a range touches, by storing
    /// zeros there. What the range reads as does not change.
    pub fn allocate(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.open_engine()?.allocate(offset_bytes, length_bytes)
    }

    /// Hands back to the store what writes that a crash cut off have left there, for as long as
    /// `go_on` says so. Gives whether it got to the end.
    #[doc(hidden)]
    pub fn discard_strays(&self, go_on: &dyn Fn() -> bool) -> Result<bool> {
        for share in (0..).take_while(|_| go_on()) {
            if !self.open_engine()?.discard_strays(share)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes every finished write durable, whichever thread made it.
    ///
    /// It fails if the store's file was deleted, replaced or cut short, unless a mirror has all the
    /// data. Reads go on working until the volume is closed, so copy the data out first.
    pub fn flush(&self) -> Result<()> {
        self.check_stores().and(self.engine().map_or(Ok(()), |engine| engine.flush()))
    }

    /// With nothing to commit the engine syncs nothing, and so would not notice a lost file.
    pub(crate) fn check_stores(&self) -> Result<()> {
        self.host.stores.check_not_lost(|| {
            let _turn = self.resizing.lock();
            // This writes to both stores, so the engine decides whether one of them is enough.
            self.engine()?.resize(self.size_bytes())
        })
    }

    /// The written and unwritten runs from `offset_bytes` on, at most `max_extents` of them. They
    /// may cover less than `length_bytes`, but never nothing: ask again for the rest.
    pub fn extents(
        &self,
        offset_bytes: u64,
        length_bytes: u64,
        max_extents: usize,
    ) -> Result<Vec<Extent>> {
        match self.open_backing()? {
            Backing::Engine(engine) => engine.extents(offset_bytes, length_bytes, max_extents),
            Backing::Fixed(image) => image.extents(offset_bytes, length_bytes, max_extents),
        }
    }

    /// Says that a range will be read soon.
    pub fn prefetch(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        match self.open_backing()? {
            Backing::Engine(engine) => engine.prefetch(offset_bytes, length_bytes),
            Backing::Fixed(_) => Ok(()),
        }
    }

    /// The volume's present state, all of it authenticated.
    pub fn status(&self) -> Result<Status> {
        self.engine()?.status()
    }

    /// Verifies all data and metadata, calling `progress` with the work done and the total. Damage
    /// is in the report, and is not an error. An error from `progress` ends the check.
    pub fn check(&self, mut progress: impl FnMut(u64, u64) -> Result<()>) -> Result<CheckReport> {
        self.open_engine()?.check(&mut progress).inspect(|report| self.record_check(report))
    }

    /// Fails unless the volume has this counter, as [`OpenOptions::counter`] would have.
    #[doc(hidden)]
    pub fn insist_on_counter(&self, spec: &str) -> Result<()> {
        let found = self.open_engine()?.status()?.counter.map(|counter| counter.address);
        counter::insist(&counter::address(spec)?, found.as_deref())
    }

    /// Turns rollback protection on, or moves it to another counter. `spec` and `interval` are as
    /// for [`CreateOptions::counter`]. Only with `force` is a counter in use taken over, and never
    /// from a volume that is open on this machine. A crash leaves the old counter or the new.
    pub fn attach_counter(
        &self,
        spec: &str,
        interval: Option<Duration>,
        force: bool,
    ) -> Result<()> {
        let (engine, link) = (self.open_engine()?, counter::link(spec, interval)?);
        if let Some(file) = counter::file_path(&link.address) {
            self.needs().spare_but(Some(needs::COUNTER), file)?;
        }
        // Here its failure is reported without advice that is meant for the present counter.
        let held = counter::connect(&link)?.read()?;
        if let Some(held) = held.filter(|_| force) {
            self.host.counter.copies().require_unused(held.volume_id, &link.address)?;
        }
        self.follow_counter(engine.attach_counter(link, force))
    }

    /// Turns rollback protection off, and frees the counter.
    pub fn detach_counter(&self) -> Result<()> {
        self.follow_counter(self.open_engine()?.detach_counter())
    }

    /// Even a change that failed may have been made.
    fn follow_counter(&self, outcome: Result<()>) -> Result<()> {
        self.host.counter.copies().register(self.engine()?.counter_address().as_deref());
        outcome
    }

    /// What opening found that the user should be told, such as a damaged copy of the header.
    pub fn warnings(&self) -> &[String] {
        self.engine().map_or(&[], |engine| &engine.recovery().warnings)
    }

    /// A `Read + Write + Seek` handle with a position of its own, at first 0.
    pub fn cursor(&self) -> Cursor<&Self> {
        Cursor::new(self)
    }

    /// Makes all writes durable and lets go of the store, which it does even if it fails. Reads
    /// and writes fail from then on. Closing again does nothing.
    pub fn close(&self) -> Result<()> {
        // Held throughout, so that a second caller returns only once the store is free.
        let mut workers = self.workers.lock();
        let Some(running) = workers.take() else { return Ok(()) };
        self.closed.store(true, Ordering::Release);
        running.into_iter().for_each(Worker::stop);
        let present = if self.is_erased() { Ok(()) } else { self.check_stores() };
        if let Some(engine) = self.engine().ok().filter(|_| !self.is_erased()) {
            monitor::save(engine, &self.host);
        }
        let result = present.and(self.engine().map_or(Ok(()), |engine| engine.close()));
        self.name_files_in_log(None);
        self.host.counter.copies().register(None);
        let locations = self.locations();
        self.host.stores.release_all();
        self.record_damage_in(&locations);
        result
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("the volume did not close cleanly: {error}");
        }
    }
}

impl fmt::Debug for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Volume").field("size_bytes", &self.size_bytes()).finish_non_exhaustive()
    }
}
