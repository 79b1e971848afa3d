//! From an unlocked store to a running engine: find the root, replay the log, mend the copies.

use std::sync::Arc;

use super::arbitrate::{Candidate, Verdict};
use super::unlock::Unlocked;
use super::{arbitrate, replay, resume};
use crate::engine::{AttachedCounter, Engine};
use crate::format::{HEADER_BLOCKS, ROOT_BLOCKS, RegionState};
use crate::store::{RootBytes, RootCopy, Store, View, closed_note, copies, gutted};
use crate::units::StoreId;
use crate::{Access, CounterPolicy, Error, Recovery, Result};

impl Unlocked {
    pub(crate) fn recover(mut self, access: &Access) -> Result<(Engine, Recovery)> {
        let mut recovery = Recovery::default();
        let mut root = self.newest_root(access, &mut recovery)?;
        root.root.identities.insist_on(access.fingerprint.as_ref(), &root.key)?;
        let stores = self.pair(&mut root, access, &mut recovery)?;
        let Self { host, header, metadata_crypt, .. } = self;
        if ![header.header.stamp, header.header.based_on].contains(&root.root.header) {
            return Err(Error::damaged(
                "the header is older than the rest of the volume, so it may hold removed keys; \
                 put the newer header back, or restore a backup",
            ));
        }
        let (geometry, keys) = (header.header.geometry, (root.key, metadata_crypt));
        let view = View::new(&*host, (root.root, geometry), keys, stores, access.cache_bytes);
        host.admit_counter(view.root.counter.as_ref().map(|link| &*link.address))?;
        survey(&view, access, &mut recovery)?;

        let link = view.root.counter.as_ref().filter(|_| access.counter != CounterPolicy::SetAside);
        let volume_id = header.header.volume_id;
        let mut counter =
            link.map(|link| AttachedCounter::connect(&*host, link, volume_id)).transpose()?;
        let is_counted = |head| counter.as_ref().is_some_and(|counter| counter.names(head));
        let mut replayed = replay::replay(&view, is_counted, access, &mut recovery)?;
        require_complete_region(&view)?;
        let lineage = std::mem::take(&mut replayed.lineage);
        if let Some((counter, link)) = counter.as_mut().zip(link) {
            counter.learn(lineage);
            counter.admit(access.counter, &link.address)?;
        }
        replayed.start.counter = counter;
        if access.read_only {
            return Ok((Engine::new(host, header, view, replayed.start, true)?, recovery));
        }

        for (number, store) in view.stores() {
            if access.lazily {
                store.put_off_opening();
            }
            copies::mend(store, HEADER_BLOCKS, &header.block_for(number))?;
            copies::mend(store, ROOT_BLOCKS, &root.sealed)?;
            closed_note::write(store, None)?;
        }
        replayed.mend_logs(&view)?;
        let torn = replayed.start.torn.clone();
        for region in view.regions() {
            // A sparse copy of the store has lost its allocation. On a full disk, open anyway.
            if let Err(error) = region.reserve_with_log() {
                recovery.warnings.push(error.to_string());
            }
        }
        let engine = Engine::new(host, header, view, replayed.start, false)?;
        resume::resume(&engine, &torn, (access.counter, recovery.replayed_commits))?;
        Ok((engine, recovery))
    }

    fn newest_root(&self, access: &Access, recovery: &mut Recovery) -> Result<RootCopy> {
        if !access.read_only {
            // A killed process may have left writes that can be read and are not durable.
            self.store.sync()?;
        }
        let store_bytes = self.store.size_bytes()?;
        let fixed_bytes = self.header.header.geometry.fixed_blocks().end.offset_bytes();
        if store_bytes < fixed_bytes {
            return Err(gutted(store_bytes));
        }
        let Some(Verdict { winner, is_sure }) = self.best_root(self.number, &self.store)? else {
            let problem =
                "both copies of the volume's top-level metadata are damaged; restore a backup";
            return Err(Error::damaged(problem));
        };
        let (own, root) = ((self.number, &*self.store), &winner.copy.root);
        if !(is_sure && self.is_sure) {
            let finding = "the two copies of the volume's header or metadata disagree, and neither is \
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
            let remedy = if access.read_only {
                "opening for writing repairs it"
            } else {
                "it is now repaired"
            };
            recovery
                .warnings
                .push(format!("one copy of the header or metadata was damaged; {remedy}"));
        }
        Ok(winner.copy)
    }

    /// The better of a store's roots, if our keys open either.
    pub(super) fn best_root(&self, number: StoreId, store: &Arc<Store>) -> Result<Option<Verdict>> {
        let places = RootBytes::read_both(store)?;
        let candidates = places.each_ref().map(|place| {
            Some(self.candidate(place.open(&self.header, &*self.metadata_crypt)?, number, store))
        });
        match arbitrate::arbitrate(candidates)? {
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

/// Sets aside the stores that cannot be used, and warns of what will not read.
fn survey(view: &View, access: &Access, recovery: &mut Recovery) -> Result<()> {
    for region in view.root.regions() {
        let Some(store) = view.store(region.store) else { continue };
        let (store_bytes, needed_bytes) = (store.size_bytes()?, region.end_block().offset_bytes());
        if region.state == RegionState::Stale {
            store.mark_down();
        } else if store_bytes < needed_bytes {
            let error = truncated(store_bytes, needed_bytes);
            if view.can_do_without(region.store) {
                store.mark_down();
            } else if !access.read_only && access.salvage {
                store.grow_to(region.end_block())?;
            } else if !access.read_only {
                return Err(error);
            }
            recovery.warnings.push(error.to_string());
        }
        let in_use = region.usage.iter().map(|(crypt, _)| crypt).chain([region.crypt]);
        for error in in_use.filter_map(|crypt| view.flake_sealer(region).crypt(crypt).err()) {
            if !recovery.warnings.contains(&error.to_string()) {
                recovery.warnings.push(error.to_string());
            }
        }
    }
    require_complete_region(view)
}

fn require_complete_region(view: &View) -> Result<()> {
    if view.regions().any(|region| region.root.is_complete()) {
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
