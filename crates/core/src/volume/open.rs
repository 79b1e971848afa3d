//! Opening a volume, in stages whose types say what has been verified.

use std::cmp::Reverse;
use std::sync::Arc;

use super::arbitrate::{Candidate, Verdict, arbitrate};
use super::copies::{self, RootBytes, RootCopy};
use super::freshness::Anchor;
use super::refresh::Goal;
use super::{Volume, closed_note, replay};
use crate::format::header::{Header, KeyedHeader, UnverifiedHeader};
use crate::format::layout::{HEADER_BLOCKS, ROOT_BLOCKS};
use crate::format::root::RegionState;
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
    /// The store block of the first of them.
    newest_place: u64,
    /// Why the other copy could not be read.
    unreadable: Option<String>,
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
    /// Whether the other copy of the header is shown not to be the better one.
    is_sure: bool,
}

/// What the two places of a store's header hold.
pub(super) struct Headers {
    /// The whole copies, newest first. There is at least one.
    pub whole: Vec<UnverifiedHeader>,
    newest_place: u64,
    pub unreadable: Option<Error>,
}

/// A header that a secret has opened.
struct Opened {
    keyed: KeyedHeader,
    number: StoreId,
    crypt: Arc<dyn Crypt>,
}

pub(super) fn read_headers(store: &Store) -> Result<Headers> {
    let store_bytes = store.size_bytes()?;
    let (mut headers, mut errors, mut unreadable) = (Vec::new(), Vec::new(), None);
    for place in HEADER_BLOCKS {
        let mut block = [0; BLOCK_BYTES];
        if bytes_of(place + 1) <= store_bytes {
            let failed = store.read_around_errors(place, &mut block)?.pop();
            unreadable = unreadable.or(failed.map(|(_, error)| error));
        } else if place == 0 && store_bytes > 0 {
            store.read(place, &mut block[..store_bytes as usize])?;
        }
        match UnverifiedHeader::parse(&block) {
            Ok(header) => headers.push((place, header)),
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
        return Err(unreadable.unwrap_or_else(|| errors.swap_remove(most_telling)));
    }
    headers.sort_by_key(|(_, header)| Reverse(header.claims.stamp.version));
    let newest_place = headers[0].0;
    let whole = headers.into_iter().map(|(_, header)| header).collect();
    Ok(Headers { whole, newest_place, unreadable })
}

impl Locked {
    /// Reads the header.
    ///
    /// # Errors
    /// If the device holds no volume, one of a newer format, or one with both headers damaged.
    pub fn read(device: Arc<dyn BlockDevice>, host: Arc<dyn Host>) -> Result<Self> {
        let store = Arc::new(Store::new(device));
        let Headers { whole: headers, newest_place, unreadable } = read_headers(&store)?;
        let unreadable = unreadable.map(|error| error.to_string());
        Ok(Self { store, host, headers, newest_place, unreadable })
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
        let wrong_secret = || match &self.unreadable {
            // The secret may well open the copy that could not be read.
            Some(error) => Error::new(ErrorKind::Io, error.clone()),
            None => Error::new(
                ErrorKind::WrongSecret,
                "no key slot opens with this secret; check it and try again",
            ),
        };
        let mut opened = self.open_headers(slot, slot_key)?;
        if opened.is_empty() {
            return Err(wrong_secret());
        }
        let is_sure = self.settle_number(&mut opened)? & self.keep_own(&mut opened, slot)?;
        let Opened { keyed: header, number, crypt: metadata_crypt } = opened.swap_remove(0);
        // Otherwise only a stale copy still has this slot: it was removed.
        header.header.slot(slot).ok_or_else(wrong_secret)?;
        let (store, host, slot) = (Arc::clone(&self.store), Arc::clone(&self.host), slot.clone());
        Ok(Unlocked { store, number, host, header, slot, metadata_crypt, is_sure })
    }

    /// The copies that are authentic under a key which the slot holds in either, newest first.
    fn open_headers(&self, slot: &KeySlot, slot_key: &SlotKey) -> Result<Vec<Opened>> {
        let unwrap = |claims: &Header| {
            // A forged header must not steer the slot key into a crypt that cannot take it.
            let crypt =
                self.host.crypt(&claims.metadata_crypt).filter(|crypt| crypt.extra_bytes() == 0)?;
            Some((claims.slot(slot)?.wrapped.open(&*crypt, slot_key)?, crypt))
        };
        let keys = || self.headers.iter().filter_map(|copy| unwrap(&copy.claims));
        let open = |copy: &UnverifiedHeader| {
            keys().find_map(|(key, crypt)| {
                let keyed = KeyedHeader::new(copy.verify(&key)?, key, &*crypt);
                Some(Opened { keyed, number: copy.store, crypt })
            })
        };
        let opened: Vec<Opened> = self.headers.iter().filter_map(open).collect();
        if opened.is_empty() && keys().next().is_some() {
            return Err(Error::damaged("the header was tampered with; restore a backup"));
        }
        Ok(opened)
    }

    /// A header from the volume's other store is just as authentic, and calls this store by the wrong
    /// number. Gives both copies the number whose data is here, and says whether that is shown.
    fn settle_number(&self, opened: &mut [Opened]) -> Result<bool> {
        if !matches!(opened, [first, second] if first.number != second.number) {
            return Ok(true);
        }
        let (places, mut shown) = (RootBytes::read_both(&self.store)?, Vec::new());
        for Opened { keyed, number, crypt } in &*opened {
            for copy in places.iter().filter_map(|place| place.open(keyed, &**crypt)) {
                let root =
                    Candidate::new(copy, keyed, (*number, &self.store), (&*self.host, crypt));
                if root.is_shown_to_be_own()? {
                    shown.push(*number);
                    break;
                }
            }
        }
        let [own] = shown[..] else { return RootBytes::require_readable(places).map(|()| false) };
        opened.iter_mut().for_each(|copy| copy.number = own);
        Ok(true)
    }

    /// Where the two copies differ, puts the one first that goes with the store's own root, and says
    /// whether that is beyond doubt.
    fn keep_own(&self, opened: &mut [Opened], slot: &KeySlot) -> Result<bool> {
        let [newest, other] = &self.headers[..] else { return Ok(true) };
        if newest.claims.stamp == other.claims.stamp {
            return Ok(true);
        }
        let places = RootBytes::read_both(&self.store)?;
        let candidates = places.each_ref().map(|place| {
            opened.iter().find_map(|Opened { keyed, number, crypt }| {
                let copy = place.open(keyed, &**crypt)?;
                Some(Candidate::new(copy, keyed, (*number, &self.store), (&*self.host, crypt)))
            })
        });
        // A header that the secret does not open may have a root of its own in the other place.
        let has_rival = opened.len() == 1 && candidates.iter().any(Option::is_none);
        let is_mixed = newest.claims.volume_id != other.claims.volume_id;
        let foreign = || {
            Error::damaged(
                "the secret opens only a copy of the header that may have come from another \
                 volume; try another secret, or restore a backup",
            )
        };
        let Some(Verdict { winner, mut is_sure }) = arbitrate(candidates)? else {
            RootBytes::require_readable(places)?;
            return if is_mixed || opened.len() == 1 { Err(foreign()) } else { Ok(true) };
        };
        if has_rival {
            if is_mixed && !winner.is_shown_to_be_own()? {
                return Err(foreign());
            }
            is_sure &= is_mixed || opened[0].keyed.header.stamp == newest.claims.stamp;
        }

        let named = winner.copy.root.header;
        let rank = |Opened { keyed, .. }: &Opened| {
            let header = &keyed.header;
            // A change of keys writes the first place first, so this is no crash in the middle of one.
            let beats_newer = header.stamp == named
                && self.newest_place != HEADER_BLOCKS[0]
                && header.slot(slot).is_some();
            let has_key = keyed.keys().any(|key| key.is_same_as(&winner.copy.key));
            (has_key, beats_newer, [header.stamp, header.based_on].contains(&named))
        };
        opened.sort_by_key(|opened| Reverse(rank(opened)));
        Ok(is_sure)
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
            access,
            &mut recovery,
        )?;
        require_complete_region(&view)?;
        let lineage = std::mem::take(&mut replayed.lineage);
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
            closed_note::write(store, None)?;
        }
        replayed.mend_logs(&view)?;
        let torn = replayed.torn.clone();
        for region in view.regions() {
            // A sparse copy of the store has lost its allocation. On a full disk, open anyway.
            let reserved = region.store.reserve(0, view.geometry.fixed_blocks());
            if let Err(error) = reserved.and_then(|()| region.reserve_fixed()) {
                recovery.warnings.push(error.to_string());
            }
        }
        let volume = Volume::assemble(host, header, view, replayed, recovery, access)?;
        volume.resume(&torn)?;
        volume.torn.lock().clear();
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
        let Some(Verdict { winner, is_sure }) = self.best_root(self.number, &self.store)? else {
            let problem = "both copies of the volume's root are damaged; restore a backup";
            return Err(Error::damaged(problem));
        };
        let (own, root) = ((self.number, &*self.store), &winner.copy.root);
        if !(is_sure && self.is_sure) {
            let finding = "the two copies of the volume's header or root disagree, and neither is \
                           shown to be the right one; blocks of another volume or copy may have \
                           been written over it";
            if !access.read_only && !access.salvage {
                return Err(Error::damaged(format!(
                    "{finding}; nothing was written, so see what `flexcrypt export` gives, then \
                     keep that with `flexcrypt check --repair --force`, or restore a backup"
                )));
            }
            recovery.warnings.push(finding.to_owned());
        } else if copies::count_bad(own, &self.header, root, &*self.metadata_crypt)?.all > 0 {
            let remedy =
                if access.read_only { "opening for writing mends it" } else { "it is now mended" };
            recovery
                .warnings
                .push(format!("one copy of the header or the root was damaged; {remedy}"));
        }
        Ok(winner.copy)
    }

    /// The better of a store's roots, if our keys open either.
    pub(super) fn best_root(&self, number: StoreId, store: &Arc<Store>) -> Result<Option<Verdict>> {
        let places = RootBytes::read_both(store)?;
        let candidates = places.each_ref().map(|place| {
            Some(self.candidate(place.open(&self.header, &*self.metadata_crypt)?, number, store))
        });
        match arbitrate(candidates)? {
            Some(verdict) if verdict.is_sure => Ok(Some(verdict)),
            doubtful => RootBytes::require_readable(places).map(|()| doubtful),
        }
    }

    pub(super) fn candidate(
        &self,
        copy: RootCopy,
        number: StoreId,
        store: &Arc<Store>,
    ) -> Candidate {
        Candidate::new(copy, &self.header, (number, store), (&*self.host, &self.metadata_crypt))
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
        let version = self.log.lock().head.version;
        if self.view().root.closed_at_version > version {
            // Salvage has given up on the commits that the root still counts on.
            self.replace_root(|view| {
                view.root.closed_at_version = version;
                Ok(())
            })?;
        }
        // Now, since the next commit hides that these were never verified.
        for (done, &(_, nugget)) in torn.iter().enumerate() {
            match self.refresh(nugget, Goal { heal: true, ..Goal::default() }) {
                Err(error) if error.kind() == ErrorKind::NoSpace || error.is_unreadable() => {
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
