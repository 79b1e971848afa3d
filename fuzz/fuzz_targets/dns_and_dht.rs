//! No DNS answer, DHT value, key file or URL makes HASCHK panic, or passes for a publisher's word.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| haschk::fuzzing::parse_everything(bytes));
