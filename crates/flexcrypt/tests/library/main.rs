//! The library, as an embedder uses it.

mod backups;
mod ciphers;
mod examples;
mod export;
mod slips;
mod vanishing;

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use flexcrypt::{BlockDevice, CreateOptions, ErrorKind, Header, OpenOptions, Secret, Volume};

const SIZE: u64 = 8 << 20;

fn secret() -> Secret {
    Secret::passphrase("open sesame").unwrap()
}

fn cheap() -> CreateOptions {
    CreateOptions::new().size_bytes(SIZE).kdf_time(Duration::ZERO).kdf_memory_bytes(64 << 10)
}

fn read(volume: &Volume, offset_bytes: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0xee; length];
    volume.read_at(offset_bytes, &mut bytes).unwrap();
    bytes
}

#[derive(Default)]
struct Memory(Mutex<Vec<u8>>);

impl Memory {
    fn snapshot(&self) -> Arc<Self> {
        Arc::new(Self(Mutex::new(self.0.lock().unwrap().clone())))
    }
}

impl BlockDevice for Memory {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.0.lock().unwrap().len() as u64)
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = self.0.lock().unwrap();
        bytes.get(offset_bytes as usize..).unwrap_or_default().read_exact(buffer)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        let mut bytes = self.0.lock().unwrap();
        bytes.get_mut(offset_bytes as usize..).unwrap_or_default().write_all(data)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        self.0.lock().unwrap().resize(size_bytes as usize, 0);
        Ok(())
    }
}

#[test]
fn closing_frees_the_store_while_the_handle_lives() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let first = cheap().create(&file, &secret()).unwrap();
    first.write_at(5, b"one").unwrap();
    assert_eq!(Volume::open(&file, &secret()).unwrap_err().kind(), ErrorKind::InUse);
    first.close().unwrap();
    first.close().unwrap();

    let second = Volume::open(&file, &secret()).unwrap();
    assert_eq!(first.write_at(5, b"bad").unwrap_err().kind(), ErrorKind::ReadOnly);
    assert!(first.read_at(1 << 20, &mut [0]).is_err());
    second.write_at(8, b"two").unwrap();
    drop((first, second));

    let reader = OpenOptions::new().read_only(true).open(&file, &secret()).unwrap();
    assert_eq!(read(&reader, 4, 8), b"\0onetwo\0");
    assert_eq!(reader.zero(0, 4096).unwrap_err().kind(), ErrorKind::ReadOnly);
}

#[test]
fn a_cursor_behaves_like_a_block_device() {
    let volume = cheap().create_on(Arc::new(Memory::default()), &secret()).unwrap();
    let mut cursor = volume.cursor();
    assert_eq!(cursor.seek(SeekFrom::End(-3)).unwrap(), SIZE - 3);
    assert_eq!(cursor.write_all(b"abcd").unwrap_err().kind(), io::ErrorKind::StorageFull);
    cursor.flush().unwrap();
    cursor.seek(SeekFrom::Current(-4)).unwrap();
    let mut tail = Vec::new();
    cursor.read_to_end(&mut tail).unwrap();
    assert_eq!(tail, b"\0abc");
    assert!(cursor.seek(SeekFrom::Current(i64::MIN)).is_err());
    cursor.seek(SeekFrom::Start(u64::MAX)).unwrap();
    assert_eq!(cursor.read(&mut [0]).unwrap(), 0);
}

#[test]
fn threads_share_a_volume_on_a_store_of_the_embedder() {
    let store = Arc::new(Memory::default());
    let volume = cheap().create_on(store.clone(), &secret()).unwrap();
    let length = 1_000_001;
    thread::scope(|scope| {
        for n in 0..4 {
            let volume = &volume;
            scope.spawn(move || {
                for round in (0..20).rev() {
                    let data = vec![round + n + 1; length];
                    volume.write_at(u64::from(n) * length as u64, &data).unwrap();
                }
            });
        }
    });
    volume.close().unwrap();

    let again = cheap().create_on(store.clone(), &secret());
    assert_eq!(again.unwrap_err().kind(), ErrorKind::WouldOverwrite);
    let wrong = OpenOptions::new().open_on(store.clone(), &Secret::passphrase("no").unwrap());
    assert_eq!(wrong.unwrap_err().kind(), ErrorKind::WrongSecret);
    let volume = OpenOptions::new().open_on(store, &secret()).unwrap();
    for n in 0..4 {
        assert!(read(&volume, u64::from(n) * length as u64, length) == vec![n + 1; length]);
    }
    assert!(volume.check(|_, _| Ok(())).unwrap().is_clean());
}

#[test]
fn a_write_becomes_durable_without_a_flush() {
    let store = Arc::new(Memory::default());
    let volume = cheap().create_on(store.clone(), &secret()).unwrap();
    volume.write_at(0, b"kept").unwrap();
    let deadline = Instant::now() + Duration::from_secs(120);
    let after_a_crash = || OpenOptions::new().open_on(store.snapshot(), &secret()).unwrap();
    while read(&after_a_crash(), 0, 4) != b"kept" {
        assert!(Instant::now() < deadline, "the background thread never committed");
        thread::sleep(Duration::from_millis(500));
    }
}

#[test]
fn calibration_spends_the_time_it_is_given() {
    let file = tempfile::NamedTempFile::new().unwrap();
    cheap().kdf_time(Duration::from_millis(200)).create(&file, &secret()).unwrap();
    let slot = &Header::read(&file).unwrap().slots[0];
    assert_eq!(slot.memory_bytes, 64 << 10);
    assert!(slot.passes > 1);
}

#[test]
fn a_secret_does_not_show() {
    assert_eq!(format!("{:?}", secret()), "Secret { kind: Passphrase, .. }");
}
