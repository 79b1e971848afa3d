//! A volume that only shows content which never changes, such as a snapshot. Every front end can
//! serve one, since it is a [`Volume`] like any that was opened read-only.

use std::ops::Range;
use std::sync::Arc;

use flexcrypt_core::{Content, FLAKE_BYTES};
use zeroize::Zeroizing;

use super::Backing;
use crate::{Error, ErrorKind, Extent, Result, Volume};

/// The most that a scan reads at once, and gives to its visitor.
const STEP_BYTES: u64 = 8 << 20;
const VISIT_BYTES: usize = 512 << 10;

/// Content that never changes. The methods are those of [`Volume`].
#[doc(hidden)]
pub trait FixedImage: Send + Sync {
    fn volume_id(&self) -> [u8; 16];
    fn size_bytes(&self) -> u64;
    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()>;
    fn extents(&self, offset_bytes: u64, length_bytes: u64, most: usize) -> Result<Vec<Extent>>;

    /// Whether an error leaves hope that other blocks can be read.
    fn is_unreadable(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Io
    }
}

impl Volume {
    /// Shows `image`.
    #[doc(hidden)]
    pub fn showing(image: impl FixedImage + 'static) -> Self {
        Self::new(Backing::Fixed(Box::new(image)), Arc::default())
    }
}

/// As the engine's own scan, of all of `image`.
pub(super) fn scan(
    image: &dyn FixedImage,
    salvage: bool,
    visit: &mut dyn FnMut(Range<u64>, Content<'_>) -> Result<()>,
) -> Result<()> {
    let (mut start, mut buffer) = (0, Zeroizing::new(vec![0; STEP_BYTES as usize]));
    let is_gap =
        |error: &Error| error.kind() == ErrorKind::Damaged || salvage && image.is_unreadable(error);
    while start < image.size_bytes() {
        let left_bytes = image.size_bytes() - start;
        let extents = match image.extents(start, left_bytes, 1024) {
            // The reads will tell which blocks that concerns.
            Err(error) if is_gap(&error) => vec![Extent::new(left_bytes.min(STEP_BYTES), true)],
            extents => extents?,
        };
        for extent in extents {
            let end = start + extent.length_bytes;
            if !extent.written {
                visit(std::mem::replace(&mut start, end)..end, Content::Unwritten)?;
            }
            // Around damage it goes a block at a time.
            let mut careful_until = 0;
            while start < end {
                let step = if start < careful_until { FLAKE_BYTES as u64 } else { STEP_BYTES };
                let next = end.min(start - start % step + step);
                let data = &mut buffer[..(next - start) as usize];
                match image.read_at(start, data) {
                    Ok(()) => {
                        for (at, part) in
                            (start..).step_by(VISIT_BYTES).zip(data.chunks(VISIT_BYTES))
                        {
                            visit(at..at + part.len() as u64, Content::Data(part))?;
                        }
                    }
                    Err(error) if !is_gap(&error) => return Err(error),
                    Err(_) if data.len() <= FLAKE_BYTES => visit(start..next, Content::Damaged)?,
                    Err(_) => {
                        careful_until = next;
                        continue;
                    }
                }
                start = next;
            }
        }
    }
    Ok(())
}
