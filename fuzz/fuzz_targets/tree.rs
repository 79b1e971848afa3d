//! Opens and uses a volume whose tree pages are edited.

#![no_main]

mod volume;

libfuzzer_sys::fuzz_target!(|input: &[u8]| volume::fuzz(volume::Part::Tree, input));
