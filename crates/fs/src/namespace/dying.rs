//! Blocks that files have given up. They stay untouched until a commit has let go of them, and are
//! then freed a step at a time, with neighbours together.

use std::ops::Range;

use super::space::decode_run;
use super::{Namespace, ScanOrder};
use crate::Result;
use crate::format::{Ino, RecordKey, Topic, length};

/// The most runs, trims and blocks of one step. With snapshots, a trim copies its blocks.
const STEP_RUNS: usize = 1024;
const STEP_TRIMS: usize = 64;
const STEP_BLOCKS: u64 = 4096;

impl Namespace {
    pub(super) fn retire(&mut self, blocks: &Range<u64>) {
        self.mark(Topic::Dying, blocks);
        self.freshly_dying.insert(blocks.start);
        self.totals.dying_blocks += length(blocks);
    }

    /// Whether some blocks wait for a commit, or for a step.
    pub fn has_dying(&self) -> bool {
        self.totals.dying_blocks > 0
    }

    /// Takes one step, and gives whether there was anything to free.
    pub fn free_some(&mut self) -> Result<bool> {
        if !self.has_dying() || self.volume.is_read_only() {
            return Ok(false);
        }
        self.prepare_change()?;
        self.free_dying()
    }

    pub(super) fn free_dying(&mut self) -> Result<bool> {
        if !self.has_dying() {
            return Ok(false);
        }
        let (mut runs, mut left, mut is_any) = (Vec::new(), STEP_BLOCKS, false);
        self.table.scan(
            RecordKey::all(Ino::NONE, Topic::Dying),
            ScanOrder::Rising,
            |key, value| {
                let run = decode_run(key, value)?;
                is_any = true;
                if !self.freshly_dying.contains(&run.start) {
                    let count = length(&run).min(left);
                    runs.push((run.start..run.start + count, run.end));
                    left -= count;
                }
                Ok(runs.len() < STEP_RUNS && left > 0)
            },
        )?;
        if !is_any {
            self.totals.dying_blocks = 0;
        }
        for group in runs.chunk_by(|left, right| left.0.end == right.0.start).take(STEP_TRIMS) {
            let (last, end) = &group[group.len() - 1];
            let blocks = group[0].0.start..last.end;
            self.atomically(|store| {
                group.iter().try_for_each(|(run, _)| store.unmark(Topic::Dying, run))?;
                if blocks.end < *end {
                    store.mark(Topic::Dying, &(blocks.end..*end));
                }
                store.revive(&blocks)
            })?;
            self.give_back(blocks)?;
            if !self.can_afford_more() {
                break;
            }
        }
        Ok(!runs.is_empty())
    }

    /// Makes blocks free that were listed as dying.
    pub(super) fn revive(&mut self, blocks: &Range<u64>) -> Result<()> {
        self.totals.dying_blocks = self.totals.dying_blocks.saturating_sub(length(blocks));
        self.release(blocks)
    }
}
