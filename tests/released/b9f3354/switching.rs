//! Changes ciphers on an open volume in each of the three ways: Forward, Selective and Mirrored.
//!
//! Run it with `cargo run -p flexcrypt --example switching`.

use std::error::Error;
use std::time::Duration;

use flexcrypt::{CreateOptions, Secret, Switch, Volume};

const MIB: u64 = 1 << 20;

/// Waits for background work, and says how many MiB each cipher then seals.
fn settle(volume: &Volume) -> flexcrypt::Result<String> {
    volume.wait_for_sweep(|_progress| Ok(()))?;
    let shares = volume.status()?.bytes_by_cipher.into_iter();
    let line: Vec<_> = shares.map(|(name, bytes)| format!("{name} {}", bytes / MIB)).collect();
    println!("{}", line.join(", "));
    Ok(line.join(", "))
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let options = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(MIB);
    let volume = options
        .size_bytes(16 * MIB)
        .cipher("chacha20")
        .create(folder.path().join("example.fc"), &Secret::passphrase("only an example")?)?;
    volume.write_at(0, &vec![1; 4 << 20])?;

    let mut switch = Switch::to("chacha8");
    switch.converge = true;
    volume.switch(&switch)?;
    assert_eq!(settle(&volume)?, "chacha8 4");

    volume.pin(0, MIB, "aes256-gcm")?;
    volume.write_at_as(3 * MIB, &vec![2; 1 << 20], "salsa20")?;
    assert_eq!(settle(&volume)?, "aes256-gcm 1, chacha8 2, salsa20 1");

    // Once the mirror is full, destroying one key leaves nothing under `chacha8`.
    volume.add_mirror("chacha20")?;
    settle(&volume)?;
    volume.drop_region(0)?;
    assert_eq!(settle(&volume)?, "aes256-gcm 1, chacha20 2, salsa20 1");
    Ok(volume.close()?)
}
