//! Opening the namespace, after a power cut or not, and mending its second copies.
//!
//! The map of pages is written just before the commit that needs it, and the blocks that it takes
//! leave the free list only in the commit after. So the map is believed, and the lists are brought
//! in line with it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use flexcrypt::{Error, ErrorKind, Volume};
use parking_lot::Mutex;

use super::{LastWeighing, Namespace, RecordTable, ScanOrder, SpareBlocks, Totals, Unsaved};
use crate::format::{BLOCK_BYTES, Ino, RecordKey, Topic, unpack};
use crate::pages::{HeldBlocks, PageFile, PageMap, RedbBackend};
use crate::{FsError, Result};

/// The smallest volume that can hold a filesystem.
const MIN_BYTES: u64 = 4 << 20;

fn check_blank(volume: &Volume) -> flexcrypt::Result<()> {
    let (mut offset, size) = (0, volume.size_bytes());
    while offset < size {
        for extent in volume.extents(offset, size - offset, 2)? {
            if extent.written {
                let message = "the volume holds data, and no FlexCrypt filesystem; give --image to \
                               reach that data as one file";
                return Err(Error::new(ErrorKind::WouldOverwrite, message));
            }
            offset += extent.length_bytes;
        }
    }
    Ok(())
}

/// Fails with `advice` unless a volume of this size can hold a filesystem.
pub fn check_size(size_bytes: u64, advice: &str) -> flexcrypt::Result<()> {
    if size_bytes < MIN_BYTES {
        let message =
            format!("a filesystem needs a volume of at least {}M; {advice}", MIN_BYTES >> 20);
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}

fn check_can_format(volume: &Volume) -> flexcrypt::Result<()> {
    check_size(volume.size_bytes(), "resize it")?;
    if volume.is_read_only() {
        let message = "the volume holds no filesystem yet; mount it for writing once";
        return Err(Error::new(ErrorKind::ReadOnly, message));
    }
    Ok(())
}

impl Namespace {
    /// In a volume that is empty, this makes a namespace with only its top folder, and marks it as
    /// growing if `grows`.
    pub fn open(volume: Arc<Volume>, grows: bool) -> Result<Self> {
        let mut map = match PageMap::load(&volume)? {
            Some(map) => map,
            None => check_blank(&volume).map(|()| PageMap::blank())?,
        };
        let is_new = map.length_bytes() == 0;
        if is_new {
            check_can_format(&volume)?;
        } else if !volume.is_read_only() {
            // Only these are rewritten in place, so only here can a crash leave the copies unequal.
            let mut places = map.sheets().to_vec().into_iter().chain(map.find(0));
            match places.try_for_each(|place| place.mend(&volume)) {
                // On a full host, the next commit writes them all.
                Err(error) if error.kind() == ErrorKind::NoSpace => map.mark_all_stale(),
                outcome => outcome?,
            }
        }
        let pages = Arc::new(Mutex::new(PageFile::new(volume.clone(), map)));
        let table = RecordTable::open(RedbBackend(pages.clone()))?;
        let totals = match table.get(&RecordKey::of(Ino::NONE, Topic::Totals))? {
            None if is_new => Totals::default(),
            None => return Err(FsError::nonsense("namespace")),
            Some(bytes) => {
                let [blocks, free_blocks, dying_blocks, inodes, last_ino] =
                    unpack(&bytes)?.map(|number| number.min(1 << 62));
                Totals { blocks, free_blocks, dying_blocks, inodes, last_ino }
            }
        };
        if totals.blocks > volume.size_bytes() / BLOCK_BYTES {
            return Err(FsError::shrunk());
        }
        let mut store = Self {
            held_blocks: Arc::new(HeldBlocks::new(volume.clone())),
            volume,
            pages,
            table,
            totals,
            spares: SpareBlocks::default(),
            weighed: LastWeighing::default(),
            freshly_dying: BTreeSet::new(),
            unsaved: Unsaved::Nothing,
            is_touched: false,
        };
        if !store.volume.is_read_only() {
            store.follow_volume()?;
            store.atomically(Self::reconcile)?;
            // The first commit may need these blocks. The rest are freed in the background.
            while store.totals.free_blocks < 2 * store.reserve_blocks() && store.free_dying()? {}
        }
        if store.totals.last_ino == 0 {
            if grows {
                store.table.put(RecordKey::of(Ino::NONE, Topic::Growing), Vec::new());
            }
            store.make_root()?;
            // This writes the reserve, while the host has room for it.
            store.prepare_change()?;
        }
        store.note_inodes();
        Ok(store)
    }

    fn reconcile(&mut self) -> Result<()> {
        let all =
            |store: &Self, state| store.runs(state, 0..u64::MAX, ScanOrder::Rising, usize::MAX);
        let mut unlisted: BTreeSet<_> =
            self.namespace_blocks().into_iter().map(|blocks| (blocks.start, blocks.end)).collect();
        let mut freed = Vec::new();
        for state in [Topic::Namespace, Topic::Loose] {
            for blocks in all(self, state)? {
                if state != Topic::Namespace || !unlisted.remove(&(blocks.start, blocks.end)) {
                    self.free(state, &blocks)?;
                    freed.push((state, blocks));
                }
            }
        }
        for (start, end) in unlisted {
            while let Some(dying) = self.runs(Topic::Dying, 0..end, ScanOrder::Falling, 1)?.pop()
                && dying.end > start
            {
                self.unmark(Topic::Dying, &dying)?;
                self.revive(&dying)?;
                freed.push((Topic::Dying, dying));
            }
            self.claim(Topic::Namespace, &(start..end))?;
        }
        for (state, mut blocks) in freed {
            while let Some(free) = self.free_before(blocks.end)?.filter(|it| it.end > blocks.start)
            {
                let part = free.start.max(blocks.start)..free.end.min(blocks.end);
                if (state != Topic::Loose || !self.adopt_spares(&part)?)
                    && let Err(error) = self.trim_written(part)
                {
                    tracing::debug!("freed blocks were not trimmed: {error}");
                }
                blocks.end = free.start;
            }
        }
        Ok(())
    }

    /// The blocks of both copies of the namespace.
    pub fn namespace_blocks(&self) -> Vec<Range<u64>> {
        self.pages.lock().map.places().flat_map(|(place, count)| place.runs(count)).collect()
    }

    /// Restores each copy of the namespace from the other where it is damaged.
    pub fn mend(&mut self) -> Result<()> {
        // A nugget is lost with its free blocks, which no file's owner could ever overwrite.
        let mut end = u64::MAX;
        while let Some(free) = self.free_before(end)? {
            self.trim(&free);
            end = free.start;
        }
        self.mend_spares()?;
        let pages = self.pages.lock();
        for (place, count) in pages.map.places() {
            for block in 0..count {
                match place.skip(block).mend(&self.volume) {
                    // The page may well be unused. If not, whoever needs it gets the error.
                    Err(error) if error.kind() == ErrorKind::Damaged => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }
}
