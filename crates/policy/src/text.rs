//! From the bytes of a policy file to its text, whichever editor saved it.

use std::fmt;

/// The largest policy file.
pub(crate) const MAX_BYTES: usize = 64 << 10;

/// What is wrong with a policy, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    /// Counted from 1.
    pub line: usize,
    /// The cause and the next step.
    pub problem: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.problem)
    }
}

impl std::error::Error for Mistake {}

/// The line that holds the byte at `offset`.
pub(crate) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// Text pasted from a web page or a word processor has spaces and quotes that only look right.
pub(crate) fn lookalike_hint(text: &str, line: usize) -> Option<String> {
    let setting = text.lines().nth(line - 1)?.split('#').next()?;
    let odd = setting.chars().find(|character| !character.is_ascii())?;
    Some(format!("; the line has the character U+{:04X}, so retype it in plain ASCII", odd as u32))
}

/// Takes UTF-8, with a byte order mark or without, and UTF-16 with one.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Mistake> {
    if bytes.len() > MAX_BYTES {
        let problem = "a policy is at most 64 KiB; check that this is the right file".into();
        return Err(Mistake { line: line_at(bytes, MAX_BYTES), problem });
    }
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes)?,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest)
            .map_err(|error| bad_encoding(rest, error.valid_up_to()))?
            .to_owned(),
    };
    // NULs are how UTF-32, and UTF-16 without its mark, look from here.
    if let Some(offset) = text.find('\0') {
        return Err(bad_encoding(text.as_bytes(), offset));
    }
    Ok(text)
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Mistake> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| bad_encoding(text.as_bytes(), text.len()))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(bad_encoding(text.as_bytes(), text.len())) }
}

fn bad_encoding(bytes: &[u8], offset: usize) -> Mistake {
    let problem = "this is not UTF-8 text; save the file as UTF-8".into();
    Mistake { line: line_at(bytes, offset), problem }
}
