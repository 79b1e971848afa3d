//! A volume as a stream, for code that expects a file.

use std::borrow::Borrow;
use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::{Error, ErrorKind, Volume};

/// A position in a [`Volume`], which `V` owns, borrows or shares through an `Arc`.
///
/// It behaves like a block device: reading at the end gives nothing, and writing there is an error.
/// [`Write::flush`] makes writes durable. It has no buffer, so wrap it in one for tiny reads or
/// writes.
#[derive(Clone, Debug)]
pub struct Cursor<V> {
    volume: V,
    position: u64,
}

impl<V: Borrow<Volume>> Cursor<V> {
    /// A cursor at the start of `volume`.
    pub fn new(volume: V) -> Self {
        Self { volume, position: 0 }
    }

    /// Gives the volume back.
    pub fn into_inner(self) -> V {
        self.volume
    }

    fn volume(&self) -> &Volume {
        self.volume.borrow()
    }

    /// How many of `wanted` bytes lie before the end.
    fn fitting(&self, wanted: usize) -> usize {
        self.volume().size_bytes().saturating_sub(self.position).min(wanted as u64) as usize
    }
}

impl<V: Borrow<Volume>> Read for Cursor<V> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fitting(buffer.len());
        if length > 0 {
            self.volume().read_at(self.position, &mut buffer[..length])?;
            self.position += length as u64;
        }
        Ok(length)
    }
}

impl<V: Borrow<Volume>> Write for Cursor<V> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let length = self.fitting(data.len());
        if length > 0 {
            self.volume().write_at(self.position, &data[..length])?;
            self.position += length as u64;
        } else if !data.is_empty() {
            let problem = format!("the volume ends at byte {}", self.volume().size_bytes());
            return Err(Error::new(ErrorKind::NoSpace, problem).into());
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.volume().flush()?)
    }
}

impl<V: Borrow<Volume>> Seek for Cursor<V> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(delta) => self.volume().size_bytes().checked_add_signed(delta),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
        };
        self.position = position.ok_or_else(|| {
            Error::new(ErrorKind::OutOfRange, "cannot seek to a negative or overflowing position")
        })?;
        Ok(self.position)
    }
}
