//! The text of a policy file, and the place of a mistake in it.

use flexcrypt_cli_common::{NotText, decode_text};

/// The largest policy file.
pub(crate) const MAX_BYTES: usize = 64 << 10;

/// What is wrong with a policy, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    /// The cause and the next step.
    pub problem: String,
}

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
pub(crate) fn decode(bytes: &[u8]) -> Result<String, ParseError> {
    if bytes.len() > MAX_BYTES {
        let problem = "a policy is at most 64 KiB; check that this is the right file".into();
        return Err(ParseError { line: line_at(bytes, MAX_BYTES), problem });
    }
    decode_text(bytes).map(|text| text.to_string()).map_err(|NotText { line }| ParseError {
        line,
        problem: "this is not UTF-8 text; save the file as UTF-8".into(),
    })
}
