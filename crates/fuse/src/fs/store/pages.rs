//! The file that redb believes it has.
//!
//! Its writes wait in memory, in stages that end where redb asks for a sync. So redb never meets a
//! full volume, and blocks are found for new pages between its transactions. The volume keeps a
//! prefix of its writes, so writing the stages in order gives redb all that a sync would.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::{fmt, io};

use flexcrypt::Volume;
use parking_lot::Mutex;
use redb::BackendError;

use super::page_map::PageMap;
use super::twin::{Page, Twin};
use crate::fs::fault::Result;
use crate::fs::record::BLOCK_BYTES;

#[derive(Default)]
struct Stage {
    pages: BTreeMap<u64, Box<Page>>,
    length_bytes: u64,
}

pub struct Pages {
    volume: Arc<Volume>,
    pub map: PageMap,
    /// Oldest first.
    closed: VecDeque<Stage>,
    open: Stage,
}

impl Pages {
    pub fn new(volume: Arc<Volume>, map: PageMap) -> Self {
        let open = Stage { length_bytes: map.length_bytes, ..Stage::default() };
        Self { volume, map, closed: VecDeque::new(), open }
    }

    pub fn length_bytes(&self) -> u64 {
        self.open.length_bytes
    }

    /// The waiting pages that have no blocks.
    pub fn homeless(&self) -> Vec<u64> {
        let waiting = self.stages().flat_map(|stage| stage.pages.keys().copied());
        waiting.filter(|&page| self.map.find(page).is_none()).collect()
    }

    /// Hands everything that waits to the volume. No page may be homeless.
    pub fn write_out(&mut self) -> Result<()> {
        self.close_stage();
        let is_formatting = self.map.length_bytes == 0;
        while let Some(stage) = self.closed.front() {
            if !is_formatting {
                self.map.set_length(self.map.length_bytes.max(stage.length_bytes));
            }
            self.map.save(&self.volume)?;
            // The header goes last, so that it never names a page whose second copy is behind.
            let pages = stage.pages.range(1..).chain(stage.pages.get_key_value(&0));
            let placed = pages.filter_map(|(&at, page)| Some((self.map.find(at)?, page)));
            let placed: Vec<(Twin, _)> = placed.collect();
            for run in placed.chunk_by(|left, right| left.0.skip(1) == right.0) {
                let pages: Vec<&[u8]> = run.iter().map(|(_, page)| &page[..]).collect();
                run[0].0.write(&self.volume, &pages.concat())?;
            }
            self.closed.pop_front();
        }
        self.map.set_length(self.open.length_bytes);
        self.map.save(&self.volume)
    }

    fn stages(&self) -> impl DoubleEndedIterator<Item = &Stage> {
        self.closed.iter().chain([&self.open])
    }

    fn close_stage(&mut self) {
        let pages = std::mem::take(&mut self.open.pages);
        if !pages.is_empty() {
            self.closed.push_back(Stage { pages, length_bytes: self.open.length_bytes });
        }
    }

    fn read_page(&self, number: u64, page: &mut Page) -> io::Result<()> {
        if let Some(waiting) = self.stages().rev().find_map(|stage| stage.pages.get(&number)) {
            *page = **waiting;
        } else if let Some(place) = self.map.find(number) {
            place.read(&self.volume, page).map_err(io::Error::other)?;
        } else {
            page.fill(0);
        }
        Ok(())
    }
}

/// Cuts bytes at pages: the page's number, the place within it, and the place within the bytes.
fn parts(offset: u64, length: usize) -> impl Iterator<Item = (u64, usize, std::ops::Range<usize>)> {
    let end = offset + length as u64;
    (offset / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)).map(move |page| {
        let (from, to) = (offset.max(page * BLOCK_BYTES), end.min((page + 1) * BLOCK_BYTES));
        (page, (from % BLOCK_BYTES) as usize, (from - offset) as usize..(to - offset) as usize)
    })
}

#[derive(Clone)]
pub struct Backend(pub Arc<Mutex<Pages>>);

impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the namespace")
    }
}

type Outcome<T = ()> = std::result::Result<T, BackendError>;

impl redb::StorageBackend for Backend {
    fn len(&self) -> Outcome<u64> {
        Ok(self.0.lock().length_bytes())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Outcome {
        let (pages, mut page) = (self.0.lock(), [0; _]);
        for (number, skip, part) in parts(offset, out.len()) {
            pages.read_page(number, &mut page)?;
            out[part.clone()].copy_from_slice(&page[skip..][..part.len()]);
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Outcome {
        let mut pages = self.0.lock();
        if len < pages.open.length_bytes {
            pages.close_stage();
        }
        pages.open.length_bytes = len;
        Ok(())
    }

    fn sync_data(&self) -> Outcome {
        self.0.lock().close_stage();
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Outcome {
        let mut pages = self.0.lock();
        for (number, skip, part) in parts(offset, data.len()) {
            let mut page: Box<Page> = Box::new([0; _]);
            if part.len() < page.len() {
                pages.read_page(number, &mut page)?;
            }
            page[skip..][..part.len()].copy_from_slice(&data[part]);
            pages.open.pages.insert(number, page);
        }
        Ok(())
    }
}
