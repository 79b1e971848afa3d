//! Opening a volume, in stages whose types say what has been verified.

use std::cmp::Reverse;
use std::sync::Arc;

use super::freshness::Anchor;
use super::{Volume, copies, replay};
use crate::format::envelope::Sealer;
use crate::format::header::{Header, UnverifiedHeader};
use crate::format::layout::{HEADER_BLOCKS, ROOT_BLOCKS};
use crate::keys::VolumeKey;
use crate::page_cache::PageCache;
use crate::store::Store;
use crate::units::{BLOCK_BYTES, bytes_of};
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
    store: Arc<Store>,
    host: Arc<dyn Host>,
    header: Header,
    header_block: Vec<u8>,
    key: VolumeKey,
    metadata_crypt: Arc<dyn Crypt>,
}

impl Locked {
    /// Reads the header.
    ///
    /// # Errors
    /// If the device holds no volume, one of a newer format, or one with both headers damaged.
    pub fn read(device: Arc<dyn BlockDevice>, host: Arc<dyn Host>) -> Result<Self> {
        let store = Arc::new(Store::new(device));
        let store_bytes = store.size_bytes()?;
        let (mut headers, mut errors) = (Vec::new(), Vec::new());
        for place in HEADER_BLOCKS {
            let mut block = [0; BLOCK_BYTES];
            if bytes_of(place + 1) <= store_bytes {
                store.read_around_damage(place, &mut block)?;
            }
            match UnverifiedHeader::parse(&block) {
                Ok(header) => headers.push(header),
                // Half an upgrade: mending from the older copy would undo it.
                Err(error) if error.kind() == ErrorKind::NewerFormat => return Err(error),
                Err(error) => errors.push(error),
            }
        }
        if headers.is_empty() {
            let most_telling = errors.iter().position(Error::is_damage).unwrap_or(0);
            return Err(errors.swap_remove(most_telling));
        }
        headers.sort_by_key(|header| Reverse(header.claims.stamp.version));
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
                self.headers.iter().find_map(|copy| Some((copy.verify(&key)?, &copy.block)));
            match newest {
                Some((header, _)) if self.is_foreign(header, &key, &*crypt)? => {}
                Some((header, block)) if header.slot(slot).is_some() => {
                    return Ok(Unlocked {
                        store: Arc::clone(&self.store),
                        host: Arc::clone(&self.host),
                        header: header.clone(),
                        header_block: block.clone(),
                        key,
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
    /// so the roots decide which copy belongs here.
    fn is_foreign(&self, header: &Header, key: &VolumeKey, crypt: &dyn Crypt) -> Result<bool> {
        if self.headers.iter().all(|copy| copy.claims.volume_id == header.volume_id) {
            return Ok(false);
        }
        let roots = copies::read_roots(&self.store, Sealer { key, crypt }, &header.geometry)?;
        Ok(roots.iter().all(Option::is_none))
    }
}

impl Unlocked {
    /// Finds the newest state that the store holds. After a crash that means replaying the
    /// journal, which happens in memory and so works read-only too.
    ///
    /// # Errors
    /// If the root or the journal is damaged, the volume is older than its counter, or the device
    /// or the counter fails.
    pub fn open(self, access: &Access) -> Result<Volume> {
        let Self { store, host, header, header_block, key, metadata_crypt } = self;
        let geometry = header.geometry;
        if !access.read_only {
            // A killed process may have left writes that can be read and are not durable.
            store.sync()?;
        }
        let store_bytes = store.size_bytes()?;
        if store_bytes < bytes_of(geometry.fixed_blocks()) {
            return Err(truncated(store_bytes, bytes_of(geometry.fixed_blocks())));
        }

        let mut recovery = Recovery::default();
        let roots =
            copies::read_roots(&store, Sealer { key: &key, crypt: &*metadata_crypt }, &geometry)?;
        let copy_is_bad = roots.iter().any(Option::is_none)
            || !copies::differing(&store, HEADER_BLOCKS, &header_block)?.is_empty();
        let newest =
            roots.into_iter().flatten().max_by_key(|copy| copy.root.stamp.version).ok_or_else(
                || Error::damaged("both copies of the volume's root are damaged; restore a backup"),
            )?;
        if !header.stamp.satisfies(&newest.root.header) {
            return Err(Error::damaged(
                "the header is older than the rest of the volume, so it may hold removed keys; \
                 put the newer header back, or restore a backup",
            ));
        }
        if copy_is_bad {
            let remedy =
                if access.read_only { "opening for writing mends it" } else { "it is now mended" };
            recovery
                .warnings
                .push(format!("one copy of the header or the root was damaged; {remedy}"));
        }

        let view = View {
            crypts: newest.root.crypt_names.iter().map(|name| host.crypt(name)).collect(),
            root: newest.root,
            geometry,
            key: Arc::new(key),
            metadata_crypt,
            store,
            cache: Arc::new(PageCache::new(access.cache_bytes)),
        };
        let needed_bytes = bytes_of(view.primary().root.end_block());
        if store_bytes < needed_bytes {
            let error = truncated(store_bytes, needed_bytes);
            if !access.read_only {
                return Err(error);
            }
            recovery.warnings.push(error.to_string());
        }
        let link = view.root.counter.as_ref().filter(|_| access.counter != CounterPolicy::SetAside);
        let anchor = link
            .map(|link| Anchor::connect(host.counter(link)?, link, header.volume_id))
            .transpose()?;
        let mut replayed =
            replay::replay(&view, anchor.as_ref().and_then(Anchor::head), &mut recovery)?;
        let lineage = std::mem::take(&mut replayed.lineage);
        if let Some((anchor, link)) = anchor.as_ref().zip(link) {
            anchor.admit(access.counter, &link.address, &lineage)?;
        }
        replayed.log.anchor = anchor;

        if !access.read_only {
            copies::mend(&view.store, HEADER_BLOCKS, &header_block)?;
            copies::mend(&view.store, ROOT_BLOCKS, &newest.sealed)?;
            replayed.erase_dropped(&view)?;
            // A sparse copy of the store has lost its allocation. On a full disk, open anyway.
            let reserved = view.store.reserve(0, geometry.fixed_blocks());
            if let Err(error) = reserved.and_then(|()| view.primary().reserve_journal()) {
                recovery.warnings.push(error.to_string());
            }
        }
        let volume = Volume::assemble(host, header, view, replayed, recovery, access)?;
        if !access.read_only {
            volume.claim_counter(access.counter, &lineage)?;
            volume.host.work_ready();
        }
        Ok(volume)
    }
}

fn truncated(store_bytes: u64, needed_bytes: u64) -> Error {
    Error::damaged(format!(
        "the store is truncated: it has {store_bytes} bytes and the volume needs {needed_bytes} or \
         more; copy it again, or export what is left"
    ))
}
