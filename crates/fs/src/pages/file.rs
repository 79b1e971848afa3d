//! The file that redb believes it has.
//!
//! Its writes wait in memory, in stages that end where redb asks for a sync. So redb never meets a
//! full volume, and blocks are found for new pages between its transactions. The volume keeps a
//! prefix of its writes, so writing the stages in order gives redb all that a sync would.
//!
//! As in a file, a read past the end fails, and space that is new or grown again reads as zeros,
//! whatever its blocks held before.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::{fmt, io};

use flexcrypt::Volume;
use parking_lot::Mutex;
use redb::BackendError;

use super::duplicated_block::{DuplicatedBlock, PageBytes};
use super::map::{PageMap, PageRun};
use crate::Result;
use crate::format::BLOCK_BYTES;

#[derive(Default)]
struct WriteStage {
    /// The file grew, so the pages from this one on are zeros, unless they are in `pages`.
    blank_from: Option<u64>,
    pages: BTreeMap<u64, Box<PageBytes>>,
    length_bytes: u64,
}

impl WriteStage {
    /// What this stage makes of a page, unless it leaves it alone.
    fn page(&self, number: u64) -> Option<&PageBytes> {
        let blank = self.blank_from.is_some_and(|first| number >= first).then_some(&[0; _]);
        self.pages.get(&number).map(|page| &**page).or(blank)
    }
}

pub struct PageFile {
    volume: Arc<Volume>,
    pub map: PageMap,
    /// Oldest first.
    closed: VecDeque<WriteStage>,
    open: WriteStage,
    /// Runs whose blocks may still hold what their last owner left.
    unwiped: Vec<PageRun>,
}

impl PageFile {
    pub fn new(volume: Arc<Volume>, map: PageMap) -> Self {
        let open = WriteStage { length_bytes: map.length_bytes(), ..WriteStage::default() };
        Self { volume, map, closed: VecDeque::new(), open, unwiped: Vec::new() }
    }

    /// The waiting pages that have no blocks.
    pub fn unplaced(&self) -> Vec<u64> {
        let waiting = self.stages().flat_map(|stage| stage.pages.keys().copied());
        waiting.filter(|&page| self.map.find(page).is_none()).collect()
    }

    /// Gives blocks to pages that have none. The map must not be full.
    pub fn add_run(&mut self, run: PageRun) {
        self.map.add_run(run);
        self.unwiped.push(run);
    }

    /// Hands everything that waits to the volume. No page may be unplaced.
    pub fn write_out(&mut self) -> Result<()> {
        self.close_stage();
        let is_formatting = self.map.length_bytes() == 0;
        if is_formatting {
            // Written blocks with no superblock would pass for a stranger's data.
            self.map.save(&self.volume)?;
        }
        while let Some(run) = self.unwiped.last() {
            run.place.wipe(&self.volume, run.pages)?;
            self.unwiped.pop();
        }
        while let Some(stage) = self.closed.front_mut() {
            if let Some(first) = stage.blank_from {
                for (place, count) in self.map.places_from(first) {
                    place.wipe(&self.volume, count)?;
                }
                // Another try at this stage must not wipe pages that its header already names.
                stage.blank_from = None;
            }
            if !is_formatting {
                self.map.set_length(self.map.length_bytes().max(stage.length_bytes));
            }
            self.map.save(&self.volume)?;
            // The header goes last, so that it never names a page whose second copy is behind.
            let pages = stage.pages.range(1..).chain(stage.pages.get_key_value(&0));
            let placed = pages.filter_map(|(&at, page)| Some((self.map.find(at)?, page)));
            let placed: Vec<(DuplicatedBlock, _)> = placed.collect();
            for run in placed.chunk_by(|left, right| left.0.skip(1) == right.0) {
                let pages: Vec<&[u8]> = run.iter().map(|(_, page)| &page[..]).collect();
                run[0].0.write(&self.volume, &pages.concat())?;
            }
            self.closed.pop_front();
        }
        self.map.set_length(self.open.length_bytes);
        self.map.save(&self.volume)
    }

    fn stages(&self) -> impl DoubleEndedIterator<Item = &WriteStage> {
        self.closed.iter().chain([&self.open])
    }

    fn close_stage(&mut self) {
        if !self.open.pages.is_empty() || self.open.blank_from.is_some() {
            let next = WriteStage { length_bytes: self.open.length_bytes, ..WriteStage::default() };
            self.closed.push_back(std::mem::replace(&mut self.open, next));
        }
    }

    fn set_length(&mut self, length_bytes: u64) -> io::Result<()> {
        let old_bytes = self.open.length_bytes;
        if length_bytes < old_bytes {
            self.close_stage();
        } else if length_bytes > old_bytes {
            let (last, kept) = (old_bytes / BLOCK_BYTES, (old_bytes % BLOCK_BYTES) as usize);
            if kept > 0 {
                let mut page: Box<PageBytes> = Box::new([0; _]);
                self.read_page(last, &mut page)?;
                page[kept..].fill(0);
                self.open.pages.insert(last, page);
            }
            // The file never shrinks within a stage, so its first growth covers the later ones.
            self.open.blank_from.get_or_insert(old_bytes.div_ceil(BLOCK_BYTES));
        }
        self.open.length_bytes = length_bytes;
        Ok(())
    }

