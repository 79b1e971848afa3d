//! Getting one moment of a volume in use into chunk files.
//!
//! It copies everything, then what changed meanwhile, for as long as that gets less. Writes are
//! held for the last round, until a deadline at most. In that time this thread neither touches the
//! folder nor calls its caller.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use flexcrypt_core::{Backup as Sealer, Moment, Volume as Engine, Watch};

use super::BackupOptions;
use super::catalog::{Catalog, CatalogItem};
use super::folder::{BackupFolder, group_of};
use super::manifest::ChunkFile;
use super::writers::{self, WriteJob, Writers};
use crate::{Error, ErrorKind, Result};

/// With no more changed nuggets than this, another round would not shorten the hold.
const FEW_NUGGETS: u64 = 8;
/// The chunks that may wait in memory during a hold, so that most holds never wait for the folder.
const HELD_CHUNKS: usize = 64;
pub(super) const ATTEMPTS: u32 = 3;
const EVERYTHING: Range<u32> = 0..u32::MAX;

pub(super) struct Copied {
    pub catalog: Catalog,
    pub moment: Moment,
    pub size_bytes: u64,
    /// The longest hold.
    pub held: Duration,
}

pub(super) struct Copier<'a> {
    options: &'a BackupOptions,
    engine: &'a Engine,
    sealer: &'a Sealer<'a>,
    folder: &'a BackupFolder,
    writers: Writers,
    watch: Watch<'a>,
    catalog: Catalog,
    /// The nuggets for which the catalog may be out of date.
    pending: VecDeque<Range<u32>>,
    size_bytes: u64,
    /// The files of the group that was last looked at.
    listing: Option<(u32, Vec<ChunkFile>)>,
}

