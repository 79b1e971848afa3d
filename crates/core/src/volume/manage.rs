//! The methods that inspect and manage a volume. Each is a function in `ops`.

use std::ops::Range;

use super::Volume;
use crate::format::header;
use crate::ops::backup::Backup;
use crate::ops::check::ProgressCallback;
use crate::ops::image::Visit;
use crate::ops::restore::LockedBackup;
use crate::ops::{
    check, counter, key_slots, lineage, mirror, repair, resize, status, strays, sweep, switching,
};
use crate::units::ByteOffset;
use crate::{
    CheckReport, CounterLink, DamageNote, KeySlot, Kinship, Point, Result, SecondStore, SlotKey,
    Status, SweepStatus, Switch,
};

impl Volume {
    /// How many key slots a volume has.
    pub const KEY_SLOTS: usize = header::KEY_SLOTS;

    /// The key slots in use, with their numbers.
    pub fn key_slots(&self) -> Vec<(usize, KeySlot)> {
        key_slots::key_slots(&self.engine)
    }

    /// Whether `slot_key` opens the slot with this number.
    pub fn opens_slot(&self, number: usize, slot_key: &SlotKey) -> bool {
        key_slots::opens_slot(&self.engine, number, slot_key)
    }

    /// Fills, replaces or empties a key slot, all at once. Emptying the last one leaves the volume
    /// usable until it is closed, and then never again.
    ///
    /// # Errors
    /// If there is no such slot, its parameters are out of bounds, or the store fails.
    pub fn set_key_slot(&self, number: usize, content: Option<(&KeySlot, &SlotKey)>) -> Result<()> {
        key_slots::set_key_slot(&self.engine, number, content)
    }

    /// Replaces the volume key and every key below it, and starts the sweep that re-encrypts the
    /// data. Only the slots in `kept`, given by number and key, remain. If such a sweep is under way
    /// already, this joins it.
    ///
    /// # Errors
    /// If a key does not open its slot, none is kept, the slots changed since the sweep that is
    /// under way began, or the store fails.
    pub fn rekey(&self, kept: &[(usize, &SlotKey)]) -> Result<()> {
        key_slots::rekey(&self.engine, kept)
    }

    /// Whether a rekey is under way, and no key slot has gone since it began.
    pub fn can_join_rekey(&self) -> bool {
        key_slots::can_join_rekey(&self.engine)
    }

    /// Changes the crypt of the region that serves reads. If a complete mirror has that crypt
    /// already, the mirror serves reads from now on instead.
    ///
    /// # Errors
    /// If the crypt is unknown or does not fit the volume, or the store fails.
    pub fn switch(&self, switch: &Switch) -> Result<()> {
        switching::switch(&self.engine, switch)
    }

    /// Keeps a range under one crypt, in every region and whatever a write asks for. A sweep
    /// converts what is written there already.
    ///
    /// # Errors
    /// If the range is not whole flakes inside the volume, the crypt is unknown or does not fit,
    /// the table is full, or the store fails.
    pub fn pin(&self, offset_bytes: u64, length_bytes: u64, crypt: &str) -> Result<()> {
        switching::pin(&self.engine, ByteOffset(offset_bytes), length_bytes, crypt)
    }

    /// Lifts any pins in a range. Its data keeps its crypt until it is written, read or swept.
    ///
    /// # Errors
    /// As [`pin`](Self::pin): cutting a pin in two needs room in the table.
    pub fn unpin(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        switching::unpin(&self.engine, ByteOffset(offset_bytes), length_bytes)
    }

    /// Converts, fills or heals one nugget, and says whether there may be more. Unlike
    /// [`step`](Self::step) this is never urgent: the host decides how often to call it.
    ///
    /// # Errors
    /// If the store fails or a crypt is missing. Nothing is lost, and a later call tries again.
    pub fn convert_step(&self) -> Result<bool> {
        sweep::convert_step(&self.engine)
    }

    /// Whether [`convert_step`](Self::convert_step) has work.
    pub fn has_conversions(&self) -> bool {
        sweep::has_conversions(&self.engine)
    }

    /// Adds a second copy of the data, under its own key and `crypt`. Writes go to both from now
    /// on, and a sweep copies the rest. Whatever a second store holds is overwritten.
    ///
    /// # Errors
    /// If there is a mirror already, the crypt is unknown or does not fit, or a store lacks room
    /// or fails.
    pub fn add_mirror(&self, crypt: &str, second: Option<SecondStore>) -> Result<()> {
        mirror::add_mirror(&self.engine, crypt, second)
    }

    /// Destroys a region's key, which takes the same time at any size, and then gives back its
    /// space. A store that holds no other region stops being part of the volume.
    ///
    /// # Errors
    /// If the other region is not a complete and current copy with no damage on record, or a store
    /// fails.
    pub fn drop_region(&self, number: usize) -> Result<()> {
        self.drop_region_with(number, false)
    }

    /// Like [`drop_region`](Self::drop_region). With `force`, the other region need only be
    /// complete.
    ///
    /// # Errors
    /// As `drop_region`.
    pub fn drop_region_with(&self, number: usize, force: bool) -> Result<()> {
        mirror::drop_region(&self.engine, number, force)
    }

    /// Changes the size that clients see. New space reads as zeros. Shrinking destroys what lies
    /// past the new end.
    ///
    /// # Errors
    /// If the size is not a positive multiple of 4096, or a store cannot grow or fails.
    pub fn resize(&self, size_bytes: u64) -> Result<()> {
        resize::resize(&self.engine, size_bytes)
    }

