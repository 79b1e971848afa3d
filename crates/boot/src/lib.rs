//! Attaching volumes at boot. This crate is internal to FlexCrypt and has no stable API.
//!
//! The `table` says which. Under systemd each line becomes one of the `units`, which runs `start`.
//! An `initramfs` starts its lines the same way, in a tmpfs that lasts until the `shutdown`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod initramfs;
mod shutdown;
mod start;
mod table;
mod units;

pub use initramfs::{start_all_early, table_for_initramfs};
pub use shutdown::shut_down;
pub use start::start;
pub use table::{BootLine, BootTable, ParseError};
pub use units::write_units;
