//! The volume as a block device of this machine. Internal to FlexCrypt, with no stable API.
//!
//! A [`Driver`] makes the device, and an `attachment` looks after it. A `record` lets [`detach`]
//! recognise the device and wait for its server.
//!
//! The server never opens its own device. A thread that waited for the device could not be killed,
//! so it would keep the device waiting for its answers, so it would wait for ever. A `helper`
//! process does that work.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod attachment;
mod detach;
mod device;
mod driver;
mod helper;
mod name;
mod nbd_driver;
mod record;
mod serve;

pub use detach::{detach, detach_by_force};
pub use device::Device;
pub use driver::{Driver, ServeNbd};
pub use helper::run_helper_if_asked;
pub use name::{DeviceName, ReservedName, named_devices};
use record::AttachRecord;
pub use serve::{AttachOptions, serve};
