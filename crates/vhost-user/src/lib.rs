//! A disk as a vhost-user-blk device, for QEMU, Cloud Hypervisor and libblkio. Internal to FlexCrypt,
//! with no stable API.
//!
//! The [`VhostServer`] takes one client at a time. A `session` answers its `message`s, which set up
//! the guest's `memory` and queues. Each running `queue` has a thread, which reads each `request`
//! from that memory. The `device` is what the guest sees.
//!
//! The guest may change its memory at any moment, and write anything there. So each descriptor is read
//! once and bounded, and data is only ever copied in before it is sealed, or out after it is verified.
//!
//! The `vhost` crate is not used, since it cannot tell a client that the disk has a new size.

#![doc(hidden)]
#![forbid(unsafe_code)]
#![cfg(target_pointer_width = "64")]

mod continuity;
mod device;
#[cfg(any(test, feature = "fuzzing"))]
pub mod hostile;
mod memory;
mod message;
mod queue;
mod request;
mod server;
mod session;

pub use server::VhostServer;
