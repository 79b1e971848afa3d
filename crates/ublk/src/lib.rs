//! A disk as `/dev/ublkbN`, through the kernel's ublk driver. Internal to FlexCrypt, with no stable
//! API.
//!
//! The [`UblkDriver`] makes and removes devices, and each of a device's queues has a thread. The
//! driver is not asked to wait for a new server, so if this one dies, requests fail.
//!
//! The `libublk` crate is not used, since building it takes libclang.

#![doc(hidden)]

mod abi;
mod driver;
mod queue;

pub use driver::UblkDriver;
