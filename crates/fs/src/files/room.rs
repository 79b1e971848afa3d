//! How much space there is, and finding more: from deleted files, and by growing the volume.

use flexcrypt::Location;
use parking_lot::Mutex;

use super::Filesystem;
use super::holds::FORGETTING_TIME;
use crate::format::BLOCK_BYTES;
use crate::namespace::SpaceUsage;
use crate::{FsError, Result};

/// A volume grows by an eighth, and by at least this.
const LEAST_GROWTH_BYTES: u64 = 8 << 20;
/// What a growing volume leaves of its host, for its own metadata.
const HOST_MARGIN_BYTES: u64 = 16 << 20;

/// Held while the volume grows.
#[derive(Default)]
pub struct Growth(Mutex<()>);

impl Filesystem {
    /// How much space there is. What is being deleted counts as free, and so does the room on the
    /// host of a volume that grows.
    pub fn usage(&self) -> Result<SpaceUsage> {
        if self.store()?.has_emptied() {
            // The answer is only less exact without it.
            let _ = self.tick();
        }
        let doomed: Vec<_> = self.holds.lock().doomed().take(1000).collect();
        let mut usage = self.look(|store| {
            let blocks = doomed.iter().filter_map(|&ino| Some(store.inode(ino).ok()?.blocks));
            Ok(store.usage_after_freeing(blocks.sum()))
        })?;
        if self.growth.is_some() {
            // Free blocks are holes in the file, so they too must come out of the host's room.
            let kept = usage.blocks - usage.available_blocks.min(usage.blocks);
            let reserve = usage.free_blocks - usage.available_blocks;
            usage.available_blocks = self.host_room_blocks().unwrap_or(usage.available_blocks);
            usage.free_blocks = usage.available_blocks + reserve;
            usage.blocks = usage.available_blocks + kept;
        }
        Ok(usage)
    }

    /// How much more data the fullest host of the volume's files can take.
    fn host_room_blocks(&self) -> Option<u64> {
        let room = |location: &Location| {
            let host = rustix::fs::statvfs(location.as_path().filter(|it| it.is_file())?).ok()?;
            let bytes = host.f_bavail.saturating_mul(host.f_frsize);
            // The volume's tags take up to a fortieth.
            Some(bytes.saturating_sub(HOST_MARGIN_BYTES) / 41 * 40 / BLOCK_BYTES)
        };
        self.volume.locations().iter().filter_map(room).min()
    }

    /// After `lack` of space: gives whether there is more now.
    pub(super) fn make_room(&self, lack: &FsError) -> Result<bool> {
        let size_bytes = self.volume.size_bytes();
        if self.holds.lock().take_expects_forgetting() {
            std::thread::sleep(FORGETTING_TIME);
            return Ok(true);
        }
        let is_volume_full = matches!(lack, FsError::Refused(_)) && !self.store()?.is_host_full();
        Ok(self.reclaim()? || (is_volume_full && self.grow_from(size_bytes)?))
    }

    /// Frees all that deleting has left to the background, and gives whether that was anything.
    pub(super) fn reclaim(&self) -> Result<bool> {
        let mut has_freed = false;
        while !self.volume.is_read_only() {
            if !self.delete_doomed()? && !self.store()?.free_some()? {
                let mut store = self.store()?;
                if !store.has_dying() && !store.has_emptied() {
                    break;
                }
                let was_dying = store.has_dying();
                store.commit()?;
                if !store.compact_if_sparse()? && !was_dying {
                    break;
                }
            }
            has_freed = true;
        }
        Ok(has_freed)
    }

    fn grow_from(&self, size_bytes: u64) -> Result<bool> {
        let Some(Growth(turn)) = &self.growth else { return Ok(false) };
        let _turn = turn.lock();
        if self.volume.size_bytes() > size_bytes {
            return Ok(true);
        }
        let available_blocks = self.store()?.usage_after_freeing(0).available_blocks;
        if self.host_room_blocks().is_some_and(|room| room <= available_blocks) {
            return Ok(false);
        }
        let more_bytes = (size_bytes / 8).max(LEAST_GROWTH_BYTES).next_multiple_of(1 << 20);
        let grown = self.volume.resize(size_bytes + more_bytes, false);
        Ok(grown.inspect_err(|error| tracing::warn!("the volume cannot grow: {error}")).is_ok())
    }
}
