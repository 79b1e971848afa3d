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

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzzing::play_client(VOLUME.clone(), bytes);
    fuzzing::play_server(bytes);
});
