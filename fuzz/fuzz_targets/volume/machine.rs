//! A store in memory, and a host whose keys are known and whose crypts accept every tag.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use flexcrypt_core::{BlockDevice, Crypt, Forged, Host, Message, Result};

use super::{BLOCK, Blocks, KEY};

pub struct Memory {
    pub size_bytes: u64,
    pub blocks: Mutex<Blocks>,
}

impl Memory {
    fn first_block(&self, offset_bytes: u64, length_bytes: usize) -> io::Result<u64> {
        let inside = offset_bytes.saturating_add(length_bytes as u64) <= self.size_bytes;
        inside.then_some(offset_bytes / BLOCK as u64).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

impl BlockDevice for Memory {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.size_bytes)
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (first, blocks) = (self.first_block(offset_bytes, buffer.len())?, self.blocks.lock());
        let blocks = blocks.unwrap();
        for (index, bytes) in (first..).zip(buffer.as_chunks_mut().0) {
            *bytes = blocks.get(&index).map_or([0; BLOCK], |block| **block);
        }
        Ok(())
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        let blocks = data.as_chunks().0.iter().map(|bytes| Arc::new(*bytes));
        let first = self.first_block(offset_bytes, data.len())?;
        self.blocks.lock().unwrap().extend((first..).zip(blocks));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Keys are fixed, and nonces come from a counter.
pub struct OpenHost(pub AtomicU64);

impl Host for OpenHost {
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(KEY[0]);
        if bytes.len() == flexcrypt_core::NONCE_BYTES {
            bytes[4..].copy_from_slice(&self.0.fetch_add(1, Ordering::Relaxed).to_le_bytes());
        }
        Ok(())
    }

    fn crypt(&self, name: &str) -> Option<Arc<dyn Crypt>> {
        match name {
            "plain" => Some(Arc::new(Identity("plain", 0))),
            "extra" => Some(Arc::new(Identity("extra", 24))),
            _ => None,
        }
    }
}

struct Identity(&'static str, usize);

impl Crypt for Identity {
    fn name(&self) -> &str {
        self.0
    }

    fn extra_bytes(&self) -> usize {
        self.1
    }

    fn seal(&self, _: &[u8; 32], _: &mut [Message<'_>]) {}

    fn open(&self, _: &[u8; 32], _: &mut [Message<'_>]) -> Result<(), Forged> {
        Ok(())
    }
}
