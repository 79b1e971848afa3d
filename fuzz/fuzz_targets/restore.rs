//! Restores a backup whose summary and chunks are edited, and uses the volume.

#![no_main]

mod volume;

libfuzzer_sys::fuzz_target!(|input: &[u8]| volume::backup::fuzz(input));
