//! Requests and replies on an open export. Extended headers are not covered.

use crate::fields::{Malformed, message};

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
    /// Not a kind, but the flag of the last chunk of a reply.
    pub const DONE: u16 = 1 << 0;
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

message! {
    /// A request, less the data of a write. One that parses deserves a reply, however wrong it is.
    NbdRequest {
        const b"\x25\x60\x95\x13", else "a request has the wrong magic number";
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
}

message! {
    /// A simple reply, less the data of a successful read.
    SimpleReply {
        const b"\x67\x44\x66\x98", else "a reply has the wrong magic number";
        /// Zero, or one of [`errno`].
        pub error: u32,
        /// The request's label.
        pub cookie: u64,
    }
}

message! {
    /// The start of one chunk of a structured reply.
    ChunkHeader {
        const b"\x66\x8e\x33\xef", else "a chunk has the wrong magic number";
        /// May hold [`chunk::DONE`].
        pub flags: u16,
        /// One of [`chunk`].
        pub kind: u16,
        /// The request's label.
        pub cookie: u64,
        /// How much payload follows.
        pub length_bytes: u32,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_the_protocols_layout() {
        let mut bytes =
            *b"\x25\x60\x95\x13\0\x01\0\x06\0\0\0\0\0\0\0\x07\0\0\0\x01\0\0\0\0\0\0\x10\0";
        let request = NbdRequest {
            flags: command_flag::FUA,
            command: command::WRITE_ZEROES,
            cookie: 7,
            offset_bytes: 1 << 32,
            length_bytes: 4096,
        };
        assert_eq!(NbdRequest::parse(&bytes), Ok(request));
        assert_eq!(request.encode(), bytes);
        bytes[0] ^= 1;
        assert!(NbdRequest::parse(&bytes).is_err());
    }

    #[test]
    fn replies_have_the_protocols_layout() {
        let simple = SimpleReply { error: errno::EIO, cookie: 7 };
        assert_eq!(simple.encode(), *b"\x67\x44\x66\x98\0\0\0\x05\0\0\0\0\0\0\0\x07");
        let chunk =
            ChunkHeader { flags: chunk::DONE, kind: chunk::ERROR, cookie: 7, length_bytes: 6 };
        let bytes = *b"\x66\x8e\x33\xef\0\x01\x80\x01\0\0\0\0\0\0\0\x07\0\0\0\x06";
        assert_eq!((chunk.encode(), ChunkHeader::parse(&bytes)), (bytes, Ok(chunk)));
        assert!((0..bytes.len()).all(|cut| ChunkHeader::parse(&bytes[..cut]).is_err()));
        assert!(ChunkHeader::parse(&[&bytes[..], b"x"].concat()).is_err());
    }
}
