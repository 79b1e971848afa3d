//! Requests and replies on an open export. Extended headers are not covered.

use crate::fields::{Fields, Malformed, join};

const REQUEST_MAGIC: u32 = 0x2560_9513;
const SIMPLE_REPLY_MAGIC: u32 = 0x6744_6698;
const CHUNK_MAGIC: u32 = 0x668e_33ef;

/// The largest read or write that every peer should accept.
pub const MAX_PAYLOAD_BYTES: u32 = 32 << 20;

/// What a request asks for.
pub mod command {
    /// Returns data.
    pub const READ: u16 = 0;
    /// Stores the data that follows the request.
    pub const WRITE: u16 = 1;
    /// Ends the connection once earlier requests are answered. Has no reply.
    pub const DISC: u16 = 2;
    /// Makes every answered write durable.
    pub const FLUSH: u16 = 3;
    /// Says that a range is no longer needed.
    pub const TRIM: u16 = 4;
    /// Says that a range will be read soon.
    pub const CACHE: u16 = 5;
    /// Makes a range read as zeros.
    pub const WRITE_ZEROES: u16 = 6;
    /// Describes a range in the selected metadata contexts.
    pub const BLOCK_STATUS: u16 = 7;
}

/// Bits that modify a request.
pub mod command_flag {
    /// Answer only once this request's changes are durable.
    pub const FUA: u16 = 1 << 0;
    /// Keep a zeroed range allocated.
    pub const NO_HOLE: u16 = 1 << 1;
    /// Answer a read in one chunk.
    pub const DF: u16 = 1 << 2;
    /// Report a single extent.
    pub const REQ_ONE: u16 = 1 << 3;
    /// Fail unless zeroing is faster than writing.
    pub const FAST_ZERO: u16 = 1 << 4;
}

/// Error numbers, which are the same on every host.
pub mod errno {
    /// The export is read-only.
    pub const EPERM: u32 = 1;
    /// The storage failed.
    pub const EIO: u32 = 5;
    /// The server is out of memory.
    pub const ENOMEM: u32 = 12;
    /// The request makes no sense.
    pub const EINVAL: u32 = 22;
    /// The storage is full, or a write passes its end.
    pub const ENOSPC: u32 = 28;
    /// A structured read is too large.
    pub const EOVERFLOW: u32 = 75;
    /// A fast zero would be no faster than a write.
    pub const ENOTSUP: u32 = 95;
    /// The server is stopping.
    pub const ESHUTDOWN: u32 = 108;
}

/// The kinds of chunk in a structured reply.
pub mod chunk {
    /// No payload.
    pub const NONE: u16 = 0;
    /// A 64-bit offset, then data.
    pub const OFFSET_DATA: u16 = 1;
    /// A 64-bit offset and the 32-bit length of a run of zeros.
    pub const OFFSET_HOLE: u16 = 2;
    /// A context's id, then pairs of 32-bit length and status.
    pub const BLOCK_STATUS: u16 = 5;
    /// An error number, a 16-bit length and a message.
    pub const ERROR: u16 = 0x8001;
}

/// Status bits of the `base:allocation` context.
pub mod allocation {
    /// The extent takes no space.
    pub const HOLE: u32 = 1 << 0;
    /// The extent reads as zeros.
    pub const ZERO: u32 = 1 << 1;
}

/// A request, less the data of a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// Any of [`command_flag`].
    pub flags: u16,
    /// One of [`command`].
    pub command: u16,
    /// The client's label, which the reply repeats.
    pub cookie: u64,
    /// Where the range starts.
    pub offset_bytes: u64,
    /// How long the range is.
    pub length_bytes: u32,
}

impl Request {
    /// The size of a request as it is sent.
    pub const BYTES: usize = 28;

    /// Reads a request. Only its magic number is checked: other mistakes deserve a reply.
    #[inline]
    pub fn parse(bytes: &[u8; Self::BYTES]) -> Result<Self, Malformed> {
        let mut fields = Fields(bytes);
        if fields.u32()? != REQUEST_MAGIC {
            return Err(Malformed("a request has the wrong magic number"));
        }
        Ok(Self {
            flags: fields.u16()?,
            command: fields.u16()?,
            cookie: fields.u64()?,
            offset_bytes: fields.u64()?,
            length_bytes: fields.u32()?,
        })
    }

    /// The request as it is sent.
    #[inline]
    pub fn encode(&self) -> [u8; Self::BYTES] {
        join(&[
            &REQUEST_MAGIC.to_be_bytes(),
            &self.flags.to_be_bytes(),
            &self.command.to_be_bytes(),
            &self.cookie.to_be_bytes(),
            &self.offset_bytes.to_be_bytes(),
            &self.length_bytes.to_be_bytes(),
        ])
    }
}

/// A simple reply, less the data of a successful read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SimpleReply {
    /// Zero, or one of [`errno`].
    pub error: u32,
    /// The request's label.
    pub cookie: u64,
}

impl SimpleReply {
    /// The size of the reply as it is sent.
    pub const BYTES: usize = 16;

    /// Reads the reply.
    #[inline]
    pub fn parse(bytes: &[u8; Self::BYTES]) -> Result<Self, Malformed> {
        let mut fields = Fields(bytes);
        if fields.u32()? != SIMPLE_REPLY_MAGIC {
            return Err(Malformed("a reply has the wrong magic number"));
        }
        Ok(Self { error: fields.u32()?, cookie: fields.u64()? })
    }

    /// The reply as it is sent.
    #[inline]
    pub fn encode(&self) -> [u8; Self::BYTES] {
        join(&[
            &SIMPLE_REPLY_MAGIC.to_be_bytes(),
            &self.error.to_be_bytes(),
            &self.cookie.to_be_bytes(),
        ])
    }
}

/// The start of one chunk of a structured reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkHeader {
    /// Whether this is the last chunk of its reply.
    pub done: bool,
    /// One of [`chunk`].
    pub kind: u16,
    /// The request's label.
    pub cookie: u64,
    /// How much payload follows.
    pub length_bytes: u32,
}

impl ChunkHeader {
    /// The size of the header as it is sent.
    pub const BYTES: usize = 20;

    /// Reads the header.
    #[inline]
    pub fn parse(bytes: &[u8; Self::BYTES]) -> Result<Self, Malformed> {
        let mut fields = Fields(bytes);
        if fields.u32()? != CHUNK_MAGIC {
            return Err(Malformed("a chunk has the wrong magic number"));
        }
        Ok(Self {
            done: fields.u16()? & 1 != 0,
            kind: fields.u16()?,
            cookie: fields.u64()?,
            length_bytes: fields.u32()?,
        })
    }

    /// The header as it is sent.
    #[inline]
    pub fn encode(&self) -> [u8; Self::BYTES] {
        join(&[
            &CHUNK_MAGIC.to_be_bytes(),
            &u16::from(self.done).to_be_bytes(),
            &self.kind.to_be_bytes(),
            &self.cookie.to_be_bytes(),
            &self.length_bytes.to_be_bytes(),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_the_protocols_layout() {
        let mut bytes =
            *b"\x25\x60\x95\x13\0\x01\0\x06\0\0\0\0\0\0\0\x07\0\0\0\x01\0\0\0\0\0\0\x10\0";
        let request = Request {
            flags: command_flag::FUA,
            command: command::WRITE_ZEROES,
            cookie: 7,
            offset_bytes: 1 << 32,
            length_bytes: 4096,
        };
        assert_eq!(Request::parse(&bytes), Ok(request));
        assert_eq!(request.encode(), bytes);
        bytes[0] ^= 1;
        assert!(Request::parse(&bytes).is_err());
    }
}
