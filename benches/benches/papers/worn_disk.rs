//! A file that can be made as slow as an SSD at the end of its life.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use flexcrypt::BlockDevice;

/// As in the SwitchCrypt paper.
const DELAY: Duration = Duration::from_millis(20);

pub struct WornDisk {
    file: File,
    is_worn: AtomicBool,
}

impl WornDisk {
    /// It starts out healthy.
    pub fn new(folder: &Path, size_bytes: u64) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        file.set_len(size_bytes)?;
        Ok(Self { file, is_worn: AtomicBool::new(false) })
    }

    pub fn set_worn(&self, is_worn: bool) {
        self.is_worn.store(is_worn, Relaxed);
    }

    fn after_delay(&self) -> &File {
        if self.is_worn.load(Relaxed) {
            thread::sleep(DELAY);
        }
        &self.file
    }
}

impl BlockDevice for WornDisk {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_many(&mut [(offset_bytes, buffer)])
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.write_many(&[(offset_bytes, data)])
    }

    fn sync(&self) -> io::Result<()> {
        self.after_delay().sync_data()
    }

    /// Requests that are queued together wait together.
    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        let file = self.after_delay();
        reads.iter_mut().try_for_each(|(offset, buffer)| file.read_exact_at(buffer, *offset))
    }

    fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        let file = self.after_delay();
        writes.iter().try_for_each(|(offset, data)| file.write_all_at(data, *offset))
    }
}
