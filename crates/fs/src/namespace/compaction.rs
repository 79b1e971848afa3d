//! Giving back the namespace's blocks once nearly all of its records are gone. What is left is then
//! so little that moving it fits in memory, and takes a moment.

use super::{COMMIT_SLACK_BLOCKS, Namespace};
use crate::Result;
use crate::format::BLOCK_BYTES;

/// Weighing the records reads them all, so it waits for a large change since the last time.
#[derive(Default)]
pub struct LastWeighing {
    most_records: u64,
    most_inodes: u64,
    pages: u64,
}

impl Namespace {
    /// Whether so many files have gone that a commit may be followed by a compaction.
    pub fn has_emptied(&self) -> bool {
        let (inodes, most) = (self.totals.inodes, self.weighed.most_inodes);
        self.is_touched && inodes < 5000 && 2 * inodes + 100 < most
    }

    pub(super) fn note_inodes(&mut self) {
        self.weighed.most_inodes = self.weighed.most_inodes.max(self.totals.inodes);
    }

    /// Call this after a commit. It gives whether it compacted.
    pub fn compact_if_sparse(&mut self) -> Result<bool> {
        let (records, pages) = (self.table.committed_records()?, self.pages.lock().map.pages());
        let last = &mut self.weighed;
        let has_changed = 2 * records < last.most_records || pages > 2 * last.pages;
        last.most_records = last.most_records.max(records);
        if records > 20_000 || !(has_changed || self.has_emptied()) {
            return Ok(false);
        }
        let live = self.table.committed_bytes()? / BLOCK_BYTES;
        let is_sparse = live < 2048 && pages > 4 * live + 128;
        if is_sparse {
            if self.usable_blocks() < COMMIT_SLACK_BLOCKS + 128 + 4 * live {
                return Ok(false);
            }
            self.table.compact()?;
            // Only a commit of ours records what makes opening quick.
            self.commit_table()?;
            self.publish()?;
        }
        let pages = self.pages.lock().map.pages();
        self.weighed =
            LastWeighing { most_records: records, most_inodes: self.totals.inodes, pages };
        Ok(is_sparse)
    }
}
