//! The messages that come before transmission: greeting, options and their replies.
//!
//! Encoders expect strings of at most [`MAX_STRING_BYTES`], and parsers return no others.

use bytes::{Buf, BufMut};

use crate::fields::{CUT_SHORT, Malformed, end, message};

/// The longest name, query or message.
pub const MAX_STRING_BYTES: usize = 4096;
/// The zeros that follow the answer to `EXPORT_NAME`, unless `NO_ZEROES` was agreed.
pub const EXPORT_NAME_PADDING_BYTES: usize = 124;
/// The metadata context that tells data from holes.
pub const BASE_ALLOCATION: &str = "base:allocation";

/// Bits of the greeting, and of the client's 32-bit answer to it.
pub mod handshake_flag {
    /// Unknown options get an error instead of ending the connection.
    pub const FIXED_NEWSTYLE: u16 = 1 << 0;
    /// No padding follows the answer to `EXPORT_NAME`.
    pub const NO_ZEROES: u16 = 1 << 1;
}

/// What a client can ask for.
pub mod option {
    /// Opens an export, with no way to report an error.
    pub const EXPORT_NAME: u32 = 1;
    /// Ends the connection.
    pub const ABORT: u32 = 2;
    /// Lists the exports.
    pub const LIST: u32 = 3;
    /// Continues inside TLS.
    pub const STARTTLS: u32 = 5;
    /// Describes an export.
    pub const INFO: u32 = 6;
    /// Describes an export and opens it.
    pub const GO: u32 = 7;
    /// Allows replies in chunks.
    pub const STRUCTURED_REPLY: u32 = 8;
    /// Lists the metadata contexts that match some queries.
    pub const LIST_META_CONTEXT: u32 = 9;
    /// Selects the contexts that block status reports.
    pub const SET_META_CONTEXT: u32 = 10;
}

/// The kinds of answer to an option.
pub mod reply {
    /// Success, and the last reply to its option.
    pub const ACK: u32 = 1;
    /// The name of one export.
    pub const SERVER: u32 = 2;
    /// One fact about an export.
    pub const INFO: u32 = 3;
    /// The id and name of one metadata context.
    pub const META_CONTEXT: u32 = 4;
    /// Set in every error. An error's data is a message for people.
    pub const ERROR_BIT: u32 = 1 << 31;
    /// The option is unknown.
    pub const ERR_UNSUP: u32 = ERROR_BIT | 1;
    /// The server's configuration forbids it.
    pub const ERR_POLICY: u32 = ERROR_BIT | 2;
    /// The option is malformed or out of place.
    pub const ERR_INVALID: u32 = ERROR_BIT | 3;
    /// TLS must come first.
    pub const ERR_TLS_REQD: u32 = ERROR_BIT | 5;
    /// There is no such export.
    pub const ERR_UNKNOWN: u32 = ERROR_BIT | 6;
    /// The server is stopping.
    pub const ERR_SHUTDOWN: u32 = ERROR_BIT | 7;
    /// The option is too large.
    pub const ERR_TOO_BIG: u32 = ERROR_BIT | 9;
}

/// The facts that `INFO` and `GO` can ask for.
pub mod info {
    /// Size and flags; always sent.
    pub const EXPORT: u16 = 0;
    /// The canonical name.
    pub const NAME: u16 = 1;
    /// Limits on the size of requests.
    pub const BLOCK_SIZE: u16 = 3;
}

/// What an export supports: the protocol's transmission flags.
pub mod export_flag {
    /// Always set.
    pub const HAS_FLAGS: u16 = 1 << 0;
    /// Writes fail.
    pub const READ_ONLY: u16 = 1 << 1;
    /// `FLUSH` works.
    pub const SEND_FLUSH: u16 = 1 << 2;
    /// The `FUA` flag works.
    pub const SEND_FUA: u16 = 1 << 3;
    /// `TRIM` works.
    pub const SEND_TRIM: u16 = 1 << 5;
    /// `WRITE_ZEROES` works.
    pub const SEND_WRITE_ZEROES: u16 = 1 << 6;
    /// The `DF` flag works; only with structured replies.
    pub const SEND_DF: u16 = 1 << 7;
    /// A flush on one connection covers all of them.
    pub const CAN_MULTI_CONN: u16 = 1 << 8;
    /// `CACHE` works.
    pub const SEND_CACHE: u16 = 1 << 10;
    /// The `FAST_ZERO` flag works.
    pub const SEND_FAST_ZERO: u16 = 1 << 11;
}

/// Checks the protocol's rules for strings.
pub fn parse_string(bytes: &[u8]) -> Result<&str, Malformed> {
    if bytes.len() > MAX_STRING_BYTES {
        return Err(Malformed("a string is longer than 4096 bytes"));
    }
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or(Malformed("a string is not UTF-8 free of NUL"))
}

/// Takes a string behind its 32-bit length.
fn take_string<'a>(data: &mut &'a [u8]) -> Result<&'a str, Malformed> {
    let length = data.try_get_u32()? as usize;
    parse_string(data.split_off(..length).ok_or(CUT_SHORT)?)
}

