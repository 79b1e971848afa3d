//! Whatever a guest puts in its memory, the server does not panic, and asks nothing improper of the
//! disk. The first byte says whether that is read-only.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some((mode, memory)) = data.split_first() {
        flexcrypt_vhost_user::hostile::take_requests(memory, mode & 1 == 1);
    }
});
