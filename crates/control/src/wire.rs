//! The messages of a control connection.
//!
//! A frame is a tag, a 32-bit big-endian length and that many bytes. Each tag has its own limit,
//! which is checked before anything is allocated. The server starts with `Hello`. It then answers
//! each `Proof`, `Loan` or `Request` with one `Reply` or `Failure`, after any `Progress` and `Data`.
//! A client cancels by closing the connection.

use std::io::{self, Read, Write};

use flexcrypt::{Error, ErrorKind, Result, Secret, SecretKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zerocopy::TryFromBytes;
use zeroize::Zeroizing;

/// The payload of `Hello`. It changes when the frames do.
pub(crate) const VERSION: &[u8] = b"flexcrypt-control 1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub(crate) enum Tag {
    Hello = 1,
    /// A secret that must open the volume: its kind, then its bytes.
    Proof,
    /// Any other secret.
    Loan,
    /// A name, a line feed and JSON.
    Request,
    Progress,
    Data,
    Reply,
    Failure,
}

impl Tag {
    pub const fn max_bytes(self) -> usize {
        match self {
            Self::Hello | Self::Progress => 1 << 10,
            Self::Request => 64 << 10,
            Self::Data | Self::Failure => 1 << 20,
            Self::Proof | Self::Loan => 1 + Secret::MAX_BYTES,
            Self::Reply => 32 << 20,
        }
    }

    pub fn must_hold(self, length_bytes: usize) -> Result<()> {
        if length_bytes <= self.max_bytes() {
            return Ok(());
        }
        let limit = self.max_bytes();
        let problem =
            format!("a control message of {length_bytes} bytes is over the limit of {limit}");
        Err(Error::new(ErrorKind::InvalidInput, problem))
    }
}

pub(crate) struct ControlFrame {
    pub tag: Tag,
    /// It may hold a secret or plaintext.
    pub payload: Zeroizing<Vec<u8>>,
}

pub(crate) fn read(mut input: impl Read) -> io::Result<ControlFrame> {
    let mut head = [0; 5];
    input.read_exact(&mut head)?;
    let [tag, length @ ..] = head;
    let length_bytes = u32::from_be_bytes(length) as usize;
    let tag = Tag::try_read_from_bytes(&[tag]).ok();
    let tag = tag.filter(|tag| length_bytes <= tag.max_bytes()).ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidData, "a message is unknown or too long")
    })?;
    let mut payload = Zeroizing::new(vec![0; length_bytes]);
    input.read_exact(&mut payload)?;
    Ok(ControlFrame { tag, payload })
}

/// The payload is within its tag's limit.
pub(crate) fn write(mut output: impl Write, tag: Tag, payload: &[u8]) -> io::Result<()> {
    let mut head = [tag as u8; 5];
    head[1..].copy_from_slice(&(payload.len() as u32).to_be_bytes());
    output.write_all(&head)?;
    output.write_all(payload)
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::io("encode a control message", error.into()))
}

pub(crate) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| not_understood(&error.to_string()))
}

pub(crate) fn not_understood(detail: &str) -> Error {
    let detail: String = detail.chars().take(200).flat_map(char::escape_debug).collect();
    let problem = format!(
        "a control message was not understood ({detail}); restart the program that has the volume \
         open, so that it is of the same release of FlexCrypt"
    );
    Error::new(ErrorKind::Io, problem)
}

pub(crate) fn join_request(name: &str, json: &[u8]) -> Vec<u8> {
    [name.as_bytes(), b"\n", json].concat()
}

pub(crate) fn split_request(payload: &[u8]) -> Result<(&str, &str)> {
    let parts = str::from_utf8(payload).ok().and_then(|text| text.split_once('\n'));
    parts.ok_or_else(|| not_understood("a request has no name"))
}

