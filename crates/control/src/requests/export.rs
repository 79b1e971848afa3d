//! Copying a volume's plaintext out.
//!
//! The image travels as the request's byte stream, with one call of the sink in each part: a kind,
//! two 64-bit big-endian numbers, and any data.

use bytes::{Buf, BufMut};
use flexcrypt::{ImageSink, Result};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::ByteRange;
use crate::{Job, Observer, Operation, Session, wire};

const BEGIN: u8 = 0;
const WRITE: u8 = 1;
const ZERO: u8 = 2;

/// Runs [`Volume::export`](flexcrypt::Volume::export). Send it with [`to`](Self::to).
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// Whether damage becomes zeros, and not an error.
    pub salvage: bool,
    /// The snapshot to copy, in place of the present data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
}

/// What an [`Export`] had to leave out.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExportReport {
    /// Damaged data, which is zeros in the image.
    pub skipped_bytes: u64,
    /// The first 100,000 ranges of it.
    pub skipped: Vec<ByteRange>,
    /// Commits beyond damage in the journal, whose writes the image lacks.
    pub lost_commits: u64,
}

impl Export {
    /// Runs it, and gives the image to `sink`.
    pub fn to(self, session: &mut Session, sink: &mut dyn ImageSink) -> Result<ExportReport> {
        session.call_with(self, &mut ImageDecoder(sink))
    }
}

impl Operation for Export {
    fn run(self, job: &mut Job<'_>) -> Result<ExportReport> {
        let volume = job.volume();
        let part = Zeroizing::new(Vec::with_capacity(wire::Tag::Data.max_bytes()));
        let snapshot = self.snapshot.map(|name| volume.open_snapshot(&name)).transpose()?;
        let skipped = snapshot
            .as_ref()
            .unwrap_or(volume)
            .export(&mut ImageEncoder { job, part }, self.salvage)?;
        Ok(ExportReport {
            skipped_bytes: skipped.bytes,
            skipped: skipped.ranges.iter().map(ByteRange::from).collect(),
            lost_commits: volume.lost_commits(),
        })
    }
}

struct ImageEncoder<'a, 'j> {
    job: &'a mut Job<'j>,
    part: Zeroizing<Vec<u8>>,
}

impl ImageEncoder<'_, '_> {
    fn send(&mut self, kind: u8, first: u64, second: u64, data: &[u8]) -> Result<()> {
        self.part.clear();
        self.part.put_u8(kind);
        self.part.put_u64(first);
        self.part.put_u64(second);
        self.part.put_slice(data);
        self.job.send(&self.part)
    }
}

impl ImageSink for ImageEncoder<'_, '_> {
    fn begin(&mut self, size_bytes: u64, may_go_back: bool) -> Result<()> {
        self.send(BEGIN, size_bytes, may_go_back.into(), &[])
    }

    fn write(&mut self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        self.send(WRITE, offset_bytes, data.len() as u64, data)
    }

    fn zero(&mut self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.send(ZERO, offset_bytes, length_bytes, &[])
    }
}

struct ImageDecoder<'a>(&'a mut dyn ImageSink);

impl Observer for ImageDecoder<'_> {
    fn data(&mut self, part: &[u8]) -> Result<()> {
        let fields = || {
            let mut data = part;
            let kind = data.try_get_u8().ok()?;
            let (first, second) = (data.try_get_u64().ok()?, data.try_get_u64().ok()?);
            first.checked_add(second).map(|_| (kind, first, second, data))
        };
        match fields() {
            Some((BEGIN, size, may_go_back, [])) => self.0.begin(size, may_go_back != 0),
            Some((WRITE, at, length, data)) if length == data.len() as u64 => {
                self.0.write(at, data)
            }
            Some((ZERO, at, length, [])) => self.0.zero(at, length),
            _ => Err(wire::not_understood("a part of the image is malformed")),
        }
    }
}
