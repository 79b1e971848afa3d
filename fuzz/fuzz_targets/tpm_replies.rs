//! Whatever answers in a TPM's place, the client neither panics nor believes it.

#![no_main]

libfuzzer_sys::fuzz_target!(|replies: &[u8]| assert!(!flexcrypt_tpm::fuzzing::believes(replies)));
