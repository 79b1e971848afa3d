//! Forward and Selective switching: saying which crypt belongs where.
//!
//! These calls only change the root. New writes obey at once; what is already written is converted
//! by reads and sweeps.

use std::ops::Range;

use super::Volume;
use crate::format::root::{MAX_CRYPTS, RegionState};
use crate::format::settings::{MAX_AHEAD, MAX_PINS, ReadRule};
use crate::units::{CryptId, bytes_of};
use crate::view::{View, requested_crypt};
use crate::{Error, Result, Switch};

impl Volume {
    /// Changes the crypt of the region that serves reads. If a complete mirror has that crypt
    /// already, the mirror serves reads from now on instead.
    ///
    /// # Errors
    /// If the crypt is unknown or does not fit the volume, or the store fails.
    pub fn switch(&self, switch: &Switch) -> Result<()> {
        if switch.ahead > MAX_AHEAD {
            return Err(Error::invalid(format!(
                "reads can look at most {MAX_AHEAD} nuggets ahead"
            )));
        }
        self.change_settings(|view| {
            let crypt = self.intern(view, &switch.cipher)?;
            let was = view.primary();
            let takes_over = |region: &crate::region::Region<'_>| {
                region.root.crypt == crypt && region.root.state == RegionState::Complete
            };
            let serving = [was].into_iter().chain(view.regions()).find(takes_over).unwrap_or(was);
            let (id, changed) = (serving.id, serving.root.crypt != crypt);
            let root = &mut view.root;
            root.primary = id;
            root.region_mut(id).crypt = crypt;
            root.read_rule = ReadRule { on_read: switch.on_read, ahead: switch.ahead };

            let converging = root.sweep.as_ref().is_some_and(|sweep| sweep.converge);
            if switch.converge && (changed || !converging) {
                root.start_sweep(0..self.geometry.nugget_count(root.size_bytes), true);
            } else if let Some(sweep) = root.sweep.clone().filter(|_| changed && converging) {
                // Nobody asked to converge on this crypt, but the sweep may have other work.
                root.sweep = None;
                root.start_sweep(sweep.cursor..sweep.nuggets.end, false);
            }
            Ok(())
        })
    }

    /// Keeps a range under one crypt, in every region and whatever a write asks for. A sweep
    /// converts what is written there already.
    ///
    /// # Errors
    /// If the range is not whole flakes inside the volume, the crypt is unknown or does not fit,
    /// the table is full, or the store fails.
    pub fn pin(&self, offset_bytes: u64, length_bytes: u64, crypt: &str) -> Result<()> {
        self.change_settings(|view| {
            let flakes = self.whole_flakes(offset_bytes, length_bytes)?;
            let crypt = self.intern(view, crypt)?;
            set_pins(view, flakes.clone(), Some(crypt))?;
            view.root.start_sweep(self.geometry.nuggets_of(&flakes), false);
            Ok(())
        })
    }

    /// Lifts any pins in a range. Its data keeps its crypt until it is written, read or swept.
    ///
    /// # Errors
    /// As [`pin`](Self::pin): cutting a pin in two needs room in the table.
    pub fn unpin(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.change_settings(|view| {
            set_pins(view, self.whole_flakes(offset_bytes, length_bytes)?, None)
        })
    }

    pub(super) fn crypt_id(&self, name: &str) -> Result<CryptId> {
        let view = self.view();
        if let Some(id) = view.root.crypt_id(name).filter(|&id| view.crypt(id).is_ok()) {
            return Ok(id);
        }
        let (_admin, mut id) = (self.admin.lock(), CryptId::default());
        self.amend(|view| self.intern(view, name).map(|interned| id = interned))?;
        Ok(id)
    }

    /// Finds a crypt in the volume's table, or adds it.
    pub(super) fn intern(&self, view: &mut View, name: &str) -> Result<CryptId> {
        let crypt = requested_crypt(&*self.host, name, self.geometry.extra_room_bytes())?;
        if let Some(id) = view.root.crypt_id(name) {
            view.crypts[usize::from(id.0)] = Some(crypt);
            return Ok(id);
        }
        if view.crypts.len() >= MAX_CRYPTS {
            return Err(Error::invalid(format!(
                "a volume can use {MAX_CRYPTS} different ciphers in its life; pick one that it has used"
            )));
        }
        view.root.crypt_names.push(name.to_owned());
        view.crypts.push(Some(crypt));
        Ok(CryptId(view.crypts.len() as u8 - 1))
    }

    fn change_settings(&self, change: impl FnOnce(&mut View) -> Result<()>) -> Result<()> {
        let _admin = self.admin.lock();
        let outcome = self.amend(change);
        // A write that began under the old settings must end before a sweep looks for its flakes.
        drop(self.ranges.lock_all());
        self.host.work_ready();
        outcome
    }

    fn whole_flakes(&self, offset_bytes: u64, length_bytes: u64) -> Result<Range<u64>> {
        let flakes = self.flakes_of(offset_bytes, length_bytes)?;
        if length_bytes == 0 || bytes_of(flakes.end - flakes.start) != length_bytes {
            return Err(Error::invalid(format!(
                "a pin covers whole 4 KiB blocks; the nearest range is {} bytes at {}",
                bytes_of((flakes.end - flakes.start).max(1)),
                bytes_of(flakes.start)
            )));
        }
        Ok(flakes)
    }
}

fn set_pins(view: &mut View, flakes: Range<u64>, crypt: Option<CryptId>) -> Result<()> {
    view.root.pins = view.root.pins.with(flakes, crypt);
    if view.root.pins.all().len() > MAX_PINS {
        return Err(Error::invalid(format!(
            "a volume has at most {MAX_PINS} pinned ranges; unpin one first"
        )));
    }
    Ok(())
}
