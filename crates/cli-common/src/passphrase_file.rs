//! The passphrase in a text file: its first line, whichever editor saved it.
//!
//! Reading stops at the end of that line, so a pipe may stay open. Text whose encoding is in doubt
//! is refused, because a guess would make a volume that the prompt cannot open.

use std::io::{self, Read};

use zeroize::Zeroizing;

use crate::decode_text;

const MAX_BYTES: usize = 64 << 10;
const ENCODING: &str =
    "its encoding is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8";

/// Why a file gives no passphrase.
#[derive(Debug)]
pub(crate) enum Fault {
    Io(io::Error),
    Text(&'static str),
}

pub(crate) fn first_line(source: impl Read) -> Result<Zeroizing<String>, Fault> {
    let mut text = decode_text(&read_line(source)?).map_err(|_| Fault::Text(ENCODING))?;
    let length = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).len();
    text.truncate(length);
    if text.is_empty() {
        return Err(Fault::Text("its first line is empty"));
    }
    if text.contains('\r') {
        return Err(Fault::Text("its first line holds a stray CR; end it with LF or CRLF"));
    }
    Ok(text)
}

/// The bytes up to and including the first line feed.
fn read_line(mut source: impl Read) -> Result<Zeroizing<Vec<u8>>, Fault> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_BYTES));
    let mut byte = Zeroizing::new([0]);
    loop {
        match source.read_exact(&mut *byte) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(bytes),
            result => result.map_err(Fault::Io)?,
        }
        if bytes.len() == MAX_BYTES {
            return Err(Fault::Text("its first line is over 64 KiB; for a key, use --key-file"));
        }
        bytes.push(byte[0]);
        let ended = match &bytes[..] {
            [0xff, 0xfe, rest @ ..] => rest.len() % 2 == 0 && rest.ends_with(b"\n\0"),
            [0xfe, 0xff, rest @ ..] => rest.len() % 2 == 0 && rest.ends_with(b"\0\n"),
            rest => rest.ends_with(b"\n"),
        };
        if ended {
            return Ok(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_a_utf16_unit_is_no_line_feed() {
        let text = "\u{feff}\u{010a}\u{0a05}\u{0100}\u{0a05}🔑\nrest";
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(unit).collect();
            assert_eq!(*first_line(&bytes[..]).unwrap(), "\u{010a}\u{0a05}\u{0100}\u{0a05}🔑");
        }
    }

    #[test]
    fn reading_stops_at_the_line_feed_or_the_limit() {
        let mut source = &b"one\ntwo"[..];
        assert_eq!(*first_line(&mut source).unwrap(), "one");
        assert_eq!(source, b"two");
        assert!(matches!(first_line(io::repeat(b'a')), Err(Fault::Text(_))));
    }
}