impl<'a> Copier<'a> {
    pub fn new(
        options: &'a BackupOptions,
        (engine, sealer): (&'a Engine, &'a Sealer<'a>),
        folder: &'a BackupFolder,
        writers: Writers,
    ) -> Self {
        Self {
            options,
            engine,
            sealer,
            folder,
            writers,
            watch: engine.watch(),
            catalog: Catalog::default(),
            pending: VecDeque::from([EVERYTHING]),
            size_bytes: sealer.size_bytes(),
            listing: None,
        }
    }

    /// Content that `is_fixed` takes one round, and no hold.
    pub fn run(
        mut self,
        is_fixed: bool,
        progress: &mut dyn FnMut(u64, u64) -> Result<()>,
    ) -> Result<Copied> {
        if is_fixed {
            self.copy_pending(progress)?;
            let (moment, Self { catalog, size_bytes, .. }) = (self.sealer.moment()?, self);
            return Ok(Copied { catalog, moment, size_bytes, held: Duration::ZERO });
        }
        let (mut held, max_hold) = (Duration::ZERO, self.options.hold_limit());
        for _ in 0..ATTEMPTS {
            self.catch_up(progress)?;
            // So that the hold has little left to make durable.
            if !self.engine.is_read_only() {
                self.engine.flush()?;
            }
            let hold = self.engine.hold_writes()?;
            let start = Instant::now();
            let moment = self.last_round(start + max_hold)?;
            drop(hold);
            held = held.max(start.elapsed());
            if let Some(moment) = moment {
                self.settle(0, None)?;
                let Self { catalog, size_bytes, .. } = self;
                return Ok(Copied { catalog, moment, size_bytes, held });
            }
        }
        Err(too_busy(max_hold))
    }

    fn catch_up(&mut self, progress: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<()> {
        let mut before = u64::MAX;
        loop {
            self.copy_pending(progress)?;
            self.note_changes();
            let changed: u64 = self.pending.iter().map(|nuggets| nuggets.len() as u64).sum();
            if changed <= FEW_NUGGETS || changed > before / 4 * 3 {
                return Ok(());
            }
            before = changed;
        }
    }

    fn copy_pending(&mut self, progress: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<()> {
        while let Some(nugget) = self.next_pending()? {
            let done_bytes = u64::from(nugget) * self.sealer.nugget_bytes();
            progress(done_bytes.min(self.size_bytes), self.size_bytes)?;
            self.update(nugget, true)?;
            self.settle(2 * writers::THREADS, None)?;
        }
        self.settle(0, None).map(drop)
    }

    /// Writes are held. It gives `None` if the time runs out.
    fn last_round(&mut self, deadline: Instant) -> Result<Option<Moment>> {
        self.note_changes();
        while let Some(nugget) = self.next_pending()? {
            self.update(nugget, false)?;
            if !self.settle(HELD_CHUNKS, Some(deadline))? || Instant::now() >= deadline {
                return Ok(None);
            }
        }
        self.sealer.moment().map(Some)
    }

    fn note_changes(&mut self) {
        let nugget_bytes = self.sealer.nugget_bytes();
        let nuggets = |bytes: Range<u64>| {
            (bytes.start / nugget_bytes) as u32..bytes.end.div_ceil(nugget_bytes) as u32
        };
        self.pending.extend(self.watch.take_changed().into_iter().map(nuggets));
        // A resize changes the last nugget, and what lies past it, without a write.
        let size_bytes = self.engine.size_bytes();
        if size_bytes != self.size_bytes {
            let first = size_bytes.min(self.size_bytes) / nugget_bytes;
            self.pending.push_back(first as u32..EVERYTHING.end);
            self.size_bytes = size_bytes;
        }
    }

    /// Takes the next pending nugget that may hold data, and forgets the empty ones before it.
    fn next_pending(&mut self) -> Result<Option<u32>> {
        while let Some(nuggets) = self.pending.pop_front() {
            let next = self.sealer.next_nugget(nuggets.clone())?;
            self.catalog.forget(nuggets.start..next.unwrap_or(nuggets.end));
            if let Some(nugget) = next {
                self.pending.push_front(nugget + 1..nuggets.end);
                return Ok(next);
            }
        }
        Ok(None)
    }

    fn update(&mut self, nugget: u32, may_read_folder: bool) -> Result<()> {
        let Some(survey) = self.sealer.survey(nugget)? else {
            self.catalog.forget(nugget..nugget + 1);
            return Ok(());
        };
        self.options.admit(&survey.crypts)?;
        let fingerprint = survey.fingerprint;
        let known = self.catalog.get(nugget).map(|item| item.fingerprint);
        if known == Some(fingerprint) {
            return Ok(());
        }
        if may_read_folder
            && known.is_none()
            && let Some(entry) = self.find_file(nugget, &fingerprint)?
        {
            self.catalog.put(CatalogItem { fingerprint, entry, lost_bytes: 0, is_new: false });
            return Ok(());
        }
        let chunk = self.sealer.chunk(nugget)?;
        self.options.admit(&chunk.crypts)?;
        let old = self.catalog.put(CatalogItem {
            fingerprint: chunk.fingerprint,
            entry: ChunkFile { nugget, ..ChunkFile::default() },
            lost_bytes: chunk.lost_bytes as u32,
            is_new: true,
        });
        let replaces = old.filter(|old| old.is_new).map(|old| old.entry);
        self.writers.send(WriteJob { nugget, chunk, replaces })
    }

    /// A file with this content from an earlier run, finished or not. Its voucher covers its length.
    fn find_file(&mut self, nugget: u32, fingerprint: &[u8; 32]) -> Result<Option<ChunkFile>> {
        let group = group_of(nugget);
        let files = match &mut self.listing {
            Some((listed, files)) if *listed == group => files,
            other => &mut other.insert((group, self.folder.list(group)?)).1,
        };
        let own = files.partition_point(|file| file.nugget < nugget)
            ..files.partition_point(|file| file.nugget <= nugget);
        Ok(files.drain(own).find(|file| {
            file.voucher == self.sealer.voucher(fingerprint, &file.file())
                && (!self.options.recheck || self.folder.read_chunk(file).is_ok())
        }))
    }

    /// Waits until at most `in_flight` chunks are unstored, and says whether that was in time.
    fn settle(&mut self, in_flight: usize, deadline: Option<Instant>) -> Result<bool> {
        while self.writers.in_flight() > in_flight {
            let Some((fingerprint, entry)) = self.writers.receive(deadline)? else {
                return Ok(false);
            };
            self.catalog.complete(&fingerprint, entry);
        }
        Ok(true)
    }
}

pub(super) fn too_busy(max_hold: Duration) -> Error {
    let problem = format!(
        "the volume changes faster than it can be copied with writers paused for {max_hold:?}; back \
         up at a quieter time, or raise --max-hold"
    );
    Error::new(ErrorKind::InUse, problem)
}
