//! Copying out a volume's plaintext as of one moment, while others write to it.
//!
//! A volume that has had snapshots takes a temporary one. Otherwise, or if that gives way to a write,
//! a first pass copies everything, and further ones what changed meanwhile. Writes are held for the
//! last pass only. A pass that outlives its hold counts as an ordinary one.

use std::ops::Range;
use std::time::Duration;

use flexcrypt_core::{Content, Volume as Engine, Watch};
use rangemap::RangeSet;

use super::hold::while_held;
use super::{Backing, fixed};
use crate::{CheckReport, Error, ErrorKind, Result, Volume};

/// The most passes before each hold. They end sooner once they stop getting shorter.
const FREE_PASSES: usize = 8;
/// A pass this short makes the next one short enough to hold writes for.
const SHORT_PASS_BYTES: u64 = 16 << 20;
const HOLDS: usize = 4;
/// A hold ends when the sink has taken nothing for this long.
const STALL_LIMIT: Duration = Duration::from_secs(3);
/// And in any case after this, which is less than the 30 s at which the kernel gives up on a disk.
const HOLD_LIMIT: Duration = Duration::from_secs(20);

/// Takes the image of an [export](Volume::export). The first pass covers it all, in order.
pub trait ImageSink {
    /// Comes first. With `may_go_back`, later calls can replace what earlier ones gave.
    fn begin(&mut self, size_bytes: u64, may_go_back: bool) -> Result<()>;

    /// These bytes, at most 512 KiB, belong at this offset.
    fn write(&mut self, offset_bytes: u64, data: &[u8]) -> Result<()>;

    /// This range is zeros.
    fn zero(&mut self, offset_bytes: u64, length_bytes: u64) -> Result<()>;
}

/// The damage that a salvaging export replaced with zeros.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Skipped {
    /// How much.
    pub bytes: u64,
    /// The first [`CheckReport::MAX_RANGES`] byte ranges of it, sorted.
    pub ranges: Vec<Range<u64>>,
}

impl Volume {
    /// Gives `sink` the plaintext as it is at one moment during the call. Damage, and blocks that
    /// the store cannot read, are an error unless `salvage` is set.
    ///
    /// A volume that has had snapshots uses a temporary one, for as long as its store has room. On
    /// any other, writes are held while the last changes are copied: for up to 20 s, or 3 s if `sink`
    /// stalls. After four holds that were not enough the export fails.
    pub fn export(&self, sink: &mut dyn ImageSink, salvage: bool) -> Result<Skipped> {
        let (lost, lost_bytes) = Default::default();
        let mut output = ImageOutput { sink, salvage, lost, lost_bytes };
        match self.open_backing()? {
            Backing::Engine(engine) => ImageCopier::run(engine, &mut output)?,
            Backing::Fixed(image) => {
                output.sink.begin(image.size_bytes(), false)?;
                fixed::scan(&**image, salvage, &mut |range, content| output.put(range, content))?;
            }
        }
        self.open_backing()?;
        Ok(Skipped { bytes: output.lost_bytes, ranges: output.lost.into_iter().collect() })
    }
}

struct ImageCopier<'a, 's> {
    engine: &'a Engine,
    size_bytes: u64,
    output: &'a mut ImageOutput<'s>,
}

