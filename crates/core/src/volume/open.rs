//! Opening a volume, in stages whose types say what has been verified.

use std::cmp::Reverse;
use std::sync::Arc;

use super::copies::{self, RootCopy};
use super::freshness::Anchor;
use super::refresh::Goal;
use super::{Volume, replay};
use crate::format::envelope::Sealer;
use crate::format::header::{Header, KeyedHeader, UnverifiedHeader};
use crate::format::layout::{HEADER_BLOCKS, ROOT_BLOCKS};
use crate::format::root::RegionState;
use crate::keys::Purpose;
use crate::page_cache::PageCache;
use crate::region::Region;
use crate::store::Store;
use crate::units::{BLOCK_BYTES, Nugget, RegionId, StoreId, bytes_of};
use crate::view::{View, missing_crypt};
use crate::{
    Access, BlockDevice, CounterPolicy, Crypt, Error, ErrorKind, Host, KeySlot, Recovery, Result,
    SlotKey,
};

/// A volume whose header has been read. Nothing that it says is authenticated yet.
pub struct Locked {
    store: Arc<Store>,
    host: Arc<dyn Host>,
    /// The whole copies, newest first. There is at least one.
    headers: Vec<UnverifiedHeader>,
}

/// A volume whose key is known and whose header is authentic.
pub struct Unlocked {
    pub(super) store: Arc<Store>,
    /// Which of the volume's stores that is.
    pub(super) number: StoreId,
    pub(super) host: Arc<dyn Host>,
    pub(super) header: KeyedHeader,
    /// The slot that opened it.
    pub(super) slot: KeySlot,
    pub(super) metadata_crypt: Arc<dyn Crypt>,
}

/// The whole copies of a store's header, newest first. There is at least one.
pub(super) fn read_headers(store: &Store) -> Result<Vec<UnverifiedHeader>> {
    let store_bytes = store.size_bytes()?;
    let (mut headers, mut errors) = (Vec::new(), Vec::new());
    for place in HEADER_BLOCKS {
        let mut block = [0; BLOCK_BYTES];
        if bytes_of(place + 1) <= store_bytes {
            store.read_around_damage(place, &mut block)?;
        } else if place == 0 && store_bytes > 0 {
            store.read(place, &mut block[..store_bytes as usize])?;
        }
        match UnverifiedHeader::parse(&block) {
            Ok(header) => headers.push(header),
            // Half an upgrade: mending from the older copy would undo it.
            Err(error) if error.kind() == ErrorKind::NewerFormat => return Err(error),
            Err(error) if error.is_damage() && store_bytes < bytes_of(1) => {
                return Err(gutted(store_bytes));
            }
            Err(error) => errors.push(error),
        }
    }
    if headers.is_empty() {
        let most_telling = errors.iter().position(Error::is_damage).unwrap_or(0);
        return Err(errors.swap_remove(most_telling));
    }
    headers.sort_by_key(|header| Reverse(header.claims.stamp.version));
    Ok(headers)
}

impl Locked {
    /// Reads the header.
    ///
    /// # Errors
    /// If the device holds no volume, one of a newer format, or one with both headers damaged.
    pub fn read(device: Arc<dyn BlockDevice>, host: Arc<dyn Host>) -> Result<Self> {
        let store = Arc::new(Store::new(device));
        let headers = read_headers(&store)?;
        Ok(Self { store, host, headers })
    }

    /// Random, fixed at create, and shared by copies.
    pub fn volume_id(&self) -> [u8; 16] {
        self.headers[0].claims.volume_id
    }

    /// The size that clients see.
    pub fn size_bytes(&self) -> u64 {
        self.headers[0].claims.size_bytes
    }

    /// The size of a nugget.
    pub fn nugget_bytes(&self) -> u32 {
        self.headers[0].claims.geometry.nugget_bytes()
    }

    /// How flakes are proved authentic.
    pub fn integrity(&self) -> crate::Integrity {
        self.headers[0].claims.geometry.integrity()
    }

