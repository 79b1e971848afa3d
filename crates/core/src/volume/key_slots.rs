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

use super::{Volume, copies};
use crate::format::header::{FilledSlot, KEY_SLOTS, KeyedHeader, Wrapped};
use crate::format::layout::HEADER_BLOCKS;
use crate::keys::{RegionKey, VolumeKey};
use crate::{Error, ErrorKind, KeySlot, Result, SlotKey};

impl Volume {
    /// How many key slots a volume has.
    pub const KEY_SLOTS: usize = KEY_SLOTS;

    /// The key slots in use, with their numbers.
    pub fn key_slots(&self) -> Vec<(usize, KeySlot)> {
        let header = self.header.lock();
        let slots = header.header.slots.iter().enumerate();
        slots
            .filter_map(|(number, slot)| Some((number, slot.as_ref()?.parameters.clone())))
            .collect()
    }

    /// Whether `slot_key` opens the slot with this number.
    pub fn opens_slot(&self, number: usize, slot_key: &SlotKey) -> bool {
        let (view, header) = (self.view(), self.header.lock().clone());
        let slot = header.header.slots.get(number).and_then(Option::as_ref);
        slot.is_some_and(|slot| slot.wrapped.open(&*view.metadata_crypt, slot_key).is_some())
    }

    /// Fills, replaces or empties a key slot, all at once. Emptying the last one leaves the volume
    /// usable until it is closed, and then never again.
    ///
    /// # Errors
    /// If there is no such slot, its parameters are out of bounds, or the store fails.
    pub fn set_key_slot(&self, number: usize, content: Option<(&KeySlot, &SlotKey)>) -> Result<()> {
        if number >= KEY_SLOTS {
            return Err(Error::invalid(format!("key slots are numbered 0 to {}", KEY_SLOTS - 1)));
        }
        let _admin = self.admin.lock();
        // Otherwise a rekey that failed half way would count as begun after this slot went.
        self.finish_key_change()?;
        let view = self.view();
        self.change_header(|keyed| {
            let fill =
                |content| FilledSlot::new(&*self.host, &*view.metadata_crypt, content, &keyed.key);
            keyed.header.slots[number] = content.map(fill).transpose()?;
            Ok(())
        })
    }

    /// Replaces the volume key and every key below it, and starts the sweep that re-encrypts the
    /// data. Only the slots in `kept`, given by number and key, remain. If such a sweep is under way
    /// already, this joins it.
    ///
    /// # Errors
    /// If a key does not open its slot, none is kept, the slots changed since the sweep that is
    /// under way began, or the store fails.
    pub fn rekey(&self, kept: &[(usize, &SlotKey)]) -> Result<()> {
        let _admin = self.admin.lock();
        if kept.is_empty() || !kept.iter().all(|&(number, key)| self.opens_slot(number, key)) {
            return Err(Error::new(
                ErrorKind::WrongSecret,
                "a slot that is to be kept does not open",
            ));
        }
        self.finish_key_change()?;
        let view = self.view();
        if view.root.regions.iter().flatten().any(|region| region.old_key.is_some()) {
            let same_slots = self
                .key_slots()
                .iter()
                .all(|(number, _)| kept.iter().any(|kept| kept.0 == *number));
            if same_slots && self.can_join_rekey() {
                return Ok(());
            }
            // Whoever held a slot that has gone since may know the keys which that sweep moves to.
            let problem = "an earlier rekey, for other key slots, is still under way; \
                           finish it with `flexcrypt sweep --wait`, then rekey again";
            return Err(Error::new(ErrorKind::InUse, problem));
        }
        self.compact()?;

        let key = VolumeKey::random(&*self.host)?;
        self.replace_header(|keyed| {
            let (host, crypt) = (&*self.host, &*view.metadata_crypt);
            for (number, slot) in keyed.header.slots.iter_mut().enumerate() {
                let content = slot.as_ref().zip(kept.iter().find(|kept| kept.0 == number));
                let refill = |(slot, kept): (&FilledSlot, &(usize, &SlotKey))| {
                    FilledSlot::new(host, crypt, (&slot.parameters, kept.1), &key)
                };
                *slot = content.map(refill).transpose()?;
            }
            keyed.header.old_key =
                Some(Wrapped::new(host, crypt, &key.succession_key(), &keyed.key)?);
            keyed.old_key = Some(std::mem::replace(&mut keyed.key, Arc::new(key)));
            Ok(())
        })?;
        self.finish_key_change()
    }

