//! Getting clients' requests to the disk with few switches of thread.
//!
//! Each thread of a front end has a [`RequestQueue`], and each client a [`DiskHandle`]. The thread
//! pushes [`DiskRequest`]s, and pops their outcomes in any order. With [`BusyPoll`] it stays awake
//! for a client that keeps it busy.

mod busy_poll;
mod direct;
mod handle;
mod offload;
mod queue;
mod readiness;
mod request;
mod workers;

pub use busy_poll::BusyPoll;
pub use handle::DiskHandle;
pub use queue::{BATCH_TIME, RequestQueue};
pub use readiness::watch_readiness;
pub use request::{DiskRequest, Outcome, buffer};
pub use workers::Wakeup;
