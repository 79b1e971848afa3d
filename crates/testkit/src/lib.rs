//! What the tests, benchmarks and fuzz targets of several crates share.

mod memory;
#[cfg(target_pointer_width = "64")]
pub mod vhost;

pub use memory::Memory;