impl<'a, 's> ImageCopier<'a, 's> {
    fn run(engine: &'a Engine, output: &'a mut ImageOutput<'s>) -> Result<()> {
        let (watch, size_bytes) = (engine.watch(), engine.size_bytes());
        // One that has stopped taking writes may still finish those under way, but a sink that
        // cannot go back refuses them.
        output.sink.begin(size_bytes, !engine.is_read_only())?;
        if let Some(snapshot) =
            engine.temporary_snapshot().filter(|it| it.size_bytes() == size_bytes)
        {
            let (image, salvage) = (engine.image(Some(&snapshot)), output.salvage);
            let mut is_refused = false;
            let mut put = |range, content: Content<'_>| {
                output.put(range, content).inspect_err(|_| is_refused = true)
            };
            match image.scan(0..size_bytes, salvage, &mut put) {
                Err(_) if snapshot.has_given_way() => {}
                // The volume may be whole where the snapshots' index is not.
                Err(error) if error.is_local() && !is_refused => {}
                outcome => return outcome,
            }
        }
        let mut export = Self { engine, size_bytes, output };
        export.copy(0..size_bytes, &mut || ())?;
        for _ in 0..HOLDS {
            if export.catch_up(&watch)? || export.finish_held(&watch)? {
                return Ok(());
            }
        }
        let problem = "the volume changes faster than the image can be written; pause what writes \
                       to it, or export to a faster disk";
        Err(Error::new(ErrorKind::InUse, problem))
    }

    /// Copies changes while writes go on, and says whether none is left.
    fn catch_up(&mut self, watch: &Watch<'_>) -> Result<bool> {
        let mut earlier_bytes = u64::MAX;
        for _ in 0..FREE_PASSES {
            let bytes = self.copy_changes(watch, &mut || ())?;
            if bytes <= SHORT_PASS_BYTES || bytes > earlier_bytes / 4 * 3 {
                return Ok(bytes == 0);
            }
            earlier_bytes = bytes;
        }
        Ok(false)
    }

    /// Copies changes while writes are held, and says whether they were held throughout.
    fn finish_held(&mut self, watch: &Watch<'_>) -> Result<bool> {
        let limits = (HOLD_LIMIT, STALL_LIMIT);
        Ok(while_held(self.engine, limits, |beat| self.copy_changes(watch, beat))?.is_some())
    }

    /// Gives how many bytes that was.
    fn copy_changes(&mut self, watch: &Watch<'_>, beat: &mut dyn FnMut()) -> Result<u64> {
        let changed = watch.take_changed();
        must_have_size(self.engine, self.size_bytes)?;
        changed.into_iter().try_fold(0, |bytes, range| {
            self.copy(range.clone(), beat).map(|()| bytes + (range.end - range.start))
        })
    }

    fn copy(&mut self, range: Range<u64>, beat: &mut dyn FnMut()) -> Result<()> {
        self.output.forget_losses(&range);
        let engine = self.engine;
        engine.scan_with(range, self.output.salvage, &mut |range, content| {
            beat();
            must_have_size(engine, self.size_bytes)?;
            self.output.put(range, content)
        })
    }
}

/// The sink, and the damage that it was given as zeros.
struct ImageOutput<'a> {
    sink: &'a mut dyn ImageSink,
    salvage: bool,
    /// The part of `lost_bytes` that is listed.
    lost: RangeSet<u64>,
    lost_bytes: u64,
}

impl ImageOutput<'_> {
    fn put(&mut self, range: Range<u64>, content: Content<'_>) -> Result<()> {
        match content {
            Content::Data(data) => return self.sink.write(range.start, data),
            Content::Damaged => self.lose(range.clone())?,
            Content::Unwritten => {}
        }
        self.sink.zero(range.start, range.end - range.start)
    }

    fn lose(&mut self, Range { start, end }: Range<u64>) -> Result<()> {
        if !self.salvage {
            let problem = format!(
                "{} bytes at offset {start} are damaged or were tampered with; `flexcrypt export \
                 --salvage` copies the rest",
                end - start
            );
            return Err(Error::new(ErrorKind::Damaged, problem));
        }
        self.lost_bytes += end - start;
        let adds_no_range = start.checked_sub(1).is_some_and(|before| self.lost.contains(&before));
        if start < end && (adds_no_range || self.lost.len() < CheckReport::MAX_RANGES) {
            self.lost.insert(start..end);
        }
        Ok(())
    }

    /// A range that is copied again may have been overwritten, and so healed.
    fn forget_losses(&mut self, range: &Range<u64>) {
        if !range.is_empty() {
            for lost in self.lost.overlapping(range) {
                self.lost_bytes -= lost.end.min(range.end) - lost.start.max(range.start);
            }
            self.lost.remove(range.clone());
        }
    }
}

fn must_have_size(engine: &Engine, size_bytes: u64) -> Result<()> {
    if engine.size_bytes() == size_bytes {
        return Ok(());
    }
    Err(Error::new(ErrorKind::InUse, "the volume was resized during the export; export it again"))
}