    /// Whether a rekey is under way, and no key slot has gone since it began.
    pub fn can_join_rekey(&self) -> bool {
        let root = &self.view().root;
        root.regions.iter().flatten().any(|region| region.old_key.is_some())
            && root.header.version <= root.rekeyed_header_version
    }

    /// Brings the root up to the header. The caller holds the admin lock.
    pub(super) fn finish_key_change(&self) -> Result<()> {
        let keyed = self.header.lock().clone();
        if !Arc::ptr_eq(&keyed.key, &self.view().key) {
            // Commits are sealed under the root's key, so none may follow the old root.
            let _writers = self.quiesce()?;
            self.replace_root(|view| {
                view.key = Arc::clone(&keyed.key);
                view.root.header = keyed.header.stamp;
                // The next change of the header is the one that forgets the old key.
                view.root.rekeyed_header_version = keyed.header.stamp.version + 1;
                for region in view.root.regions.iter_mut().flatten() {
                    let key = Arc::new(RegionKey::random(&*self.host)?);
                    region.old_key = Some(std::mem::replace(&mut region.key, key));
                    region.key_generation = region.key_generation.wrapping_add(1);
                }
                view.root.start_sweep(0..self.geometry.nugget_count(view.root.size_bytes), false);
                Ok(())
            })?;
            self.host.work_ready();
        }
        let view = self.view();
        if keyed.old_key.is_some() || keyed.header.size_bytes != view.root.size_bytes {
            self.change_header(|_| Ok(()))
        } else if keyed.header.stamp != view.root.header {
            self.amend(|view| {
                view.root.header = keyed.header.stamp;
                Ok(())
            })
        } else {
            Ok(())
        }
    }

    /// Writes a new header, and then a root that refuses the older ones. The caller holds the admin
    /// lock.
    pub(super) fn change_header(
        &self,
        change: impl FnOnce(&mut KeyedHeader) -> Result<()>,
    ) -> Result<()> {
        let before = self.header.lock().header.slots.clone();
        self.replace_header(change)?;
        let header = self.header.lock().header.clone();
        let stamp = header.stamp;
        let none_gone =
            before.iter().zip(&header.slots).all(|(old, new)| old.is_none() || old == new);
        self.amend(|view| {
            // A new size or a further slot leaves a rekey as good as it was.
            if none_gone && view.root.rekeyed_header_version + 1 == stamp.version {
                view.root.rekeyed_header_version = stamp.version;
            }
            view.root.header = stamp;
            Ok(())
        })
    }

    fn replace_header(&self, change: impl FnOnce(&mut KeyedHeader) -> Result<()>) -> Result<()> {
        self.state.lock().check_writable()?;
        let (view, mut keyed) = (self.view(), self.header.lock().clone());
        if Arc::ptr_eq(&keyed.key, &view.key) {
            (keyed.old_key, keyed.header.old_key) = (None, None);
        }
        keyed.header.size_bytes = view.root.size_bytes;
        keyed.header.stamp = keyed.header.stamp.next(&*self.host)?;
        keyed.header.based_on = view.root.header;
        change(&mut keyed)?;
        // After a failure nobody knows which header the next open will find.
        self.or_stop(self.on_each_store(&view, |id, store| {
            copies::write_in_turn(store, HEADER_BLOCKS, &keyed.block_for(id))
        }))?;
        if view.store_down().is_some() {
            tracing::warn!("the store that is out of use keeps its old key slots");
        }
        *self.header.lock() = keyed;
        Ok(())
    }
}
