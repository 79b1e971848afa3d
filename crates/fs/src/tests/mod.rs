//! The filesystem on a real volume in memory, without the kernel.

mod crashes;
mod deferred;
mod format;
mod limits;
mod model;
mod read_errors;
pub mod rig;
