//! Changing ciphers while a volume is in use: Forward, Selective and Mirrored switching.

use std::fs;

use flexcrypt_core::SecondStore;

use crate::store::blank;
use crate::store::paths::{check_folder, sync_name};
use crate::store::{Intent, LockedStore};
use crate::{Error, ErrorKind, Location, Result, SweepStatus, Switch, Volume, invalid};

impl Volume {
    /// Makes a cipher the one that seals new writes, at once. What is written already is converted
    /// as `switch` says. If a complete mirror has that cipher, the mirror serves reads instead.
    pub fn switch(&self, switch: &Switch) -> Result<()> {
        let mut resolved = switch.clone();
        resolved.cipher = self.host.ciphers.resolve(&switch.cipher)?.to_owned();
        self.open_engine()?.switch(&resolved)
    }

    /// Keeps whole 4 KiB blocks under one cipher, through overwrites, trims, switches and mirrors.
    /// What is written there already is converted in the background. There can be 256 such ranges.
    pub fn pin(&self, offset_bytes: u64, length_bytes: u64, cipher: &str) -> Result<()> {
        self.open_engine()?.pin(offset_bytes, length_bytes, self.host.ciphers.resolve(cipher)?)
    }

    /// Lifts any pins in a range.
    pub fn unpin(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.open_engine()?.unpin(offset_bytes, length_bytes)
    }

    /// Like [`write_at`](Self::write_at), under a cipher of its own. The blocks that it touches keep
    /// that cipher until they are next written or trimmed. A pin outranks it.
    pub fn write_at_as(&self, offset_bytes: u64, data: &[u8], cipher: &str) -> Result<()> {
        self.write_scratch_at_as(offset_bytes, &mut data.to_vec(), cipher)
    }

    /// Like [`write_at_as`](Self::write_at_as), but encrypts in `data`, which holds garbage
    /// afterwards.
    pub fn write_scratch_at_as(
        &self,
        offset_bytes: u64,
        data: &mut [u8],
        cipher: &str,
    ) -> Result<()> {
        self.open_engine()?.write_scratch_as(offset_bytes, data, self.host.ciphers.resolve(cipher)?)
    }