    /// The crypt that seals metadata.
    pub fn metadata_crypt(&self) -> &str {
        &self.headers[0].claims.metadata_crypt
    }

    /// The key slots that are worth trying, with their numbers. Should the two copies of the header
    /// differ, these are the slots of both, since either could be the false one.
    pub fn slots(&self) -> Vec<(usize, KeySlot)> {
        let mut slots: Vec<(usize, KeySlot)> = Vec::new();
        for (number, slot) in
            self.headers.iter().flat_map(|header| header.claims.slots.iter().enumerate())
        {
            if let Some(slot) = slot
                && slots.iter().all(|(_, known)| *known != slot.parameters)
            {
                slots.push((number, slot.parameters.clone()));
            }
        }
        slots
    }

    /// Tries one slot.
    ///
    /// # Errors
    /// [`ErrorKind::WrongSecret`] if `slot_key` does not open it; another slot may still.
    pub fn unlock(&self, slot: &KeySlot, slot_key: &SlotKey) -> Result<Unlocked> {
        let mut failure = Error::new(
            ErrorKind::WrongSecret,
            "no key slot opens with this secret; check it and try again",
        );
        let mut lacking = Vec::new();
        for Header { metadata_crypt: name, .. } in self.headers.iter().map(|header| &header.claims)
        {
            if self.host.crypt(name).is_none() {
                lacking.push(name);
            }
        }
        if lacking.len() == self.headers.len() {
            return Err(missing_crypt(lacking[0]));
        }
        for claims in self.headers.iter().map(|header| &header.claims) {
            // A forged header must not steer the slot key into a crypt that cannot take it.
            let crypt =
                self.host.crypt(&claims.metadata_crypt).filter(|crypt| crypt.extra_bytes() == 0);
            let Some((filled, crypt)) = claims.slot(slot).zip(crypt) else { continue };
            let Some(key) = filled.wrapped.open(&*crypt, slot_key) else { continue };
            let newest =
                self.headers.iter().find_map(|copy| Some((copy.verify(&key)?, copy.store)));
            match newest.map(|(header, number)| (KeyedHeader::new(header, key, &*crypt), number)) {
                Some((header, _)) if self.is_foreign(&header, &*crypt)? => {
                    failure = Error::damaged(
                        "the secret opens only a copy of the header that came from another volume; \
                         try another secret, or restore a backup",
                    );
                }
                Some((header, number)) if header.header.slot(slot).is_some() => {
                    return Ok(Unlocked {
                        store: Arc::clone(&self.store),
                        number,
                        host: Arc::clone(&self.host),
                        header,
                        slot: slot.clone(),
                        metadata_crypt: crypt,
                    });
                }
                // Only a stale copy still has this slot: it was removed.
                Some(_) => {}
                None => failure = Error::damaged("the header was tampered with; restore a backup"),
            }
        }
        Err(failure)
    }

