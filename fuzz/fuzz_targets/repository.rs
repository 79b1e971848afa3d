//! The catalog, versions, index pages and names of a backup repository, whatever a provider sends.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| flexcrypt_repo::fuzzing::parse_everything(data));
