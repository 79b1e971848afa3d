//! The passphrase in a text file: its first line, whichever editor saved it.
//!
//! Reading stops at the end of that line, so a pipe may stay open. Text whose encoding is in doubt
//! is refused, because a guess would make a volume that the prompt cannot open.

use std::io::{self, Read};

use zeroize::Zeroizing;

use crate::text::TextDecoder;

const MAX_BYTES: usize = 64 << 10;
const ENCODING: &str =
    "its encoding is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8";

/// Text that is no passphrase is an error of the kind `InvalidData`.
pub(crate) fn first_line(source: impl Read) -> io::Result<Zeroizing<String>> {
    let mut text = read_line(source)?.finish(&[]).map_err(|_| unfit(ENCODING))?;
    let length = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).len();
    text.truncate(length);
    if text.is_empty() {
        return Err(unfit("its first line is empty"));
    }
    if text.contains('\r') {
        return Err(unfit("its first line holds a stray CR; end it with LF or CRLF"));
    }
    Ok(text)
}

/// Reads through the first line feed, or as far as the text is well formed.
fn read_line(mut source: impl Read) -> io::Result<TextDecoder> {
    let (mut decoder, mut byte) = (TextDecoder::new(MAX_BYTES), Zeroizing::new([0]));
    for length_bytes in 1.. {
        match source.read_exact(&mut *byte) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            result => result?,
        }
        if length_bytes > MAX_BYTES {
            return Err(unfit("its first line is over 64 KiB; for a key, use --key-file"));
        }
        if decoder.push(&*byte, false).is_none_or(|text| text.ends_with('\n')) {
            break;
        }
    }
    Ok(decoder)
}

fn unfit(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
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
    fn the_longest_line_fits_in_any_encoding() {
        let line = "€".repeat(MAX_BYTES / 2 - 1);
        let bytes: Vec<u8> =
            format!("\u{feff}{line}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(*first_line(&bytes[..]).unwrap() == line);
        assert_eq!(first_line(&[b'a'; MAX_BYTES][..]).unwrap().len(), MAX_BYTES);
    }

    #[test]
    fn reading_stops_at_the_line_feed_or_the_limit() {
        let mut source = &b"one\ntwo"[..];
        assert_eq!(*first_line(&mut source).unwrap(), "one");
        assert_eq!(source, b"two");
        assert_eq!(first_line(io::repeat(b'a')).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
