//! The filesystem on a real volume in memory, without the kernel.

mod crashes;
mod limits;
mod model;
mod rig;
