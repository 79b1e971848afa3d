//! The methods with which a host watches over a volume's stores.

use std::sync::Arc;

use super::Volume;
use crate::format::HEALTH_NOTE_BLOCK;
use crate::open::rejoin;
use crate::ops::{key_slots, mirror, status};
use crate::units::BLOCK_BYTES;
use crate::{BlockDevice, Result, StoreReport};

impl Volume {
    /// Where each store has a block for the host's record of faults. The engine never reads it.
    pub const HEALTH_NOTE_OFFSET: u64 = HEALTH_NOTE_BLOCK.0 * BLOCK_BYTES as u64;
    /// The same for the host's claim on a store that several machines can reach.
    pub const HEARTBEAT_OFFSET: u64 = Self::HEALTH_NOTE_OFFSET + BLOCK_BYTES as u64;

    /// The volume's stores. Each error is counted in one report only. This never waits.
    pub fn take_store_reports(&self) -> Vec<StoreReport> {
        status::take_store_reports(&self.engine)
    }

    /// Writes that record to the stores in use, unless the volume is closed or was opened so. A
    /// failure is ignored.
    pub fn write_health_note(&self, note: &[u8; BLOCK_BYTES]) {
        let _log = self.engine.log.lock();
        let view = self.engine.view();
        for (_, store) in view.stores().filter(|_| !self.engine.gate.is_closed()) {
            store.write_hint(HEALTH_NOTE_BLOCK, note);
        }
    }

    /// Why a volume that was opened for writing has stopped taking writes, if it has.
    pub fn failure(&self) -> Option<String> {
        self.engine.gate.reason().filter(|_| !self.engine.gate.is_closed())
    }

    /// Starts to refill the store that is out of use, which is now to be found on `device`.
    ///
    /// # Errors
    /// If that may hold anything but an earlier state of this volume, the other region has damage
    /// on record, or a store fails.
    pub fn rejoin(&self, device: Arc<dyn BlockDevice>) -> Result<()> {
        rejoin::rejoin(&self.engine, device)
    }

    /// Has the volume know its stores by what `renamed` makes of their present addresses.
    ///
    /// # Errors
    /// If there are not two stores in use, an address is too long, or `renamed` or a store fails.
    pub fn rename_stores(&self, renamed: &dyn Fn(&str) -> Result<String>) -> Result<()> {
        mirror::rename_stores(&self.engine, renamed)
    }

    /// Sets or clears [`HeaderClaims::is_multi_host`](crate::HeaderClaims::is_multi_host).
    ///
    /// # Errors
    /// If the volume takes no writes, or a store fails.
    pub fn set_multi_host(&self, is_on: bool) -> Result<()> {
        key_slots::set_multi_host(&self.engine, is_on)
    }
}
