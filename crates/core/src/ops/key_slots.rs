//! Changing key slots, and replacing every key.
//!
//! A change goes to the header first and is then named by the root, so that the old header is
//! refused from then on. Replacing the volume key takes three steps, and an open for writing
//! finishes those that a crash left undone:
//!
//! 1. The header gets the new key, with the old one wrapped under it.
//! 2. With the log empty, the root is sealed under the new key and gets new region keys.
//! 3. The header forgets the old key. A sweep then moves the data to the new region keys.

use std::sync::Arc;

use super::resize;
use crate::crypto::{RegionKey, VolumeKey};
use crate::engine::Engine;
use crate::format::{FilledSlot, Identities, KEY_SLOTS, KeyedHeader, Wrapped};
use crate::{Error, ErrorKind, KeySlot, Result, SlotKey};

pub(crate) fn key_slots(engine: &Engine) -> Vec<(usize, KeySlot)> {
    engine.roots.header().header.key_slots().collect()
}

pub(crate) fn opens_slot(engine: &Engine, number: usize, slot_key: &SlotKey) -> bool {
    let (view, header) = (engine.view(), engine.roots.header());
    let slot = header.header.slots.get(number).and_then(Option::as_ref);
    slot.is_some_and(|slot| slot.wrapped.open(&*view.metadata_crypt, slot_key).is_some())
}

pub(crate) fn set_key_slot(
    engine: &Engine,
    number: usize,
    content: Option<(&KeySlot, &SlotKey)>,
) -> Result<()> {
    if number >= KEY_SLOTS {
        return Err(Error::invalid(format!("key slots are numbered 0 to {}", KEY_SLOTS - 1)));
    }
    let _admin = engine.lock_admin();
    // Otherwise a rekey that failed half way would count as begun after this slot went.
    finish_key_change(engine)?;
    let view = engine.view();
    change_header(engine, |keyed| {
        let fill =
            |content| FilledSlot::new(&*engine.host, &*view.metadata_crypt, content, &keyed.key);
        keyed.header.slots[number] = content.map(fill).transpose()?;
        let problem = "the header has no room for this key slot, as TPM and Tang slots are large; \
                       remove a slot first";
        if keyed.header.fits() { Ok(()) } else { Err(Error::invalid(problem)) }
    })
}

/// Gives the volume the fingerprint of its present key. It still answers to the one before.
pub(crate) fn renew_fingerprint(engine: &Engine) -> Result<()> {
    let _admin = engine.lock_admin();
    finish_key_change(engine)?;
    engine.update_root(|view| {
        let (new, old) = (view.key.identity(), view.root.identities.all(&view.key).remove(0));
        if new.fingerprint() != old.fingerprint() {
            view.root.identities = Identities(vec![Arc::new(new), old]);
        }
        Ok(())
    })
}

pub(crate) fn rekey(engine: &Engine, kept: &[(usize, &SlotKey)]) -> Result<()> {
    let _admin = engine.lock_admin();
    if kept.is_empty() || !kept.iter().all(|&(number, key)| opens_slot(engine, number, key)) {
        return Err(Error::new(ErrorKind::WrongSecret, "a slot that is to be kept does not open"));
    }
    finish_key_change(engine)?;
    let view = engine.view();
    if view.root.regions().any(|region| region.old_key.is_some()) {
        let same_slots =
            key_slots(engine).iter().all(|(number, _)| kept.iter().any(|kept| kept.0 == *number));
        if same_slots && can_join_rekey(engine) {
            return Ok(());
        }
        // Whoever held a slot that has gone since may know the keys which that sweep moves to.
        let problem = "an earlier rekey, for other key slots, is still under way; \
                           finish it with `flexcrypt sweep --wait`, then rekey again";
        return Err(Error::new(ErrorKind::InUse, problem));
    }
    resize::compact(engine)?;

    let key = VolumeKey::random(&*engine.host)?;
    engine.roots.replace_header(|keyed| {
        let (host, crypt) = (&*engine.host, &*view.metadata_crypt);
        for (number, slot) in keyed.header.slots.iter_mut().enumerate() {
            let content = slot.as_ref().zip(kept.iter().find(|kept| kept.0 == number));
            let refill = |(slot, kept): (&FilledSlot, &(usize, &SlotKey))| {
                FilledSlot::new(host, crypt, (&slot.parameters, kept.1), &key)
            };
            *slot = content.map(refill).transpose()?;
        }
        keyed.header.old_key = Some(Wrapped::new(host, crypt, &key.succession_key(), &keyed.key)?);
        keyed.old_key = Some(std::mem::replace(&mut keyed.key, Arc::new(key)));
        Ok(())
    })?;
    finish_key_change(engine)
}

pub(crate) fn can_join_rekey(engine: &Engine) -> bool {
    let root = &engine.view().root;
    root.regions().any(|region| region.old_key.is_some())
        && root.header.version <= root.rekeyed_header_version
}

/// Brings the root up to the header. The caller holds the admin lock.
pub(crate) fn finish_key_change(engine: &Engine) -> Result<()> {
    let keyed = engine.roots.header();
    if !Arc::ptr_eq(&keyed.key, &engine.view().key) {
        // Commits are sealed under the root's key, so none may follow the old root.
        let _writers = engine.checkpointer.quiesce()?;
        engine.roots.replace(|view| {
            // A boot table has the fingerprint, so that outlasts the key that it came from.
            view.root.identities = Identities(view.root.identities.all(&view.key));
            view.key = Arc::clone(&keyed.key);
            view.root.header = keyed.header.stamp;
            // The next change of the header is the one that forgets the old key.
            view.root.rekeyed_header_version = keyed.header.stamp.version + 1;
            for region in view.root.regions.iter_mut().flatten() {
                let key = Arc::new(RegionKey::random(&*engine.host)?);
                region.old_key = Some(std::mem::replace(&mut region.key, key));
                region.key_generation = region.key_generation.wrapping_add(1);
            }
            view.root.start_sweep(view.swept_nuggets(), false);
            Ok(())
        })?;
        engine.host.work_ready();
    }
    let view = engine.view();
    if keyed.old_key.is_some() || keyed.header.size_bytes != view.root.size_bytes {
        change_header(engine, |_| Ok(()))
    } else if keyed.header.stamp != view.root.header {
        engine.update_root(|view| {
            view.root.header = keyed.header.stamp;
            Ok(())
        })
    } else {
        Ok(())
    }
}

/// Writes a new header, and then a root that refuses the older ones. The caller holds the admin
/// lock.
pub(crate) fn change_header(
    engine: &Engine,
    change: impl FnOnce(&mut KeyedHeader) -> Result<()>,
) -> Result<()> {
    let before = engine.roots.header().header.slots;
    engine.roots.replace_header(change)?;
    let header = engine.roots.header().header;
    let stamp = header.stamp;
    let none_gone = before.iter().zip(&header.slots).all(|(old, new)| old.is_none() || old == new);
    engine.update_root(|view| {
        // A new size or a further slot leaves a rekey as good as it was.
        if none_gone && view.root.rekeyed_header_version + 1 == stamp.version {
            view.root.rekeyed_header_version = stamp.version;
        }
        view.root.header = stamp;
        Ok(())
    })
}

pub(crate) fn set_multi_host(engine: &Engine, is_on: bool) -> Result<()> {
    let _admin = engine.lock_admin();
    if engine.roots.header().header.is_multi_host == is_on {
        return Ok(());
    }
    change_header(engine, |keyed| {
        keyed.header.is_multi_host = is_on;
        Ok(())
    })
}
