//! The library, as an embedder uses it.

mod backups;
mod ciphers;
mod dependencies;
mod examples;
mod export;
mod history;
mod purging;
mod slips;
mod vanishing;

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use flexcrypt::{BlockDevice, CreateOptions, ErrorKind, Header, OpenOptions, Secret, Volume};
use flexcrypt_testkit::Memory;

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

/// A store that starts empty, grows when asked, and tells of each sync.
struct OwnStore {
    memory: Memory,
    size_bytes: AtomicU64,
    synced: mpsc::Sender<()>,
}

impl OwnStore {
    fn new() -> (Arc<Self>, mpsc::Receiver<()>) {
        let (synced, syncs) = mpsc::channel();
        (Arc::new(Self { memory: Memory::new(8 * SIZE), size_bytes: 0.into(), synced }), syncs)
    }

    fn snapshot(&self) -> Arc<Memory> {
        let mut bytes = vec![0; self.size_bytes.load(SeqCst) as usize];
        self.read_at(0, &mut bytes).unwrap();
        let copy = Memory::new(bytes.len() as u64);
        copy.write_at(0, &bytes).unwrap();
        Arc::new(copy)
    }
}

impl BlockDevice for OwnStore {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.size_bytes.load(SeqCst))
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        assert!(offset_bytes + buffer.len() as u64 <= self.size_bytes()?);
        self.memory.read_at(offset_bytes, buffer)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        assert!(offset_bytes + data.len() as u64 <= self.size_bytes()?);
        self.memory.write_at(offset_bytes, data)
    }

    fn sync(&self) -> io::Result<()> {
        let _ = self.synced.send(());
        Ok(())
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        self.size_bytes.store(size_bytes, SeqCst);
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
    let volume = cheap().create_on(OwnStore::new().0, &secret()).unwrap();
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
    let (store, _) = OwnStore::new();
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
    let (store, syncs) = OwnStore::new();
    let volume = cheap().create_on(store.clone(), &secret()).unwrap();
    syncs.try_iter().for_each(drop);
    volume.write_at(0, b"kept").unwrap();
    let after_a_crash = || OpenOptions::new().open_on(store.snapshot(), &secret()).unwrap();
    while read(&after_a_crash(), 0, 4) != b"kept" {
        syncs
            .recv_timeout(Duration::from_secs(120))
            .expect("the background thread never committed");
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