fn put_string(data: &mut Vec<u8>, text: &str) {
    data.put_u32(text.len() as u32);
    data.put_slice(text.as_bytes());
}

message! {
    /// The server's first message.
    Greeting {
        const b"NBDMAGIC", else "the greeting is not that of an NBD server";
        const b"IHAVEOPT", else "the greeting is not that of the newstyle protocol";
        /// Any of [`handshake_flag`].
        pub flags: u16,
    }
}

message! {
    /// The start of an option.
    OptionHeader {
        const b"IHAVEOPT", else "an option has the wrong magic number";
        /// One of [`option`].
        pub option: u32,
        /// How much data follows.
        pub length_bytes: u32,
    }
}

message! {
    /// The start of an answer to an option.
    OptionReplyHeader {
        const b"\x00\x03\xe8\x89\x04\x55\x65\xa9",
            else "the reply to an option has the wrong magic number";
        /// The option that this answers.
        pub option: u32,
        /// One of [`reply`].
        pub kind: u32,
        /// How much data follows.
        pub length_bytes: u32,
    }
}

message! {
    /// The answer to `EXPORT_NAME`, and the [`info::EXPORT`] fact.
    ExportDetails {
        /// The size of the export.
        pub size_bytes: u64,
        /// Any of [`export_flag`].
        pub flags: u16,
    }
}

message! {
    /// The [`info::BLOCK_SIZE`] fact.
    BlockSizes {
        /// Offsets and lengths are multiples of this.
        pub minimum_bytes: u32,
        /// A smaller request is slow.
        pub preferred_bytes: u32,
        /// The longest read or write.
        pub maximum_bytes: u32,
    }
}

/// The data of `INFO` and `GO`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InfoRequest<'a> {
    /// The export's name; empty for the default one.
    pub export: &'a str,
    /// At most 65535 of [`info`].
    pub wanted: Vec<u16>,
}

impl<'a> InfoRequest<'a> {
    /// Reads the whole of an option's data.
    pub fn parse(mut data: &'a [u8]) -> Result<Self, Malformed> {
        let export = take_string(&mut data)?;
        let wanted =
            (0..data.try_get_u16()?).map(|_| data.try_get_u16()).collect::<Result<_, _>>()?;
        end(Self { export, wanted }, data)
    }

    /// The option's data.
    pub fn encode(&self) -> Vec<u8> {
        let mut data = Vec::new();
        put_string(&mut data, self.export);
        data.put_u16(self.wanted.len() as u16);
        data.extend(self.wanted.iter().flat_map(|kind| kind.to_be_bytes()));
        data
    }
}

/// The data of `LIST_META_CONTEXT` and `SET_META_CONTEXT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContextRequest<'a> {
    /// The export's name; empty for the default one.
    pub export: &'a str,
    /// Names of contexts, or for a listing also namespaces.
    pub queries: Vec<&'a str>,
}

impl<'a> ContextRequest<'a> {
    /// Reads the whole of an option's data.
    pub fn parse(mut data: &'a [u8]) -> Result<Self, Malformed> {
        let export = take_string(&mut data)?;
        // The count is the peer's claim, so it must not size an allocation.
        let mut queries = Vec::new();
        for _ in 0..data.try_get_u32()? {
            queries.push(take_string(&mut data)?);
        }
        end(Self { export, queries }, data)
    }

    /// The option's data.
    pub fn encode(&self) -> Vec<u8> {
        let mut data = Vec::new();
        put_string(&mut data, self.export);
        data.put_u32(self.queries.len() as u32);
        for query in &self.queries {
            put_string(&mut data, query);
        }
        data
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn option_data_must_fit_its_fields_exactly() {
        let go = b"\0\0\0\x02hi\0\x01\0\x03";
        let parsed = InfoRequest::parse(go).unwrap();
        assert_eq!(parsed, InfoRequest { export: "hi", wanted: vec![info::BLOCK_SIZE] });
        assert_eq!(parsed.encode(), go);
        let set = b"\0\0\0\0\0\0\0\x01\0\0\0\x05base:";
        let parsed = ContextRequest::parse(set).unwrap();
        assert_eq!(parsed, ContextRequest { export: "", queries: vec!["base:"] });
        assert_eq!(parsed.encode(), set);

        assert!((0..go.len()).all(|cut| InfoRequest::parse(&go[..cut]).is_err()));
        assert!((0..set.len()).all(|cut| ContextRequest::parse(&set[..cut]).is_err()));
        assert!(InfoRequest::parse(&[&go[..], b"x"].concat()).is_err());
        assert!(ContextRequest::parse(b"\0\0\0\0\xff\xff\xff\xff").is_err());
    }

    #[test]
    fn strings_are_short_utf8_without_nul() {
        assert!(parse_string(&[b'a'; 4096]).is_ok());
        for bad in [&[b'a'; 4097][..], b"a\0", b"\xff"] {
            assert!(parse_string(bad).is_err());
        }
    }
}
