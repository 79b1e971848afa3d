//! What FlexCrypt's benchmarks share. `docs/design/performance.md` gives their methods.

#![forbid(unsafe_code)]

pub mod batch;
pub mod cost;
pub mod mix;
pub mod samples;
pub mod store;
pub mod workload;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::process::ExitCode;

/// A benchmark that fails only has to say why.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The whole of a benchmark's `main`.
pub fn conclude(name: &str, run: impl FnOnce() -> Result<()>) -> ExitCode {
    if cfg!(debug_assertions) {
        eprintln!("{name}: this is a debug build; use --release for figures");
    }
    run().map_or_else(
        |error| {
            eprintln!("{name}: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// The same seed gives the same order.
pub fn shuffle<T: Hash>(items: &mut [T], seed: usize) {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    items.sort_by_cached_key(|item| hasher.hash_one((seed, item)));
}
