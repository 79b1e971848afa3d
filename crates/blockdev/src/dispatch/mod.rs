//! Getting one client's requests to the disk with few switches of thread.
//!
//! The thread that receives a request, with [`BusyPoll`], serves it through the [`DiskHandle`].
//! Once the handle finds the disk slow, requests go to the [`WorkerPool`] instead. Flushes always
//! go to the [`Flusher`].

mod busy_poll;
mod flusher;
mod handle;
mod offload;
mod visible_size;
mod worker_pool;

pub use busy_poll::BusyPoll;
pub use flusher::Flusher;
pub use handle::{DiskHandle, RequestClass};
pub use visible_size::VisibleSizes;
pub use worker_pool::{DiskJob, WorkerLimit, WorkerPool};
