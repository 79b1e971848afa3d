//! Backs up an open volume, verifies the backup with no key, restores it, and exports the plaintext.
//!
//! Run it with `cargo run -p flexcrypt --example backup`.

use std::error::Error;
use std::time::Duration;

use flexcrypt::backup::{Backup, BackupOptions, RestoreOptions};
use flexcrypt::{CreateOptions, ImageSink, Secret, Volume};

/// A raw image in memory.
struct Image(Vec<u8>);

impl ImageSink for Image {
    fn begin(&mut self, size_bytes: u64, _may_go_back: bool) -> flexcrypt::Result<()> {
        self.0.resize(size_bytes as usize, 0);
        Ok(())
    }

    fn write(&mut self, offset_bytes: u64, data: &[u8]) -> flexcrypt::Result<()> {
        self.0[offset_bytes as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn zero(&mut self, offset_bytes: u64, length_bytes: u64) -> flexcrypt::Result<()> {
        self.0[offset_bytes as usize..][..length_bytes as usize].fill(0);
        Ok(())
    }
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let [path, copies, restored] = ["a.fc", "copies", "b.fc"].map(|name| folder.path().join(name));
    let secret = Secret::passphrase("only an example")?;
    let options = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(1 << 20);
    let volume = options.size_bytes(8 << 20).create(&path, &secret)?;
    let quietly = |_done, _total| Ok(());

    volume.write_at(0, b"first")?;
    BackupOptions::new().back_up(&volume, &copies, quietly)?;
    volume.write_at(4 << 20, b"second")?;
    let report = BackupOptions::new().back_up(&volume, &copies, quietly)?;
    assert_eq!((report.chunks, report.copied_chunks), (2, 1));
    println!("Keep this root apart from the backup: {}", report.root);

    let backup = Backup::open(&copies, Some(report.root))?;
    backup.verify(quietly)?;
    RestoreOptions::new().restore(&backup, &restored, || Ok(&secret), quietly)?;
    let mut image = Image(Vec::new());
    Volume::open(&restored, &secret)?.export(&mut image, false)?;
    assert!(image.0.starts_with(b"first") && image.0[4 << 20..].starts_with(b"second"));
    Ok(())
}
