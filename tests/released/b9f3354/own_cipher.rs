//! Adds XChaCha20 to FlexCrypt from outside, with nothing but the public API.
//!
//! Run it with `cargo run -p flexcrypt --example own_cipher`.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use chacha20::XChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use flexcrypt::{CreateOptions, Crypt, OpenOptions, Secret, ciphers};

/// All that a stream cipher needs. The adapter adds a key per flake, and authentication.
fn xchacha20() -> Arc<dyn Crypt> {
    ciphers::from_keystream("xchacha20", |key: &[u8; 32], iv: &[u8; 24], data| {
        XChaCha20::new(key.into(), iv.into()).apply_keystream(data);
    })
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("example.fc");
    let secret = Secret::passphrase("only an example")?;

    let volume = CreateOptions::new()
        .size_bytes(16 << 20)
        .kdf_time(Duration::from_millis(10))
        .kdf_memory_bytes(1 << 20)
        .register_cipher(xchacha20())
        .cipher("xchacha20")
        .create(&path, &secret)?;
    volume.write_at(0, b"hello")?;
    volume.close()?;

    // The volume stores only the cipher's name, so each opener brings the cipher.
    let volume = OpenOptions::new().register_cipher(xchacha20()).open(&path, &secret)?;
    let mut greeting = [0; 5];
    volume.read_at(0, &mut greeting)?;
    assert_eq!(&greeting, b"hello");
    println!("Bytes by cipher: {:?}", volume.status()?.bytes_by_cipher);
    volume.close()?;

    let speed = ciphers::measure(&*xchacha20(), Duration::from_millis(100))?;
    println!("It seals {:.0} MB/s", speed.seal_bytes_per_second / 1e6);
    Ok(())
}
