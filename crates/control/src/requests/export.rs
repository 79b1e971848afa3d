//! Copying a volume's plaintext out.
//!
//! The image travels as the request's byte stream, with one call of the sink in each part: a kind,
//! two 64-bit big-endian numbers, and any data.

use flexcrypt::{ImageSink, Result};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::ByteRange;
use crate::{Job, Observer, Operation, Request, Session, wire};

const BEGIN: u8 = 0;
const WRITE: u8 = 1;
const ZERO: u8 = 2;

/// Runs [`Volume::export`](flexcrypt::Volume::export). Send it with [`to`](Self::to).
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// Whether damage becomes zeros, and not an error.
    pub salvage: bool,
}

/// What an [`Export`] had to leave out.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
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
        session.call_with(self, &mut Decoder(sink))
    }
}

impl Request for Export {
    const NAME: &str = "export";
    const WRITES: bool = false;
    const NEEDS_SECRET: bool = true;
    type Reply = ExportReport;
}

impl Operation for Export {
    fn run(self, job: &mut Job<'_>) -> Result<ExportReport> {
        let volume = job.volume();
        let part = Zeroizing::new(Vec::with_capacity(wire::Tag::Data.max_bytes()));
        let skipped = volume.export(&mut Encoder { job, part }, self.salvage)?;
        Ok(ExportReport {
            skipped_bytes: skipped.bytes,
            skipped: skipped.ranges.iter().map(ByteRange::from).collect(),
            lost_commits: volume.lost_commits(),
        })
    }
}

struct Encoder<'a, 'j> {
    job: &'a mut Job<'j>,
    part: Zeroizing<Vec<u8>>,
}

impl Encoder<'_, '_> {
    fn send(&mut self, kind: u8, first: u64, second: u64, data: &[u8]) -> Result<()> {
        self.part.clear();
        for field in [&[kind][..], &first.to_be_bytes(), &second.to_be_bytes(), data] {
            self.part.extend_from_slice(field);
        }
        self.job.send(&self.part)
    }
}

impl ImageSink for Encoder<'_, '_> {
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

struct Decoder<'a>(&'a mut dyn ImageSink);

impl Observer for Decoder<'_> {
    fn data(&mut self, part: &[u8]) -> Result<()> {
        let fields = || {
            let (&kind, rest) = part.split_first()?;
            let (first, rest) = rest.split_first_chunk()?;
            let (second, data) = rest.split_first_chunk()?;
            let (first, second) = (u64::from_be_bytes(*first), u64::from_be_bytes(*second));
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
