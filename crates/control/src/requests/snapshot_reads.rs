//! Reading a snapshot of a volume that another process has open.
//!
//! A client opens one snapshot, which then stays until the client leaves.

use flexcrypt::{Extent, FixedImage, Result, Volume};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{ByteRange, invalid};
use crate::{Job, Observer, Operation, Session, wire};

const MAX_READ_BYTES: usize = wire::Tag::Data.max_bytes();
const MAX_EXTENTS: usize = 4096;

/// Opens the snapshot with this name, and gives the volume's id and the snapshot's size.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenSnapshot(String);

/// Sends a part of it as the request's byte stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadSnapshot(ByteRange);

/// Gives at most so many of its extents: each one's length, and whether it is written.
#[derive(Debug, Serialize, Deserialize)]
pub struct MapSnapshot(ByteRange, usize);

impl Operation for OpenSnapshot {
    fn run(self, job: &mut Job<'_>) -> Result<([u8; 16], u64)> {
        let snapshot = job.volume().open_snapshot(&self.0)?;
        let reply = (snapshot.volume_id(), snapshot.size_bytes());
        let kept = job.client.snapshot.set(snapshot);
        kept.map(|()| reply).map_err(|_| invalid("a command opens one snapshot at most"))
    }
}

fn opened<'a>(job: &Job<'a>) -> Result<&'a Volume> {
    job.client.snapshot.get().ok_or_else(|| invalid("no snapshot is open"))
}

impl Operation for ReadSnapshot {
    fn run(self, job: &mut Job<'_>) -> Result<()> {
        wire::Tag::Data.must_hold(self.0.length.try_into().unwrap_or(usize::MAX))?;
        let mut data = Zeroizing::new(vec![0; self.0.length as usize]);
        opened(job)?.read_at(self.0.offset, &mut data)?;
        job.send(&data)
    }
}

impl Operation for MapSnapshot {
    fn run(self, job: &mut Job<'_>) -> Result<Vec<(u64, bool)>> {
        let extents =
            opened(job)?.extents(self.0.offset, self.0.length, self.1.min(MAX_EXTENTS))?;
        Ok(extents.iter().map(|extent| (extent.length_bytes, extent.written)).collect())
    }
}

impl Session {
    /// A snapshot as a read-only volume. The secret must have been proved.
    pub fn into_snapshot(mut self, name: &str) -> Result<Volume> {
        let ((volume_id, size_bytes), needs) =
            (self.call(OpenSnapshot(name.into()))?, self.needs()?);
        let shown = Volume::showing(RemoteSnapshot { session: self.into(), volume_id, size_bytes });
        shown.depend_on(needs);
        Ok(shown)
    }
}

struct RemoteSnapshot {
    session: Mutex<Session>,
    volume_id: [u8; 16],
    size_bytes: u64,
}

/// What is still to be filled.
struct Unfilled<'a>(&'a mut [u8]);

impl Observer for Unfilled<'_> {
    fn data(&mut self, bytes: &[u8]) -> Result<()> {
        let room = self.0.split_off_mut(..bytes.len());
        room.map(|room| room.copy_from_slice(bytes)).ok_or_else(wrong_length)
    }
}

fn wrong_length() -> flexcrypt::Error {
    wire::not_understood("a part of the snapshot has the wrong length")
}

impl FixedImage for RemoteSnapshot {
    fn volume_id(&self) -> [u8; 16] {
        self.volume_id
    }

    fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    fn read_at(&self, mut offset: u64, buffer: &mut [u8]) -> Result<()> {
        buffer.chunks_mut(MAX_READ_BYTES).try_for_each(|part| {
            let (length, mut left) = (part.len() as u64, Unfilled(part));
            self.session.lock().call_with(ReadSnapshot(ByteRange { offset, length }), &mut left)?;
            offset += length;
            left.0.is_empty().then_some(()).ok_or_else(wrong_length)
        })
    }

    fn extents(&self, offset: u64, length: u64, most: usize) -> Result<Vec<Extent>> {
        let extents = self.session.lock().call(MapSnapshot(ByteRange { offset, length }, most))?;
        Ok(extents.into_iter().map(|(length, written)| Extent::new(length, written)).collect())
    }
}
