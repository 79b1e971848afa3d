//! The numbers in the kernel's requests that `fuser` leaves raw.

use fuser::OpenFlags;
use rustix::fs::OFlags;

pub(crate) const SEEK_DATA: i32 = 3;
pub(crate) const SEEK_HOLE: i32 = 4;

fn of(flags: OpenFlags) -> OFlags {
    OFlags::from_bits_retain(flags.0 as u32)
}

/// Whether a write must be durable when it is answered: `O_SYNC`, `O_DSYNC` or a `sync` mount.
pub(crate) fn is_synchronous(flags: OpenFlags) -> bool {
    of(flags).intersects(OFlags::SYNC)
}

pub(crate) fn is_direct(flags: OpenFlags) -> bool {
    of(flags).contains(OFlags::DIRECT)
}
