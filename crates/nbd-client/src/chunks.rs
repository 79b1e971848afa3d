//! Structured replies, which block status needs. Only [`Mode::Image`](crate::Mode) agrees to them.
//!
//! Here the server says how much follows, so each length is checked against the request before it
//! is used. A read succeeds only if its chunks cover every byte exactly once.

use std::io::{self, Read};
use std::ops::Range;

use flexcrypt_nbd_wire::transmission::{
    ChunkHeader, NbdRequest, allocation, chunk, command, errno,
};

use crate::link::ServerReply;
use crate::negotiate::nonsense;
use crate::transport::receive;

/// Of a longer list of extents the rest is dropped, and asked for again.
const MAX_STATUS_BYTES: u64 = 64 << 10;
const ERROR_BIT: u16 = 1 << 15;

/// The chunks of one reply so far.
#[derive(Default)]
pub(crate) struct ChunkAssembly {
    data: Vec<u8>,
    covered: Vec<Range<usize>>,
    covered_bytes: usize,
    error: Option<u32>,
}

impl ChunkAssembly {
    /// Reads the payload of one chunk.
    pub fn add(
        &mut self,
        sent: &NbdRequest,
        chunk: &ChunkHeader,
        from: impl Read,
    ) -> io::Result<()> {
        let mut payload = from.take(chunk.length_bytes.into());
        match (chunk.kind, sent.command, chunk.length_bytes) {
            (chunk::NONE, _, 0) if chunk.flags & chunk::DONE != 0 => {}
            (chunk::OFFSET_DATA, command::READ, length @ 9..) => {
                let offset = u64::from_be_bytes(receive(&mut payload)?);
                payload.read_exact(self.claim(sent, offset, length - 8)?)?;
            }
            (chunk::OFFSET_HOLE, command::READ, 12) => {
                let offset = u64::from_be_bytes(receive(&mut payload)?);
                self.claim(sent, offset, u32::from_be_bytes(receive(&mut payload)?))?;
            }
            (chunk::BLOCK_STATUS, command::BLOCK_STATUS, length @ 12..)
                if length % 8 == 4 && self.data.is_empty() =>
            {
                // The context's id, and only one was selected.
                receive::<4>(&mut payload)?;
                self.data.resize(payload.limit().min(MAX_STATUS_BYTES) as usize, 0);
                payload.read_exact(&mut self.data)?;
            }
            (ERROR_BIT.., _, 6..) => {
                let number = u32::from_be_bytes(receive(&mut payload)?);
                // No later error may hide that the server is stopping.
                self.error = self.error.filter(|&first| first == errno::ESHUTDOWN).or(Some(number));
            }
            _ => return Err(nonsense("a chunk does not fit its request")),
        }
        io::copy(&mut payload, &mut io::sink()).map(drop)
    }

    /// The place for a part of a read, which holds zeros so far.
    fn claim(&mut self, sent: &NbdRequest, offset: u64, length: u32) -> io::Result<&mut [u8]> {
        let (length, whole) = (length as usize, sent.length_bytes as usize);
        let fits = length > 0 && length <= whole - self.covered_bytes;
        let start = offset.checked_sub(sent.offset_bytes);
        let start = start.filter(|start| fits && *start <= (whole - length) as u64);
        let start = start.ok_or_else(|| nonsense("a chunk lies outside its read"))? as usize;
        self.data.resize(whole, 0);
        self.covered.push(start..start + length);
        self.covered_bytes += length;
        Ok(&mut self.data[start..start + length])
    }

    pub fn finish(mut self, sent: &NbdRequest) -> io::Result<ServerReply> {
        if let Some(number) = self.error {
            return Ok(Err(number));
        }
        self.covered.sort_by_key(|part| part.start);
        let is_whole = self.covered_bytes == sent.length_bytes as usize
            && self.covered.windows(2).all(|pair| pair[0].end == pair[1].start);
        if sent.command == command::READ && !is_whole {
            return Err(nonsense("the chunks of a read do not cover it"));
        }
        Ok(Ok(self.data))
    }
}

/// For each extent of a block status within `asked`: its end, and whether it reads as zeros. A hole
/// need not: an encrypted image decrypts it to noise.
pub(crate) fn zero_map(status: &[u8], asked: Range<u64>) -> Vec<(u64, bool)> {
    let mut at = asked.start;
    let extents = status.as_chunks::<8>().0.iter().map_while(|extent| {
        let extent = u64::from_be_bytes(*extent);
        let (length, flags) = (extent >> 32, extent as u32);
        (length > 0 && at < asked.end).then(|| {
            at = asked.end.min(at + length);
            (at, flags & allocation::ZERO != 0)
        })
    });
    extents.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reply to a read of 4 bytes at 100, from chunks of ones (or holes) at these places.
    fn assemble(parts: &[(u64, u32, bool)]) -> io::Result<ServerReply> {
        let sent = NbdRequest { offset_bytes: 100, length_bytes: 4, ..NbdRequest::default() };
        let mut assembly = ChunkAssembly::default();
        for &(offset, length, is_hole) in parts {
            let (kind, rest) = match is_hole {
                true => (chunk::OFFSET_HOLE, length.to_be_bytes().to_vec()),
                false => (chunk::OFFSET_DATA, vec![1; length as usize]),
            };
            let payload = [&offset.to_be_bytes()[..], &rest].concat();
            let length_bytes = payload.len() as u32;
            let header = ChunkHeader { flags: 0, kind, cookie: 0, length_bytes };
            assembly.add(&sent, &header, &payload[..])?;
        }
        assembly.finish(&sent)
    }

    #[test]
    fn chunks_must_cover_a_read_exactly() {
        assert_eq!(assemble(&[(103, 1, false), (100, 3, true)]).unwrap(), Ok(vec![0, 0, 0, 1]));
        for parts in [
            &[][..],
            &[(100, 3, false)],
            &[(100, 2, false), (101, 2, true)],
            &[(99, 4, false)],
            &[(101, 4, false)],
            &[(u64::MAX, 4, true)],
            &[(100, u32::MAX, true)],
            &[(100, 0, true), (100, 4, true)],
        ] {
            assert_eq!(assemble(parts).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }

    #[test]
    fn only_the_zero_flag_means_zeros() {
        let status = [[5, allocation::HOLE], [5, allocation::ZERO], [u32::MAX, 3], [1, 0]];
        let status: Vec<u8> = status.as_flattened().iter().flat_map(|n| n.to_be_bytes()).collect();
        assert_eq!(zero_map(&status, 10..30), [(15, false), (20, true), (30, true)]);
    }
}