    /// The largest size that fits the stores as they are now, as after a device has grown. It is
    /// never less than the present size.
    ///
    /// # Errors
    /// If a store fails.
    pub fn largest_size_bytes(&self) -> Result<u64> {
        resize::largest_size_bytes(&self.engine)
    }

    /// See [`Access::fingerprint`](crate::Access::fingerprint).
    ///
    /// # Errors
    /// If the volume does not have it.
    pub fn insist_on_fingerprint(&self, fingerprint: Option<&[u8; 32]>) -> Result<()> {
        let view = self.engine.view();
        view.root.identities.insist_on(fingerprint, &view.key)
    }

    /// Takes the fingerprint of the present key, and keeps the one before as a second.
    ///
    /// # Errors
    /// If the volume takes no writes, or a store fails.
    pub fn renew_fingerprint(&self) -> Result<()> {
        key_slots::renew_fingerprint(&self.engine)
    }

    /// Hands back to the stores what writes that a crash cut off have left there. Call it with
    /// each `share` of the volume, from 0 up, for as long as it gives `true`.
    ///
    /// # Errors
    /// If the volume takes no writes, or a store fails.
    pub fn discard_strays(&self, share: u32) -> Result<bool> {
        strays::discard(&self.engine, share)
    }

    /// Reads and verifies every written flake, and both copies of all metadata. `progress` is
    /// given the bytes of the volume that are done, and the bytes in all, and can end it.
    ///
    /// # Errors
    /// The first that `progress` returns, or if the store as a whole fails or a cipher is missing.
    /// Damage and blocks that will not read are reported, and are no error.
    pub fn check(&self, progress: ProgressCallback<'_>) -> Result<CheckReport> {
        check::check(&self.engine, progress)
    }

    /// Like [`check`](Self::check), but mends what it can and records the rest as lost, blocks that will
    /// not read included. The report tells what is left. If `progress` ends it, what is mended by then stays so.
    ///
    /// # Errors
    /// As `check`, and if the volume is read-only.
    pub fn repair(&self, progress: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<CheckReport> {
        repair::repair(&self.engine, progress)
    }

    /// Tells `visit` of all the flakes that `bytes` touches, in order. No lock is held meanwhile.
    ///
    /// # Errors
    /// If the range reaches past the end, the store fails, or `visit` does.
    pub fn scan(&self, bytes: Range<u64>, visit: Visit<'_>) -> Result<()> {
        self.scan_with(bytes, false, visit)
    }

    /// Like [`scan`](Self::scan). With `salvage`, blocks that will not read count as damaged.
    ///
    /// # Errors
    /// As `scan`.
    pub fn scan_with(&self, bytes: Range<u64>, salvage: bool, visit: Visit<'_>) -> Result<()> {
        self.image(None).scan(bytes, salvage, visit)
    }

    /// The volume's settings, usage and traffic.
    ///
    /// # Errors
    /// If the store fails.
    pub fn status(&self) -> Result<Status> {
        status::status(&self.engine)
    }

    /// The sweep, if one is under way. Unlike [`status`](Self::status) this never waits.
    pub fn sweep_status(&self) -> Option<SweepStatus> {
        status::sweep_status(&self.engine)
    }

    /// The address of a region's store, if the volume spans two.
    pub fn store_address(&self, region: usize) -> Option<String> {
        status::store_address(&self.engine, region)
    }

    /// How this volume stands to a backup of `point`.
    pub fn kinship(&self, point: Point) -> Kinship {
        lineage::kinship(&self.engine, point)
    }

    /// The same for a backup of which only the summary is known.
    pub fn kinship_to_summary(&self, backup: &LockedBackup) -> Kinship {
        lineage::kinship_to_summary(&self.engine, backup)
    }

    /// Notes for good that a backup holds `point`. A volume that takes no writes stays there, and
    /// its next open notes it.
    ///
    /// # Errors
    /// If the store fails.
    pub fn note_backup(&self, point: Point) -> Result<()> {
        lineage::note_backup(&self.engine, point)
    }

    /// Guards the volume with a counter, in place of any that it has. A failure or a crash leaves
    /// it with the one or the other.
    ///
    /// # Errors
    /// If the counter is not blank and `force` is not set, or it or the store fails.
    pub fn attach_counter(&self, link: CounterLink, force: bool) -> Result<()> {
        counter::attach(&self.engine, link, force)
    }

    /// Ends rollback protection, and blanks the counter if it still names this volume.
    ///
    /// # Errors
    /// If the store fails.
    pub fn detach_counter(&self) -> Result<()> {
        counter::detach(&self.engine)
    }

    /// Where the volume's counter is, if it has one.
    pub fn counter_address(&self) -> Option<String> {
        self.engine.view().root.counter.as_ref().map(|link| link.address.clone())
    }

    /// How often the host should call [`advance_counter`](Self::advance_counter), if it should.
    pub fn counter_interval_seconds(&self) -> Option<u32> {
        let seconds = self.engine.view().root.counter.as_ref()?.interval_seconds;
        (seconds > 0).then_some(seconds)
    }

    /// The note that the stores should hold, if they hold another.
    pub fn unsaved_damage_note(&self) -> Option<DamageNote> {
        self.engine.notes.unsaved()
    }

    /// Begins a backup. It works on a read-only volume too.
    pub fn backup(&self) -> Backup<'_> {
        self.backup_of(None)
    }
}
