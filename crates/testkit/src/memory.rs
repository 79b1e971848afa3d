//! A store in memory that several threads can write at once, as they can a block device. A file in
//! tmpfs takes one writer at a time.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use flexcrypt_core::BlockDevice;

const STRIPE_BYTES: usize = 64 << 10;

/// Each stripe has a lock of its own.
pub struct Memory(Vec<Mutex<Vec<u8>>>);

impl Memory {
    /// Zeros.
    pub fn new(size_bytes: u64) -> Self {
        let stripes = 0..size_bytes.div_ceil(STRIPE_BYTES as u64);
        Self(stripes.map(|_| Mutex::new(vec![0; STRIPE_BYTES])).collect())
    }

    /// Gives `copy` each part of the store that a request covers, and where that lies in the request.
    fn each(
        &self,
        offset_bytes: u64,
        length: usize,
        mut copy: impl FnMut(&mut [u8], Range<usize>),
    ) -> io::Result<()> {
        let mut done = 0;
        while done < length {
            let at = offset_bytes as usize + done;
            let stripe = self.0.get(at / STRIPE_BYTES).ok_or(io::ErrorKind::UnexpectedEof)?;
            let mut stripe = stripe.lock().unwrap_or_else(PoisonError::into_inner);
            let rest = &mut stripe[at % STRIPE_BYTES..];
            let count = rest.len().min(length - done);
            copy(&mut rest[..count], done..done + count);
            done += count;
        }
        Ok(())
    }
}

impl BlockDevice for Memory {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok((self.0.len() * STRIPE_BYTES) as u64)
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.each(offset_bytes, buffer.len(), |stored, part| buffer[part].copy_from_slice(stored))
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.each(offset_bytes, data.len(), |stored, part| stored.copy_from_slice(&data[part]))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
