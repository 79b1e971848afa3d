//! Keeps a volume on storage of your own, here a vector in memory.
//!
//! Run it with `cargo run -p flexcrypt --example own_device`.

use std::error::Error;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flexcrypt::{BlockDevice, CreateOptions, OpenOptions, Secret};

struct Memory(Mutex<Vec<u8>>);

impl Memory {
    /// Gives `action` the bytes from an offset to the end.
    fn from<T>(&self, offset_bytes: u64, action: impl FnOnce(&mut [u8]) -> T) -> T {
        let mut bytes = self.0.lock().expect("no holder panics");
        let start = usize::try_from(offset_bytes).unwrap_or(usize::MAX);
        action(bytes.get_mut(start..).unwrap_or_default())
    }
}

impl BlockDevice for Memory {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.from(0, |bytes| bytes.len() as u64))
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.from(offset_bytes, |bytes| (&*bytes).read_exact(buffer))
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.from(offset_bytes, |mut bytes| bytes.write_all(data))
    }

    // On real storage, this is what every promise about power cuts rests on.
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let device = Arc::new(Memory(Mutex::new(vec![0; 64 << 20])));
    let secret = Secret::passphrase("only an example")?;
    // With no size given, the volume takes all that fits.
    let options = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(1 << 20);
    let volume = options.create_on(device.clone(), &secret)?;
    volume.write_at(0, b"hello")?;
    volume.close()?;

    let volume = OpenOptions::new().open_on(device, &secret)?;
    let mut greeting = [0; 5];
    volume.read_at(0, &mut greeting)?;
    assert_eq!(&greeting, b"hello");
    println!("64 MiB hold a volume of {} MiB", volume.size_bytes() >> 20);
    Ok(())
}
