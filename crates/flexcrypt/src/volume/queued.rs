//! What FlexCrypt's servers need to keep many requests in flight from one thread.

use std::time::Duration;

use flexcrypt_core::{Deferral, PlannedRead, PlannedWrite};

use crate::{Result, Volume};

#[doc(hidden)]
impl Volume {
    /// Moves the stores to direct I/O where that works, and says whether any moved. The queue handle
    /// of such a store is its [`File`](std::fs::File).
    pub fn bypass_page_cache(&self) -> bool {
        self.host.stores.bypass_page_cache()
    }

    /// The first step of a read. It never waits.
    pub fn plan_read(&self, offset_bytes: u64, length: usize) -> Option<PlannedRead> {
        self.open_engine().ok()?.plan_read(offset_bytes, length)
    }

    /// The first step of a write. It never waits, and seals `data` in place unless it defers.
    pub fn plan_write(
        &self,
        offset_bytes: u64,
        data: &mut [u8],
        cipher: Option<&str>,
    ) -> Result<Result<PlannedWrite, Deferral>> {
        self.open_engine()?.plan_write(offset_bytes, data, cipher)
    }

    /// Counts the transfers of a plan towards the [latency](Self::store_latency) of the stores.
    pub fn note_store_time(&self, elapsed: Duration) {
        self.host.stopwatch.add_request(elapsed);
    }

    /// Whether all writes have to wait just now, as at the end of an export.
    pub fn are_writes_held(&self) -> bool {
        self.engine().is_ok_and(|engine| engine.are_writes_held())
    }
}
