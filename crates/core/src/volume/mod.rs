//! The public face of the engine. It has the documentation, and no logic.

mod health;
mod manage;
mod snapshots;

use std::sync::Arc;

use crate::engine::Engine;
use crate::open::create;
use crate::open::unlock::Unlocked;
use crate::ops::{close, revert, snapshot, switching};
use crate::units::{ByteOffset, CryptId};
use crate::{
    Access, BlockDevice, Deferral, Extent, Format, Hold, Host, KeySlot, PlannedRead, PlannedWrite,
    Recovery, Result, SlotKey, Watch,
};

/// An open volume. Any number of threads can use it at once.
///
/// Dropping it is like a crash: what was flushed is kept. Call [`close`](Self::close) first.
pub struct Volume {
    engine: Engine,
    recovery: Recovery,
}

impl Unlocked {
    /// Finds the newest state that the store holds. After a crash that means replaying the
    /// journal, which happens in memory and so works read-only too.
    ///
    /// # Errors
    /// If the root or the journal is damaged, the volume is older than its counter, or the device
    /// or the counter fails.
    pub fn open(self, access: &Access) -> Result<Volume> {
        self.recover(access).map(|(engine, recovery)| Volume { engine, recovery })
    }
}

impl Volume {
    /// Makes an empty volume on `device`, over whatever it holds, growing it if need be.
    ///
    /// # Errors
    /// If the format or the slot is not valid, which is found before anything is written, or if
    /// the device fails.
    pub fn create(
        device: Arc<dyn BlockDevice>,
        host: Arc<dyn Host>,
        format: &Format,
        slot: &KeySlot,
        slot_key: &SlotKey,
        access: &Access,
    ) -> Result<Self> {
        let engine = create::create(device, host, format, slot, slot_key, access)?;
        Ok(Self { engine, recovery: Recovery::default() })
    }

    /// The size that clients see.
    pub fn size_bytes(&self) -> u64 {
        self.engine.current.size_bytes()
    }

    /// Random, fixed at create, and shared by copies.
    pub fn volume_id(&self) -> [u8; 16] {
        self.engine.volume_id
    }

    /// The size of a nugget.
    pub fn nugget_bytes(&self) -> u32 {
        self.engine.geometry.nugget_bytes()
    }

    /// The room for a crypt's extra bytes, per flake.
    pub fn extra_room_bytes(&self) -> usize {
        self.engine.geometry.extra_room_bytes()
    }

    /// Whether the volume refuses writes.
    pub fn is_read_only(&self) -> bool {
        self.engine.gate.is_shut()
    }

    /// What opening the volume found.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// The reads and writes since the volume was opened. It is cheap, and lets a host see when
    /// clients are busy.
    pub fn requests_served(&self) -> u64 {
        let counts = self.engine.requests.counts();
        counts.reads + counts.writes
    }

    /// Fills `buffer` with what was last written there; unwritten space reads as zeros.
    ///
    /// # Errors
    /// If the range reaches past the end, the store fails, or a flake in the range is damaged.
    /// `buffer` then holds no unverified byte.
    pub fn read(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        self.image(None).read(offset_bytes, buffer)
    }

    /// Loads the tree pages for the start of a range, so that reads of it need only their data.
    ///
    /// # Errors
    /// If the range reaches past the end or the store fails.
    pub fn prefetch(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.engine.reader.prefetch(ByteOffset(offset_bytes), length_bytes)
    }

    /// Which parts of a range are written, from its start. The extents may end before the range
    /// does; there are at most `max_extents`, and at least one unless the range is empty.
    ///
    /// # Errors
    /// If the range reaches past the end, the store fails or the tree is damaged.
    pub fn extents(
        &self,
        offset_bytes: u64,
        length_bytes: u64,
        max_extents: usize,
    ) -> Result<Vec<Extent>> {
        self.image(None).extents(offset_bytes, length_bytes, max_extents)
    }

    /// Writes `data`, which is durable after the next [`flush`](Self::flush).
    ///
    /// Up to 1 MiB is all or nothing, whether the write fails or the power does. More is cut into
    /// such pieces, which are written in order.
    ///
    /// # Errors
    /// If the range reaches past the end, the volume is read-only, the store fails, or the write
    /// covers only part of a damaged flake.
    pub fn write(&self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        snapshot::with_space(&self.engine, || {
            self.engine.writer.write(ByteOffset(offset_bytes), data, None)
        })
    }