    fn read_page(&self, number: u64, page: &mut PageBytes) -> io::Result<()> {
        let is_unwiped =
            |run: &PageRun| (run.first_page..run.first_page + run.pages).contains(&number);
        if let Some(waiting) = self.stages().rev().find_map(|stage| stage.page(number)) {
            *page = *waiting;
        } else if let Some(place) = self.map.find(number)
            && !self.unwiped.iter().any(is_unwiped)
        {
            // Only the header is rewritten in place, so of any other page either copy will do.
            let outcome = place.read(&self.volume, page).or_else(|error| match number {
                0 => Err(error),
                _ => place.read_second(&self.volume, page),
            });
            outcome.map_err(io::Error::other)?;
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
pub struct RedbBackend(pub Arc<Mutex<PageFile>>);

impl fmt::Debug for RedbBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the folder's metadata")
    }
}

type BackendResult<T = ()> = std::result::Result<T, BackendError>;

impl redb::StorageBackend for RedbBackend {
    fn len(&self) -> BackendResult<u64> {
        Ok(self.0.lock().open.length_bytes)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> BackendResult {
        let (pages, mut page) = (self.0.lock(), [0; _]);
        if offset.checked_add(out.len() as u64).is_none_or(|end| end > pages.open.length_bytes) {
            let problem = "a read reaches past the end of the folder's metadata";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, problem).into());
        }
        for (number, skip, part) in parts(offset, out.len()) {
            pages.read_page(number, &mut page)?;
            out[part.clone()].copy_from_slice(&page[skip..][..part.len()]);
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> BackendResult {
        Ok(self.0.lock().set_length(len)?)
    }

    fn sync_data(&self) -> BackendResult {
        self.0.lock().close_stage();
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> BackendResult {
        let mut pages = self.0.lock();
        let end = offset.checked_add(data.len() as u64);
        let length_bytes =
            pages.open.length_bytes.max(end.ok_or(io::Error::other("no such offset"))?);
        pages.set_length(length_bytes)?;
        for (number, skip, part) in parts(offset, data.len()) {
            let mut page: Box<PageBytes> = Box::new([0; _]);
            if part.len() < page.len() {
                pages.read_page(number, &mut page)?;
            }
            page[skip..][..part.len()].copy_from_slice(&data[part]);
            pages.open.pages.insert(number, page);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use redb::StorageBackend;

    use super::*;
    use crate::tests::rig::create;

    const MAX_BYTES: u64 = 24 * BLOCK_BYTES;

    /// Finds blocks, which are full of rubbish, and writes out as a commit does.
    fn publish(pages: &mut PageFile) {
        for page in pages.unplaced() {
            if pages.map.find(page).is_none() {
                let gap = pages.map.gap_around(page);
                let (place, count) =
                    (DuplicatedBlock([256, 512]).skip(gap.start), gap.end - gap.start);
                place.write(&pages.volume, &vec![0xee; (count * BLOCK_BYTES) as usize]).unwrap();
                pages.add_run(PageRun { first_page: gap.start, pages: count, place });
            }
        }
        pages.write_out().unwrap();
        pages.map.cut();
        pages.map.save(&pages.volume).unwrap();
    }

    #[test]
    fn it_behaves_as_a_file_does() {
        let (_, volume) = create(8 << 20);
        let open = |map| RedbBackend(Arc::new(Mutex::new(PageFile::new(volume.clone(), map))));
        let (mut backend, mut file) = (open(PageMap::blank()), vec![0]);
        backend.set_len(1).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut below = |limit: u64| rng.u64(..limit);
        for step in 0..1500 {
            match below(8) {
                kind @ 0..=2 => {
                    let unit = if kind == 0 { 1 } else { BLOCK_BYTES };
                    file.resize((below(MAX_BYTES) + 1).next_multiple_of(unit) as usize, 0);
                    backend.set_len(file.len() as u64).unwrap();
                }
                3 | 4 => {
                    let (at, data) = (below(MAX_BYTES), vec![step as u8 | 1; below(9000) as usize]);
                    file.resize(file.len().max(at as usize + data.len()), 0);
                    file[at as usize..][..data.len()].copy_from_slice(&data);
                    backend.write(at, &data).unwrap();
                }
                5 => backend.sync_data().unwrap(),
                6 => publish(&mut backend.0.lock()),
                _ => {
                    publish(&mut backend.0.lock());
                    backend = open(PageMap::load(&volume).unwrap().unwrap());
                }
            }
            let (end, mut found) = (backend.len().unwrap(), vec![0xaa; file.len()]);
            backend.read(0, &mut found).unwrap();
            assert!(end == file.len() as u64 && found == file, "step {step}");
            for (offset, length) in [(end - 1, 2), (end, 1), (end + 1, 0), (u64::MAX, 2)] {
                assert!(backend.read(offset, &mut vec![0; length]).is_err());
            }
        }
    }
}
