//! The stable part of `flexcrypt-control`. This one was not among the release's examples.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::{CreateOptions, Secret, Volume};
use flexcrypt_control::{Control, serve};

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let options = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(1 << 20);
    let secret = Secret::passphrase("open sesame")?;
    let volume = options.size_bytes(1 << 20).create(folder.path().join("vault.fc"), &secret)?;
    let volume: Arc<Volume> = Arc::new(volume);

    let control: flexcrypt::Result<Control> = serve(volume.clone());
    let control: Box<dyn Send + Sync> = Box::new(control?);
    volume.write_at(0, b"served")?;
    drop(control);
    volume.close()?;
    Ok(())
}
