//! Whatever answers in a TPM's place, the client does not panic, and believes no forger.

#![no_main]

use flexcrypt_tpm::fuzzing::{believes_a_forger, believes_the_tpm, read_pcrs};

libfuzzer_sys::fuzz_target!(|replies: &[u8]| {
    assert!(!believes_a_forger(replies));
    read_pcrs(replies);
    believes_the_tpm(replies);
});
