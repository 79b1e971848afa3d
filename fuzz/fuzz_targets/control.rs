//! Any bytes on a control connection, in either direction, cause no panic and no hang.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flexcrypt::{CreateOptions, OpenOptions, Secret, Volume};
use flexcrypt_control::fuzzing;

static VOLUME: LazyLock<Arc<Volume>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let (path, secret) = (folder.path().join("v"), Secret::key(b"k").unwrap());
    let options = CreateOptions::new().size_bytes(1 << 20);
    let options = options.kdf_time(Duration::ZERO).kdf_memory_bytes(8 << 10);
    options.create(&path, &secret).unwrap().write_at(0, b"data").unwrap();
    Arc::new(OpenOptions::new().read_only(true).open(&path, &secret).unwrap())
});

/// Makes a well-formed frame of each run of `bytes` between zeros. Its first byte is the tag.
fn framed(bytes: &[u8]) -> Vec<u8> {
    let runs = bytes.split(|&byte| byte == 0).filter_map(<[u8]>::split_first);
    let frame = |(tag, body): (&u8, &[u8])| {
        [&[*tag][..], &(body.len() as u32).to_be_bytes(), body].concat()
    };
    runs.flat_map(frame).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input.split_first() {
        Some((0, bytes)) => fuzzing::play_client(VOLUME.clone(), bytes),
        Some((1, bytes)) => fuzzing::play_server(bytes),
        Some((2, bytes)) => {
            fuzzing::play_server(&framed(&[b"\x01flexcrypt-control 1\0", bytes].concat()));
        }
        Some((3, bytes)) => fuzzing::play_client(VOLUME.clone(), &framed(bytes)),
        // First the proof of the secret, which most requests need.
        _ => fuzzing::play_client(VOLUME.clone(), &framed(&[b"\x02\x01k\0", input].concat())),
    }
});
