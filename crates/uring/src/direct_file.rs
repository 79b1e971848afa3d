//! Blocking reads and writes of a file that is open with `O_DIRECT`, from memory of any alignment.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, OFlags, StatxFlags};

use crate::{ALIGNMENT_BYTES, Buffer, Direction, Ring};

/// The most that is copied to aligned memory at once.
const BATCH_BYTES: usize = 4 << 20;

/// The offsets and lengths of writes must be multiples of [`ALIGNMENT_BYTES`].
pub struct DirectFile {
    file: Arc<File>,
    /// One for each thread that was ever in a batch at the same moment.
    idle_rings: Mutex<Vec<Ring<()>>>,
}

impl DirectFile {
    /// Switches `file` to direct I/O, or says why that would not work. Some filesystems, such as
    /// tmpfs, accept the flag and ignore it, so only one that states an alignment counts.
    pub fn switch(file: &Arc<File>) -> io::Result<Self> {
        let found = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)?;
        let suits = |bytes: u32| (1..=ALIGNMENT_BYTES as u32).contains(&bytes);
        if !(suits(found.stx_dio_mem_align) && suits(found.stx_dio_offset_align)) {
            return Err(io::Error::other("its filesystem offers no direct I/O"));
        }
        let idle_rings = Mutex::new(vec![Ring::new()?]);
        rustix::fs::fcntl_setfl(file, rustix::fs::fcntl_getfl(file)? | OFlags::DIRECT)?;
        Ok(Self { file: file.clone(), idle_rings })
    }

    /// Fills every buffer, with the reads overlapped.
    pub fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        let unit = ALIGNMENT_BYTES as u64;
        if reads.iter().any(|(at, buffer)| !(at | buffer.len() as u64).is_multiple_of(unit)) {
            return reads.iter_mut().try_for_each(|(at, buffer)| self.read_ragged(*at, buffer));
        }
        if let [(offset_bytes, only)] = reads
            && is_aligned(only)
        {
            return self.file.read_exact_at(only, *offset_bytes);
        }
        let parts = reads.iter_mut().flat_map(|(offset_bytes, buffer)| {
            (*offset_bytes..).step_by(BATCH_BYTES).zip(buffer.chunks_mut(BATCH_BYTES))
        });
        in_batches(parts, |parts, buffer, transfers| {
            let buffer = self.transfer(Direction::Read, buffer, transfers)?;
            parts.iter_mut().for_each(|(range, part)| part.copy_from_slice(&buffer[range.clone()]));
            Ok(())
        })
    }

    /// Writes all the data, with the writes overlapped. None is in flight when this returns.
    pub fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        if let [(offset_bytes, only)] = writes
            && is_aligned(only)
        {
            return self.file.write_all_at(only, *offset_bytes);
        }
        let parts = writes.iter().flat_map(|(offset_bytes, data)| {
            (*offset_bytes..).step_by(BATCH_BYTES).zip(data.chunks(BATCH_BYTES))
        });
        in_batches(parts, |parts, mut buffer, transfers| {
            parts.iter().for_each(|(range, part)| buffer[range.clone()].copy_from_slice(part));
            self.transfer(Direction::Write, buffer, transfers).map(drop)
        })
    }

    /// Reads the whole blocks around a range. The file may end within the last.
    fn read_ragged(&self, offset_bytes: u64, wanted: &mut [u8]) -> io::Result<()> {
        let skip = (offset_bytes % ALIGNMENT_BYTES as u64) as usize;
        let (start, end) = (offset_bytes - skip as u64, skip + wanted.len());
        let (mut blocks, whole) =
            (Buffer::new(end.next_multiple_of(ALIGNMENT_BYTES))?, end - end % ALIGNMENT_BYTES);
        self.file.read_exact_at(&mut blocks[..whole], start)?;
        if whole + self.file.read_at(&mut blocks[whole..], start + whole as u64)? < end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        wanted.copy_from_slice(&blocks[skip..end]);
        Ok(())
    }

    fn transfer(&self, way: Direction, mut buffer: Buffer, parts: Transfers) -> io::Result<Buffer> {
        let ring = || {
            let idle = self.idle_rings.lock().pop();
            idle.or_else(|| Ring::new().ok())
        };
        if let Some(mut ring) = (parts.len() > 1).then(ring).flatten() {
            ring.push((), (&self.file, way), buffer, parts.iter().cloned());
            ring.wait_for_all()?;
            let ((), returned, outcome) = ring.pop().expect("the only job has ended");
            self.idle_rings.lock().push(ring);
            buffer = returned;
            // Only the call after a short transfer tells why it was short.
            if !outcome.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::UnexpectedEof) {
                return outcome.map(|()| buffer);
            }
        }
        parts.into_iter().try_for_each(|(offset_bytes, range)| match way {
            Direction::Read => self.file.read_exact_at(&mut buffer[range], offset_bytes),
            Direction::Write => self.file.write_all_at(&buffer[range], offset_bytes),
        })?;
        Ok(buffer)
    }
}

type Transfers = Vec<(u64, Range<usize>)>;

fn is_aligned(bytes: &[u8]) -> bool {
    bytes.as_ptr().addr().is_multiple_of(ALIGNMENT_BYTES)
}

/// Gives `run` some parts at a time, each with its place in a new buffer. Parts that are neighbours
/// in the file share a transfer.
fn in_batches<P: AsRef<[u8]>>(
    parts: impl Iterator<Item = (u64, P)>,
    mut run: impl FnMut(&mut [(Range<usize>, P)], Buffer, Transfers) -> io::Result<()>,
) -> io::Result<()> {
    let mut parts: Vec<_> = parts.collect();
    parts.sort_by_key(|(offset_bytes, _)| *offset_bytes);
    let mut parts = parts.into_iter().peekable();
    while parts.peek().is_some() {
        let (mut placed, mut transfers, mut end) = (Vec::new(), Transfers::new(), 0);
        while let Some((offset_bytes, part)) =
            parts.next_if(|(_, part)| end + part.as_ref().len() <= BATCH_BYTES)
        {
            let range = end..end + part.as_ref().len();
            end = range.end;
            match transfers.last_mut() {
                Some((start, last)) if *start + last.len() as u64 == offset_bytes => last.end = end,
                _ => transfers.push((offset_bytes, range.clone())),
            }
            placed.push((range, part));
        }
        run(&mut placed, Buffer::new(end)?, transfers)?;
    }
    Ok(())
}
