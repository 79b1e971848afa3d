//! What clients hear once the volume's store has failed.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use flexcrypt::{BlockDevice, CreateOptions, Secret};
use flexcrypt_blockdev::VolumeDisk;
use flexcrypt_nbd::{NbdServer, ServerLimits, exports};
use flexcrypt_testkit::Memory;

use crate::client::Client;

struct Store {
    memory: Memory,
    fails_to_sync: AtomicBool,
}

impl BlockDevice for Store {
    fn size_bytes(&self) -> io::Result<u64> {
        self.memory.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.memory.read_at(offset_bytes, buffer)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.memory.write_at(offset_bytes, data)
    }

    fn sync(&self) -> io::Result<()> {
        if self.fails_to_sync.load(Relaxed) { Err(io::Error::other("worn out")) } else { Ok(()) }
    }
}

#[test]
fn reconnecting_does_not_make_a_failed_flush_succeed() {
    let store = Arc::new(Store { memory: Memory::new(64 << 20), fails_to_sync: false.into() });
    let options = CreateOptions::new().size_bytes(1 << 20);
    let options = options.kdf_time(Duration::ZERO).kdf_memory_bytes(64 << 10);
    let volume = Arc::new(options.create_on(store.clone(), &Secret::key(b"k").unwrap()).unwrap());
    let exports = exports::all(VolumeDisk::new(volume.clone(), false), None);
    let server = NbdServer::new(exports, ServerLimits::default(), None).unwrap();
    let connect = || {
        let (ours, theirs) = UnixStream::pair().unwrap();
        server.admit(theirs).unwrap();
        Client::new(ours).greet().open(false)
    };

    let mut first = connect();
    first.write(0, b"safe").unwrap();
    first.flush().unwrap();
    store.fails_to_sync.store(true, Relaxed);
    first.write(8192, b"in doubt").unwrap();
    assert!(first.flush().is_err());

    store.fails_to_sync.store(false, Relaxed);
    let mut second = connect();
    assert!(second.flush().is_err() && second.write(0, b"more").is_err());
    assert_eq!(second.read(0, 4), Ok(b"safe".to_vec()));
}
