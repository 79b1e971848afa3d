//! `--attach` and `--detach`: the volume as a block device of this machine.
//!
//! The `driver` hands the kernel one end of a socket pair, and an `attachment` serves the other.
//! A `record` lets `detach` recognise the device and wait for its server.
//!
//! The server never opens its own device. A thread that waited for the device could not be killed,
//! so it would keep the socket open, so it would wait for ever. A `helper` process does that work.

mod attachment;
mod detach;
mod device;
mod driver;
pub mod helper;
mod record;

pub use attachment::{Attachment, check};
pub use detach::detach;
pub use device::NbdDevice;
use record::AttachRecord;
