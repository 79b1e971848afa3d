//! From the bytes of a file to its text, whichever editor saved it.

use encoding_rs::{Decoder, DecoderResult, UTF_8};
use zeroize::Zeroizing;

/// Bytes that are no text.
#[derive(Debug, PartialEq, Eq)]
pub struct NotText {
    /// Where the first of them is, counted from 1.
    pub line: usize,
}

/// Text in UTF-8, or in what a byte order mark names. What is malformed becomes U+FFFD.
pub fn decode_lossily(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Takes UTF-8, with a byte order mark or without, and UTF-16 with one.
pub fn decode_text(bytes: &[u8]) -> Result<Zeroizing<String>, NotText> {
    TextDecoder::new(bytes.len()).finish(bytes)
}

/// The same for bytes that come in parts. The text may be a secret.
pub(crate) struct TextDecoder {
    decoder: Decoder,
    text: Zeroizing<String>,
    is_malformed: bool,
}

impl TextDecoder {
    /// Takes room for the worst case at once, so that growing leaves no copy behind.
    pub fn new(max_bytes: usize) -> Self {
        let decoder = UTF_8.new_decoder();
        let room = decoder.max_utf8_buffer_length(max_bytes).unwrap_or(0);
        Self { decoder, text: Zeroizing::new(String::with_capacity(room)), is_malformed: false }
    }

    /// Gives the text so far, unless it is malformed.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> Option<&str> {
        let Self { decoder, text, is_malformed } = self;
        if !*is_malformed {
            let (result, _) = decoder.decode_to_string_without_replacement(bytes, text, is_last);
            *is_malformed = result != DecoderResult::InputEmpty;
        }
        (!*is_malformed).then_some(text.as_str())
    }

    pub fn finish(mut self, rest: &[u8]) -> Result<Zeroizing<String>, NotText> {
        let malformed_at = self.push(rest, true).is_none().then_some(self.text.len());
        // NULs are how UTF-32, and UTF-16 without its mark, look from here.
        match self.text.find('\0').or(malformed_at) {
            Some(offset) => Err(NotText { line: 1 + self.text[..offset].matches('\n').count() }),
            None => Ok(self.text),
        }
    }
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
