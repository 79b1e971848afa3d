//! From the bytes of a file to its text, whichever editor saved it.

use zeroize::Zeroizing;

/// Bytes that are no text.
#[derive(Debug, PartialEq, Eq)]
pub struct NotText {
    /// Where the first of them is, counted from 1.
    pub line: usize,
}

/// Takes UTF-8, with a byte order mark or without, and UTF-16 with one. The text may be a secret.
pub fn decode_text(bytes: &[u8]) -> Result<Zeroizing<String>, NotText> {
    // Room for the worst case, so that growing leaves no copy behind.
    let mut text = Zeroizing::new(String::with_capacity(bytes.len() + bytes.len() / 2));
    let is_whole = match bytes {
        [0xff, 0xfe, rest @ ..] => push_utf16(&mut text, rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => push_utf16(&mut text, rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            text.push_str(rest.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
            text.len() == rest.len()
        }
    };
    // NULs are how UTF-32, and UTF-16 without its mark, look from here.
    match text.find('\0').or((!is_whole).then_some(text.len())) {
        Some(offset) => Err(NotText { line: 1 + text[..offset].matches('\n').count() }),
        None => Ok(text),
    }
}

/// Goes as far as `bytes` are valid, and says whether that was all of them.
fn push_utf16(text: &mut String, bytes: &[u8], unit: fn([u8; 2]) -> u16) -> bool {
    let (pairs, odd) = bytes.as_chunks();
    let mut characters = char::decode_utf16(pairs.iter().copied().map(unit));
    characters.all(|character| character.map(|it| text.push(it)).is_ok()) && odd.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_fault_gives_its_line() {
        for bytes in
            [&b"a\nb\xff\nc"[..], b"a\n\0\n\xff", b"\xff\xfe\n\0\0\xd8a\0\n\0", b"\xfe\xff\0\n\0"]
        {
            assert_eq!(decode_text(bytes), Err(NotText { line: 2 }), "{}", bytes.escape_ascii());
        }
    }
}
