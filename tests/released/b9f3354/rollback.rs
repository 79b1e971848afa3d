//! Catches an old copy of a volume with a trusted counter, and then accepts it on purpose.
//!
//! Run it with `cargo run -p flexcrypt --example rollback`.

use std::error::Error;
use std::fs;
use std::time::Duration;

use flexcrypt::{CounterPolicy, CreateOptions, ErrorKind, OpenOptions, Secret};

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let (path, copy) = (folder.path().join("example.fc"), folder.path().join("old.fc"));
    // A real counter is out of the adversary's reach, such as `tpm:device:/dev/tpmrm0`.
    let counter = format!("file:{}", folder.path().join("counter").display());
    let secret = Secret::passphrase("only an example")?;
    let options = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(1 << 20);
    options.size_bytes(4 << 20).counter(&counter).create(&path, &secret)?.close()?;
    fs::copy(&path, &copy)?;

    let guarded = OpenOptions::new().counter(&counter);
    let volume = guarded.open(&path, &secret)?;
    volume.write_at(0, b"newer")?;
    volume.close()?;

    fs::rename(&copy, &path)?;
    let refusal = guarded.open(&path, &secret).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::RolledBack);
    println!("{refusal}");

    guarded.clone().counter_policy(CounterPolicy::Accept).open(&path, &secret)?.close()?;
    Ok(guarded.open(&path, &secret)?.close()?)
}
