//! Keeps data in a volume: by offset, from several threads, and through `Read + Write + Seek`.
//!
//! Run it with `cargo run -p flexcrypt --example files`.

use std::error::Error;
use std::io::{Read, Seek, SeekFrom};
use std::thread;
use std::time::Duration;

use flexcrypt::{CreateOptions, ErrorKind, OpenOptions, Secret, Volume};

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("example.fc");
    let secret = Secret::passphrase("only an example")?;
    // Keep the default cost for a real passphrase.
    let options = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(1 << 20);
    let volume = options.size_bytes(16 << 20).create(&path, &secret)?;

    thread::scope(|scope| {
        let other = scope.spawn(|| volume.write_at(1005, b", world"));
        volume.write_at(1000, b"hello").and(other.join().expect("writing does not panic"))
    })?;
    volume.flush()?;
    volume.resize(32 << 20, false)?;
    assert_eq!(Volume::open(&path, &secret).unwrap_err().kind(), ErrorKind::InUse);
    volume.close()?;

    let volume = OpenOptions::new().read_only(true).open(&path, &secret)?;
    volume.warnings().iter().for_each(|warning| eprintln!("{warning}"));
    let (mut cursor, mut greeting) = (volume.cursor(), String::new());
    cursor.seek(SeekFrom::Start(1000))?;
    cursor.take(12).read_to_string(&mut greeting)?;
    assert_eq!(greeting, "hello, world");
    assert!(volume.check(|_done, _total| Ok(()))?.is_clean());
    println!("{greeting}");
    Ok(())
}
