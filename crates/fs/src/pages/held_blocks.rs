//! Blocks that take one small write after another, as the end of a log does.
//!
//! The first write to a block goes to the volume. Those that follow change a copy in memory, which
//! is written once. That is an overwrite, so it needs no space, and `ENOSPC` is never put off.
//! Under a snapshot it would need some, so then nothing is held.

use std::collections::HashMap;
use std::sync::Arc;

use flexcrypt::Volume;
use parking_lot::Mutex;

use super::duplicated_block::PageBytes;
use crate::Result;
use crate::format::{BLOCK_BYTES, Ino};

const MAX_FILES: usize = 64;

/// The block of the volume that a file's last write went to.
struct LastBlock {
    number: u64,
    cipher: Option<String>,
    /// What it is to hold, if that is newer than the volume's.
    held: Option<Box<PageBytes>>,
}

/// Whatever else uses a file's blocks must [settle](Self::settle) it first.
pub struct HeldBlocks {
    volume: Arc<Volume>,
    files: Mutex<HashMap<Ino, LastBlock>>,
}

impl HeldBlocks {
    pub fn new(volume: Arc<Volume>) -> Self {
        Self { volume, files: Mutex::default() }
    }

    /// Notes a small write that has just reached the volume.
    pub fn note(&self, ino: Ino, number: u64, cipher: Option<&str>) {
        let mut files = self.files.lock();
        if files.len() >= MAX_FILES {
            files.retain(|_, last| last.held.is_some());
        }
        if files.len() < MAX_FILES {
            files.insert(ino, LastBlock { number, cipher: cipher.map(str::to_owned), held: None });
        }
    }

    /// Takes `data` for a byte of the volume, if it lies in the file's last block.
    pub fn take(&self, ino: Ino, offset: u64, data: &[u8]) -> Result<bool> {
        let (number, skip) = (offset / BLOCK_BYTES, (offset % BLOCK_BYTES) as usize);
        let mut files = self.files.lock();
        let Some(last) =
            files.get_mut(&ino).filter(|it| it.number == number && !self.volume.keeps_snapshots())
        else {
            return Ok(false);
        };
        let block = match &mut last.held {
            Some(block) => block,
            held => {
                let mut block: Box<PageBytes> = Box::new([0; _]);
                self.volume.read_at(number * BLOCK_BYTES, &mut *block)?;
                held.insert(block)
            }
        };
        block[skip..][..data.len()].copy_from_slice(data);
        Ok(true)
    }

    pub fn settle(&self, ino: Ino) -> Result<()> {
        let mut files = self.files.lock();
        files.get_mut(&ino).map_or(Ok(()), |last| self.write(last))?;
        files.remove(&ino);
        Ok(())
    }

    /// Drops what is held for a file that is being deleted.
    pub fn forget(&self, ino: Ino) {
        self.files.lock().remove(&ino);
    }

    /// Writes all that is held, as must happen before a commit records the sizes that cover it.
    pub fn write_all(&self) -> Result<()> {
        self.files.lock().values_mut().try_for_each(|last| self.write(last))
    }

    fn write(&self, last: &mut LastBlock) -> Result<()> {
        // The volume seals in place, and a failure must leave the block as it was.
        let Some(mut copy) = last.held.as_deref().copied() else { return Ok(()) };
        let offset = last.number * BLOCK_BYTES;
        match &last.cipher {
            Some(cipher) => self.volume.write_scratch_at_as(offset, &mut copy, cipher),
            None => self.volume.write_scratch_at(offset, &mut copy),
        }?;
        last.held = None;
        Ok(())
    }
}
