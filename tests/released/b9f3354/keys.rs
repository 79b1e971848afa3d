//! Adds a recovery key, changes the passphrase, and re-encrypts everything under new keys.
//!
//! Run it with `cargo run -p flexcrypt --example keys`.

use std::error::Error;
use std::time::Duration;

use flexcrypt::{CreateOptions, ErrorKind, Header, KeyOptions, Secret, Volume};

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("example.fc");
    let (old, new) = (Secret::passphrase("leaked")?, Secret::passphrase("only an example")?);
    // Keep the default costs for real passphrases.
    let options = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(1 << 20);
    let cheap = KeyOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(1 << 20);
    let volume = options.size_bytes(16 << 20).create(&path, &old)?;

    let recovery = Secret::generate_recovery_key()?;
    volume.add_key(&recovery, &KeyOptions::new())?;
    volume.change_key(&old, &new, &cheap)?;
    // Until this, the old passphrase and a copy of the old header would still open the data.
    volume.rekey(&[&new, &recovery], false)?;
    volume.wait_for_sweep(|_progress| Ok(()))?;
    volume.close()?;

    assert_eq!(Volume::open(&path, &old).unwrap_err().kind(), ErrorKind::WrongSecret);
    Volume::open(&path, &recovery)?.close()?;
    for slot in Header::read(&path)?.slots {
        println!("Slot {}: {:?}", slot.number, slot.kind);
    }
    Ok(())
}
