//! What every part of an engine may use: the facts of the volume, and the parts that need no other.

use std::ops::Range;
use std::sync::Arc;

use super::{
    Current, DamageRecord, KeptFlakes, RangeLock, RequestCounts, TreeLock, WorkQueue, WriteGate,
};
use crate::format::Geometry;
use crate::locks::LockGroup;
use crate::store::View;
use crate::units::{ByteOffset, Flake, bytes_of};
use crate::{Error, ErrorKind, FLAKE_BYTES, Host, Result};

pub(crate) struct Base {
    pub host: Arc<dyn Host>,
    pub geometry: Geometry,
    pub volume_id: [u8; 16],
    pub locks: LockGroup,
    pub gate: WriteGate,
    pub current: Current,
    pub tree: TreeLock,
    pub ranges: RangeLock,
    pub damage: DamageRecord,
    pub kept: KeptFlakes,
    pub work: WorkQueue,
    pub requests: RequestCounts,
}

impl Base {
    pub fn view(&self) -> Arc<View> {
        self.current.view()
    }

    /// The flakes of a byte range that lies in the volume, and consists of one or more whole flakes.
    pub fn whole_flakes_of(&self, offset: ByteOffset, length: usize) -> Option<Range<Flake>> {
        let is_whole = offset.within_flake() == 0 && length.is_multiple_of(FLAKE_BYTES);
        self.flakes_of(offset, length as u64).ok().filter(|_| is_whole && length > 0)
    }

    /// The flakes that a byte range touches.
    pub fn flakes_of(&self, offset: ByteOffset, length_bytes: u64) -> Result<Range<Flake>> {
        flakes_within(self.current.size_bytes(), offset, length_bytes)
    }
}

/// The same in a volume of this size.
pub(crate) fn flakes_within(
    size_bytes: u64,
    offset: ByteOffset,
    length_bytes: u64,
) -> Result<Range<Flake>> {
    match offset.0.checked_add(length_bytes) {
        Some(end_bytes) if end_bytes <= size_bytes => {
            Ok(offset.flake()..Flake(end_bytes.div_ceil(bytes_of(1))))
        }
        _ => Err(Error::new(
            ErrorKind::OutOfRange,
            format!(
                "{length_bytes} bytes at {} reach past the end of the volume, which has {size_bytes}",
                offset.0
            ),
        )),
    }
}
