//! Any bytes give a policy that keeps to its own floor, or a mistake on a line of the file.

#![no_main]

use flexcrypt_policy::Policy;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Random bytes seldom get past the two keys that are required.
    let with_head = [b"floor = 'chacha12'\ndefault = 'chacha20'\n", data].concat();
    for bytes in [data, &with_head] {
        match Policy::parse(bytes) {
            Ok(policy) => {
                assert!(policy.ciphers().all(|cipher| policy.objection(cipher).is_none()));
            }
            Err(mistake) => {
                let lines = bytes.split(|&byte| byte == b'\n').count();
                assert!((1..=lines).contains(&mistake.line) && !mistake.problem.is_empty());
            }
        }
    }
});
