//! An NBD export that holds a raw image, as opposed to a volume.

use std::collections::VecDeque;
use std::io;

use flexcrypt_nbd_client::{Client, Mode};

use crate::store::location::Place;
use crate::{BlockDevice, Error, Location, Result, invalid};

/// A multiple of any alignment that a server may ask for.
const BLOCK_BYTES: u64 = 4096;
const CHUNK_BYTES: u64 = 1 << 20;

/// Reads an NBD export from start to end, past the ranges that its server says are zeros.
#[derive(Debug)]
pub struct RemoteImage {
    client: Client,
    location: Location,
    size_bytes: u64,
    offset_bytes: u64,
    /// What the server has said of the runs ahead: where each ends, and whether it is zeros.
    runs: VecDeque<(u64, bool)>,
}

impl RemoteImage {
    /// Connects to an NBD URI. It never writes there, and takes no lock.
    pub fn open(location: &Location) -> Result<Self> {
        let Place::Uri(uri) = location.place() else {
            return Err(invalid(format!("{location} is no NBD URI")));
        };
        let connect = || {
            let client = Client::connect(&uri.resolve()?, Mode::Image)?;
            let (size_bytes, location) = (client.size_bytes()?, location.clone());
            Ok(Self { client, location, size_bytes, offset_bytes: 0, runs: VecDeque::new() })
        };
        connect().map_err(|error| Error::io(format_args!("open {location}"), error))
    }

    /// The size of the image.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Passes the zeros that come next and gives their length. Then replaces `chunk` with up to
    /// 1 MiB that follows them, which is nothing at the end of the image.
    pub fn read_next(&mut self, chunk: &mut Vec<u8>) -> Result<u64> {
        let from = self.offset_bytes;
        let read = self.next_data().and_then(|start| {
            chunk.resize((self.size_bytes - start).min(CHUNK_BYTES) as usize, 0);
            self.client.read_at(start, chunk)?;
            self.offset_bytes = start + chunk.len() as u64;
            Ok(start - from)
        });
        read.map_err(|error| Error::io(format_args!("read {}", self.location), error))
    }

    fn next_data(&mut self) -> io::Result<u64> {
        let mut at = self.offset_bytes;
        while at < self.size_bytes {
            match self.runs.front() {
                None => self.runs = self.client.zero_map(at)?.into(),
                Some(&(end, _)) if end <= at => _ = self.runs.pop_front(),
                Some(&(end, true)) => at = end,
                Some(_) => return Ok(at - at % BLOCK_BYTES),
            }
        }
        Ok(self.size_bytes)
    }
}