/// In the first byte of a secret: a fingerprint follows.
const INSISTS: u8 = 0x80;
/// By the rest of that byte. A token's secret comes after the length and the bytes of its slot.
const SECRET_KINDS: [SecretKind; 5] = [
    SecretKind::Passphrase,
    SecretKind::KeyFile,
    SecretKind::Recovery,
    SecretKind::Tpm,
    SecretKind::Tang,
];

pub(crate) fn encode_secret(secret: &Secret) -> Zeroizing<Vec<u8>> {
    let mut head = vec![SECRET_KINDS.iter().position(|&it| it == secret.kind()).unwrap_or(0) as u8];
    if let Some(fingerprint) = secret.fingerprint() {
        head[0] |= INSISTS;
        head.extend(fingerprint);
    }
    if secret.kind().is_token() {
        head.extend((secret.token_bytes().len() as u16).to_le_bytes());
        head.extend(secret.token_bytes());
    }
    Zeroizing::new([&head, secret.expose_bytes()].concat())
}

pub(crate) fn decode_secret(mut payload: &[u8]) -> Result<Secret> {
    let malformed = || not_understood("a secret is malformed");
    let first = *payload.split_off_first().ok_or_else(malformed)?;
    let mut take = |count: usize| payload.split_off(..count).ok_or_else(malformed);
    let fingerprint = (first & INSISTS != 0).then(|| take(32)).transpose()?;
    let text = |bytes| str::from_utf8(bytes).map_err(|_| malformed());
    let secret = match *SECRET_KINDS.get(usize::from(first & !INSISTS)).ok_or_else(malformed)? {
        SecretKind::Passphrase => Secret::passphrase(text(payload)?),
        SecretKind::KeyFile => Secret::key(payload),
        SecretKind::Recovery => Secret::recovery_key(text(payload)?),
        kind => {
            let length = take(2)?;
            let token = take(u16::from_le_bytes([length[0], length[1]]).into())?;
            Secret::of_token(kind, payload, token.to_vec())
        }
    }?;
    Ok(fingerprint
        .and_then(<[u8]>::first_chunk)
        .into_iter()
        .copied()
        .fold(secret, Secret::insist_on_fingerprint))
}

#[derive(Serialize, Deserialize)]
struct Failure {
    kind: String,
    message: String,
}

/// A kind that is not listed arrives as `Io`.
const KINDS: [(ErrorKind, &str); 13] = [
    (ErrorKind::NoSpace, "no-space"),
    (ErrorKind::NoMemory, "no-memory"),
    (ErrorKind::InvalidInput, "invalid-input"),
    (ErrorKind::OutOfRange, "out-of-range"),
    (ErrorKind::WouldOverwrite, "would-overwrite"),
    (ErrorKind::WrongSecret, "wrong-secret"),
    (ErrorKind::Damaged, "damaged"),
    (ErrorKind::RolledBack, "rolled-back"),
    (ErrorKind::InUse, "in-use"),
    (ErrorKind::NotAVolume, "not-a-volume"),
    (ErrorKind::NewerFormat, "newer-format"),
    (ErrorKind::MissingCipher, "missing-cipher"),
    (ErrorKind::ReadOnly, "read-only"),
];

pub(crate) fn encode_error(error: &Error) -> Vec<u8> {
    let kind = KINDS.iter().find(|(kind, _)| *kind == error.kind()).map_or("io", |(_, name)| name);
    // JSON takes at most six bytes for a character.
    let message = error.to_string().chars().take(Tag::Failure.max_bytes() / 8).collect();
    to_json(&Failure { kind: kind.to_owned(), message }).unwrap_or_default()
}

pub(crate) fn decode_error(payload: &[u8]) -> Error {
    let decoded = from_json(payload).map(|Failure { kind, message }| {
        let known = KINDS.iter().find(|(_, name)| *name == kind);
        Error::new(known.map_or(ErrorKind::Io, |(kind, _)| *kind), message)
    });
    decoded.unwrap_or_else(|error| error)
}
