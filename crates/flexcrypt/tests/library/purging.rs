//! A store that has a secure discard, after which a range reads as anything.

use std::io;
use std::sync::Arc;

use flexcrypt::{BlockDevice, OpenOptions};
use flexcrypt_testkit::Memory;

use crate::{SIZE, cheap, read, secret};

const STORE_BYTES: usize = 64 << 20;
const PURGED: u8 = 0xd5;

struct Flash(Memory);

impl Flash {
    fn purged_bytes(&self) -> u64 {
        let mut all = vec![0; STORE_BYTES];
        self.read_at(0, &mut all).unwrap();
        all.chunks(4096).filter(|block| **block == [PURGED; 4096]).count() as u64 * 4096
    }
}

impl BlockDevice for Flash {
    fn size_bytes(&self) -> io::Result<u64> {
        self.0.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset_bytes, buffer)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.0.write_at(offset_bytes, data)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn secure_discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.0.write_at(offset_bytes, &vec![PURGED; length_bytes as usize])
    }
}

#[test]
fn a_drop_purges_one_copy_and_an_erase_the_other() {
    let flash = Arc::new(Flash(Memory::new(STORE_BYTES as u64)));
    let volume = cheap().create_on(flash.clone(), &secret()).unwrap();
    volume.write_at(0, b"kept").unwrap();
    volume.add_mirror("chacha20").unwrap();
    volume.wait_for_sweep(|_| Ok(())).unwrap();
    volume.drop_region(0).unwrap();
    volume.close().unwrap();
    let after_drop = flash.purged_bytes();
    assert!(after_drop >= SIZE);

    let volume = OpenOptions::new().open_on(flash.clone(), &secret()).unwrap();
    assert!(read(&volume, 0, 4) == b"kept" && volume.check(|_, _| Ok(())).unwrap().is_clean());
    volume.erase().unwrap();
    assert!(flash.purged_bytes() >= after_drop + SIZE);
}