    /// The cipher that `name` stands for: itself, unless it is `auto`. An unknown one is an error.
    #[doc(hidden)]
    pub fn resolve_cipher<'a>(&self, name: &'a str) -> Result<&'a str> {
        self.host.ciphers.resolve(name)
    }

    /// Whether this program has `cipher`, and the volume has room for its extra bytes.
    #[doc(hidden)]
    pub fn can_use(&self, cipher: &str) -> bool {
        let crypt =
            self.host.ciphers.resolve(cipher).ok().and_then(|name| self.host.ciphers.get(name));
        let room = self.engine().map(|engine| engine.extra_room_bytes());
        crypt.is_some_and(|crypt| room.is_ok_and(|room| crypt.extra_bytes() <= room))
    }

    /// Adds a second copy of the data in the same store, under its own key and `cipher`. A file
    /// grows to hold it. Writes go to both copies at once, and the rest is copied in the background.
    pub fn add_mirror(&self, cipher: &str) -> Result<()> {
        self.open_engine()?.add_mirror(self.host.ciphers.resolve(cipher)?, None)
    }

    /// Records where its two stores are now, so that either finds the other.
    #[doc(hidden)]
    pub fn remember_stores(&self) -> Result<()> {
        let stores = &self.host.stores;
        let place = |address: &str| {
            stores.location_of(address).ok_or_else(|| crate::invalid("the store is not open"))
        };
        self.open_engine()?.rename_stores(&|address| place(address)?.address())?;
        stores.rename();
        Ok(())
    }

    /// Like [`add_mirror`](Self::add_mirror), in a store of its own, so that the volume survives
    /// losing either. A file is made if it is missing. Data there is destroyed only with `force`.
    pub fn add_mirror_in(
        &self,
        cipher: &str,
        location: impl Into<Location>,
        force: bool,
    ) -> Result<()> {
        let (engine, location) = (self.open_engine()?, location.into());
        let cipher = self.host.ciphers.resolve(cipher)?;
        let stores = &self.host.stores;
        let own = stores.locations().into_iter().next().ok_or_else(|| {
            invalid("a volume on a device of your own cannot have a second store")
        })?;
        if engine.status()?.regions.len() > 1 {
            return Err(invalid("the volume has a mirror already; drop one copy first"));
        }
        self.needs().spare_store(&location, ErrorKind::InvalidInput)?;
        let (first_address, address) = (own.address()?, location.address()?);
        let new_path = location.missing_file();
        let store = match new_path {
            Some(path) => check_folder(path).and_then(|()| LockedStore::create_file(&location))?,
            None if location.identity()? == own.identity()? => {
                return Err(invalid(format!("{location} is the volume itself; leave --store out")));
            }
            None => LockedStore::open(&location, Intent::Write)?,
        };
        stores.name_first(&first_address);
        stores.add(&location, &store, Some(&address));

        let failed = |error| Error::io(format_args!("prepare {location}"), error);
        let add = || {
            let found_bytes = store.device().size_bytes().map_err(failed)?;
            if !force && !blank::is_blank(&store, found_bytes).map_err(failed)? {
                let problem = format!("{location} already holds data; to destroy it, give --force");
                return Err(Error::new(ErrorKind::WouldOverwrite, problem));
            }
            sync_name(&location).map_err(failed)?;
            let device = self.host.stopwatch.watch(stores.claim_new(&location, &store)?);
            let second = SecondStore { device, address: address.clone(), first_address };
            engine.add_mirror(cipher, Some(second))
        };
        add().inspect_err(|_| {
            // After a failed sync the root may name the store, though this process does not know.
            if !engine.is_read_only()
                && engine.status().is_ok_and(|status| status.regions.len() == 1)
            {
                stores.release(&address);
                new_path.inspect(|path| drop(fs::remove_file(path)));
            }
        })
    }

    /// Destroys the key of a region, by its number in [`status`](Self::status), which takes the same
    /// time at any size; then gives back its space. A store that held only this region is no longer
    /// part of the volume.
    ///
    /// The other region must be a complete copy. If it has damage on record, or its store no longer
    /// holds what was written there, the error is [`WouldOverwrite`](ErrorKind::WouldOverwrite).
    pub fn drop_region(&self, number: usize) -> Result<()> {
        self.drop_region_with(number, false)
    }

    /// Like [`drop_region`](Self::drop_region), even if the other region is damaged.
    pub fn force_drop_region(&self, number: usize) -> Result<()> {
        self.drop_region_with(number, true)
    }

    fn drop_region_with(&self, number: usize, force: bool) -> Result<()> {
        let engine = self.open_engine()?;
        self.check_stores()?;
        let address = engine.store_address(number);
        engine.drop_region_with(number, force)?;
        address.inspect(|address| self.host.stores.release(address));
        Ok(())
    }

    /// Waits until no sweep, fill or rekey is left, even if they are paused. `progress` is called
    /// often meanwhile, and an error from it ends the wait.
    pub fn wait_for_sweep(&self, progress: impl FnMut(&SweepStatus) -> Result<()>) -> Result<()> {
        self.host.converter.wait(self.open_engine()?, progress)
    }

    /// Stops or resumes all background conversion, as to save a battery. It lasts until the volume
    /// is closed.
    pub fn pause_sweeps(&self, paused: bool) {
        self.host.converter.pause(paused);
    }

    /// Whether background conversion is paused.
    pub fn sweeps_are_paused(&self) -> bool {
        self.host.converter.is_paused()
    }

    /// The cap on background conversion, in bytes per second.
    pub fn sweep_limit(&self) -> Option<u64> {
        self.host.converter.limit()
    }

    /// Caps the speed of background conversion until the volume is closed. With or without a cap it
    /// takes at most an eighth of the time while clients are busy.
    pub fn limit_sweeps(&self, bytes_per_second: Option<u64>) {
        self.host.converter.set_limit(bytes_per_second);
    }
}