    /// Whether one copy of the header came from another volume. The same secret may well open it,
    /// and its root may have come along, so the other root or the log decides.
    fn is_foreign(&self, header: &KeyedHeader, crypt: &dyn Crypt) -> Result<bool> {
        if self.headers.iter().all(|copy| copy.claims.volume_id == header.header.volume_id) {
            return Ok(false);
        }
        let root = match copies::read_roots(&self.store, header, crypt)? {
            [Some(_), Some(_)] => return Ok(false),
            [Some(root), None] | [None, Some(root)] => root,
            [None, None] => return Ok(true),
        };
        let geometry = &header.header.geometry;
        let mut half = vec![0; geometry.journal().log_blocks as usize * BLOCK_BYTES];
        for generation in [0, 1] {
            self.store.read_around_damage(geometry.log_start(generation), &mut half)?;
            if (Sealer { key: &root.key, crypt }).open(Purpose::Commit, &half).is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Unlocked {
    /// Finds the newest state that the store holds. After a crash that means replaying the
    /// journal, which happens in memory and so works read-only too.
    ///
    /// # Errors
    /// If the root or the journal is damaged, the volume is older than its counter, or the device
    /// or the counter fails.
    pub fn open(mut self, access: &Access) -> Result<Volume> {
        let mut recovery = Recovery::default();
        let mut root = self.newest_root(access, &mut recovery)?;
        let stores = self.pair(&mut root, access, &mut recovery)?;
        let Self { host, header, metadata_crypt, .. } = self;
        if ![header.header.stamp, header.header.based_on].contains(&root.root.header) {
            return Err(Error::damaged(
                "the header is older than the rest of the volume, so it may hold removed keys; \
                 put the newer header back, or restore a backup",
            ));
        }
        let view = View {
            crypts: root.root.crypt_names.iter().map(|name| host.crypt(name)).collect(),
            root: root.root,
            geometry: header.header.geometry,
            key: root.key,
            metadata_crypt,
            stores,
            cache: Arc::new(PageCache::new(access.cache_bytes)),
        };
        host.admit_counter(view.root.counter.as_ref().map(|link| &*link.address))?;
        survey(&view, access, &mut recovery)?;

        let link = view.root.counter.as_ref().filter(|_| access.counter != CounterPolicy::SetAside);
        let volume_id = header.header.volume_id;
        let mut anchor =
            link.map(|link| Anchor::connect(host.counter(link)?, link, volume_id)).transpose()?;
        let mut replayed = replay::replay(
            &view,
            |head| anchor.as_ref().is_some_and(|anchor| anchor.names(head)),
            access.salvage,
            &mut recovery,
        )?;
        require_complete_region(&view)?;
        let (lineage, torn) =
            (std::mem::take(&mut replayed.lineage), std::mem::take(&mut replayed.torn));
        if let Some((anchor, link)) = anchor.as_mut().zip(link) {
            anchor.learn(lineage);
            anchor.admit(access.counter, &link.address)?;
        }
        replayed.log.anchor = anchor;
        if access.read_only {
            return Volume::assemble(host, header, view, replayed, recovery, access);
        }

        for (number, store) in view.stores() {
            copies::mend(store, HEADER_BLOCKS, &header.block_for(number))?;
            copies::mend(store, ROOT_BLOCKS, &root.sealed)?;
        }
        replayed.mend_logs(&view)?;
        for region in view.regions() {
            // A sparse copy of the store has lost its allocation. On a full disk, open anyway.
            let reserved = region.store.reserve(0, view.geometry.fixed_blocks());
            if let Err(error) = reserved.and_then(|()| region.reserve_journal()) {
                recovery.warnings.push(error.to_string());
            }
        }
        let volume = Volume::assemble(host, header, view, replayed, recovery, access)?;
        volume.resume(&torn)?;
        volume.claim_counter(access.counter)?;
        volume.note_opening()?;
        volume.commit()?;
        // Neither is worth refusing the open for, as on a full disk.
        for (task, work) in [
            ("finish a change of keys", Volume::resume_key_change as fn(&Volume) -> _),
            ("refill the stale mirror", Volume::refill_stale),
        ] {
            if let Err(error) = work(&volume) {
                volume.state.lock().check_writable()?;
                tracing::warn!("cannot {task} yet: {error}");
            }
        }
        volume.host.work_ready();
        Ok(volume)
    }

    fn newest_root(&self, access: &Access, recovery: &mut Recovery) -> Result<RootCopy> {
        if !access.read_only {
            // A killed process may have left writes that can be read and are not durable.
            self.store.sync()?;
        }
        let store_bytes = self.store.size_bytes()?;
        let fixed_bytes = bytes_of(self.header.header.geometry.fixed_blocks());
        if store_bytes < fixed_bytes {
            return Err(gutted(store_bytes));
        }
        let roots = copies::read_roots(&self.store, &self.header, &*self.metadata_crypt)?;
        let header_block = self.header.block_for(self.number);
        if roots.iter().any(Option::is_none)
            || !copies::differing(&self.store, HEADER_BLOCKS, &header_block)?.is_empty()
        {
            let remedy =
                if access.read_only { "opening for writing mends it" } else { "it is now mended" };
            recovery
                .warnings
                .push(format!("one copy of the header or the root was damaged; {remedy}"));
        }
        roots.into_iter().flatten().max_by_key(|copy| copy.root.stamp.version).ok_or_else(|| {
            Error::damaged("both copies of the volume's root are damaged; restore a backup")
        })
    }
}

impl Volume {
    fn resume_key_change(&self) -> Result<()> {
        let _admin = self.admin.lock();
        self.finish_key_change()
    }

    /// Finishes what recovery could do only in memory.
    fn resume(&self, torn: &[(RegionId, Nugget)]) -> Result<()> {
        self.record_staleness()?;
        // Now, since the next commit hides that these were never verified.
        for (done, &(_, nugget)) in torn.iter().enumerate() {
            match self.refresh(nugget, Goal { heal: true, ..Goal::default() }) {
                Err(error) if error.kind() == ErrorKind::NoSpace => {
                    return self.demote(&torn[done..]);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// With no room to heal a region, it goes back to filling, so that nobody drops the other.
    fn demote(&self, torn: &[(RegionId, Nugget)]) -> Result<()> {
        self.replace_root(|view| {
            let count = self.geometry.nugget_count(view.root.size_bytes);
            for &(id, Nugget(at)) in torn.iter().filter(|(_, nugget)| nugget.0 < count) {
                let other = view.region(id.other());
                if other.is_some_and(|other| other.root.state == RegionState::Complete) {
                    view.root.region_mut(id).state = RegionState::Filling;
                    view.root.primary = id.other();
                    view.root.start_sweep(at..at + 1, false);
                }
            }
            Ok(())
        })
    }
}

/// Sets aside the stores that cannot be used, and warns of what will not read.
fn survey(view: &View, access: &Access, recovery: &mut Recovery) -> Result<()> {
    for region in view.root.regions.iter().flatten() {
        let Some(store) = view.store(region.store) else { continue };
        let (store_bytes, needed_bytes) = (store.size_bytes()?, bytes_of(region.end_block()));
        if region.state == RegionState::Stale {
            store.mark_down();
        } else if store_bytes < needed_bytes {
            let error = truncated(store_bytes, needed_bytes);
            let is_cover = |other: Region<'_>| {
                other.root.store != region.store && other.root.state == RegionState::Complete
            };
            if view.regions().any(is_cover) {
                store.mark_down();
            } else if !access.read_only && access.salvage {
                store.grow_to(region.end_block())?;
            } else if !access.read_only {
                return Err(error);
            }
            recovery.warnings.push(error.to_string());
        }
        let in_use = region.usage.iter().map(|(crypt, _)| crypt).chain([region.crypt]);
        for error in in_use.filter_map(|crypt| view.crypt(crypt).err()) {
            if !recovery.warnings.contains(&error.to_string()) {
                recovery.warnings.push(error.to_string());
            }
        }
    }
    require_complete_region(view)
}

fn require_complete_region(view: &View) -> Result<()> {
    if view.regions().any(|region| region.root.state == RegionState::Complete) {
        return Ok(());
    }
    Err(Error::damaged(
        "this store holds no complete copy of the data; open the volume through its other store",
    ))
}

fn truncated(store_bytes: u64, needed_bytes: u64) -> Error {
    Error::damaged(format!(
        "the store is truncated: it has {store_bytes} bytes and the volume needs {needed_bytes} or \
         more; copy it again, or keep what is left with `flexcrypt check --repair --force`"
    ))
}

fn gutted(store_bytes: u64) -> Error {
    Error::damaged(format!(
        "the store is truncated to {store_bytes} bytes, which hold none of the volume's data; copy \
         it again, or restore a backup"
    ))
}