    /// Like [`write`](Self::write), but seals in place, which saves a copy and leaves garbage in
    /// `data`.
    ///
    /// # Errors
    /// As `write`.
    pub fn write_scratch(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()> {
        self.write_in_place(ByteOffset(offset_bytes), data, None)
    }

    /// Like [`write_scratch`](Self::write_scratch), but under `crypt`, which the flakes then keep
    /// until they are next written or trimmed. A pin outranks it.
    ///
    /// # Errors
    /// As `write`, and if the crypt is unknown or does not fit the volume.
    pub fn write_scratch_as(&self, offset_bytes: u64, data: &mut [u8], crypt: &str) -> Result<()> {
        let crypt = switching::crypt_id(&self.engine, crypt)?;
        self.write_in_place(ByteOffset(offset_bytes), data, Some(crypt))
    }

    fn write_in_place(
        &self,
        offset: ByteOffset,
        data: &mut [u8],
        crypt: Option<CryptId>,
    ) -> Result<()> {
        // A second try needs the plaintext.
        if snapshot::can_free_space(&self.engine) {
            return snapshot::with_space(&self.engine, || {
                self.engine.writer.write(offset, data, crypt)
            });
        }
        revert::finish_before_write(&self.engine)?;
        self.engine.writer.write_in_place(offset, data, crypt)
    }

    /// The first step of a read whose transfers the caller makes. It never waits, and gives nothing
    /// if only [`read`](Self::read) will do.
    pub fn plan_read(&self, offset_bytes: u64, length: usize) -> Option<PlannedRead> {
        self.image(None)
            .source()
            .is_none()
            .then(|| self.engine.reader.plan(ByteOffset(offset_bytes), length))?
    }

    /// The first step of a write whose transfers the caller makes, under `crypt` if that is given.
    /// It never waits, and seals `data` in place unless it defers.
    ///
    /// # Errors
    /// If the volume's metadata makes no sense.
    pub fn plan_write(
        &self,
        offset_bytes: u64,
        data: &mut [u8],
        crypt: Option<&str>,
    ) -> Result<Result<PlannedWrite, Deferral>> {
        match crypt.map(|name| switching::known_crypt_id(&self.engine, name)) {
            Some(None) => Ok(Err(Deferral::Unsuited)),
            _ if snapshot::can_free_space(&self.engine) => Ok(Err(Deferral::Unsuited)),
            chosen => self.engine.writer.plan(ByteOffset(offset_bytes), data, chosen.flatten()),
        }
    }

    /// Whether all writes have to wait just now, as during a [hold](Self::hold_writes).
    pub fn are_writes_held(&self) -> bool {
        self.engine.ranges.is_all_wanted()
    }

    /// Makes a range read as zeros, all or nothing at any length. The whole flakes in it go back to
    /// the store at the next checkpoint.
    ///
    /// # Errors
    /// As [`write`](Self::write).
    pub fn zero(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        snapshot::with_space(&self.engine, || {
            self.engine.writer.zero(ByteOffset(offset_bytes), length_bytes)
        })
    }

    /// Stores zeros in the unwritten flakes that a range touches. The content stays the same, but
    /// the range then has its space, so that writing there needs none from the host.
    ///
    /// # Errors
    /// As [`write`](Self::write).
    pub fn allocate(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        snapshot::with_space(&self.engine, || {
            self.engine.writer.allocate(ByteOffset(offset_bytes), length_bytes)
        })
    }

    /// Makes durable every write that returned before this call, on any thread.
    ///
    /// # Errors
    /// If the store fails. After a failed sync the volume takes no more writes.
    pub fn flush(&self) -> Result<()> {
        self.engine.requests.count_flush();
        self.engine.commit()
    }

    /// Does one short slice of background work, and says whether more is waiting.
    ///
    /// # Errors
    /// If the store fails. Nothing is lost, and a later call tries again.
    pub fn step(&self) -> Result<bool> {
        self.engine.checkpointer.step()
    }

    /// Call this every few seconds. It commits writes that nobody flushed, and starts a checkpoint
    /// when there are trims to hand to the store or the volume is idle.
    ///
    /// # Errors
    /// As [`flush`](Self::flush).
    pub fn tick(&self) -> Result<()> {
        if self.is_read_only() {
            return Ok(());
        }
        self.engine.commit().map(|()| self.engine.checkpointer.tick())
    }

    /// Makes every earlier write durable and folds it into the tree.
    ///
    /// # Errors
    /// If the volume is read-only or the store fails.
    pub fn checkpoint(&self) -> Result<()> {
        self.engine.checkpointer.run()
    }

    /// Moves the counter, if there is one, to the newest durable commit.
    ///
    /// # Errors
    /// If the counter fails, which can be tried again, or another copy of the volume has moved it,
    /// which makes this one read-only.
    pub fn advance_counter(&self) -> Result<()> {
        self.engine.advance_counter()
    }

    /// Starts noting changes.
    pub fn watch(&self) -> Watch<'_> {
        Watch::new(&self.engine)
    }

    /// Holds the content still, and makes it durable. Until the hold is dropped, the calling thread
    /// must only read.
    ///
    /// # Errors
    /// As [`flush`](Self::flush), unless the volume is read-only.
    pub fn hold_writes(&self) -> Result<Hold<'_>> {
        Hold::new(&self.engine)
    }

    /// Overwrites every copy of every key, in both stores, and frees the counter. The data is gone
    /// for good, and this handle reads and writes no more.
    ///
    /// # Errors
    /// If the volume is read-only, or a store is out of reach or fails. What could be destroyed is.
    pub fn erase(&self) -> Result<()> {
        close::erase(&self.engine)
    }

    /// Makes every write durable and empties the journal. Later writes are refused.
    ///
    /// # Errors
    /// If the store fails. Whatever was flushed is still there at the next open.
    pub fn close(&self) -> Result<()> {
        close::close(&self.engine)
    }
}
