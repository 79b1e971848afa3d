//! What the tests, benchmarks and fuzz targets of several crates share.

mod memory;

pub use memory::Memory;
