//! Data that reached the volume just before a crash, in blocks that the namespace still calls free.
//!
//! No file shows it, but it would take space in the store and in backups until it is overwritten.
//! Finding it means looking at all free space, so a mark tells whether there was a crash.

use super::Filesystem;
use crate::Result;
use crate::format::{Ino, RecordKey, Topic};

impl Filesystem {
    /// Call this before writing. It gives whether the mark was still there from last time.
    pub fn mark_in_use(&self) -> Result<bool> {
        if self.volume.is_read_only() {
            return Ok(false);
        }
        let key = RecordKey::of(Ino::NONE, Topic::InUse);
        if self.look(|store| store.table.get(&key))?.is_some() {
            return Ok(true);
        }
        self.change(|store| {
            store.table.put(key.clone(), Vec::new());
            Ok(())
        })?;
        self.store()?.commit().map(|()| false)
    }

    /// Says that free space holds no such data, and that nothing more will be written.
    pub fn unmark_in_use(&self) -> Result<()> {
        if self.volume.is_read_only() {
            return Ok(());
        }
        self.change(|store| store.table.remove(RecordKey::of(Ino::NONE, Topic::InUse)))
    }

    /// Trims all free space, for as long as `go_on` says so. Gives whether it got to the end.
    pub(crate) fn trim_free_space(&self, go_on: &dyn Fn() -> bool) -> Result<bool> {
        let mut from = 0;
        while go_on() {
            match self.look(|store| store.trim_free(from))? {
                Some(next) => from = next,
                None => return Ok(true),
            }
            super::give_way();
        }
        Ok(false)
    }
}
