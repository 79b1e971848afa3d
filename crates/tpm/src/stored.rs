//! The bytes that outlive a process: the index's content, and the credential sealed in the volume.
//!
//! ```text
//! content      0 "FlexCrypt TPM v"   15 version, the digit 1   16 the value (56)
//! credential   0 version, 1   1 index (4, big-endian)   5 authValue (32)   37 fingerprint (32)
//! ```

use bytes::Buf;
use flexcrypt_core::{CounterValue, Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::fault::{TpmError, TpmResult};
use crate::index::Index;
use crate::session::SecretBytes;

const MAGIC: &[u8; 15] = b"FlexCrypt TPM v";
const CONTENT_VERSION: u8 = b'1';
const CREDENTIAL_VERSION: u8 = 1;

pub(crate) const CONTENT_BYTES: u16 = (MAGIC.len() + 1 + CounterValue::BYTES) as u16;

pub(crate) fn encode_content(value: &CounterValue) -> Vec<u8> {
    [&MAGIC[..], &[CONTENT_VERSION], &value.to_bytes()].concat()
}

pub(crate) fn decode_content(bytes: &[u8]) -> TpmResult<CounterValue> {
    match bytes.strip_prefix(MAGIC) {
        Some([CONTENT_VERSION, value @ ..]) => {
            Ok(CounterValue::from_bytes(value.try_into().map_err(|_| TpmError::Untrusted)?))
        }
        Some([version, ..]) => Err(TpmError::Final(newer(version.escape_ascii()))),
        _ => Err(TpmError::Untrusted),
    }
}

pub(crate) fn encode_credential(index: &Index) -> SecretBytes {
    let handle = index.handle.to_be_bytes();
    Zeroizing::new([&[CREDENTIAL_VERSION][..], &handle, &*index.auth, &index.tpm].concat())
}

pub(crate) fn decode_credential(bytes: &[u8]) -> Result<Index> {
    let fields = |mut rest: &[u8]| {
        let (handle, mut auth) = (rest.try_get_u32().ok()?, Zeroizing::new([0; 32]));
        rest.try_copy_to_slice(&mut *auth).ok()?;
        Some(Index { handle, auth, tpm: rest.try_into().ok()? })
    };
    match bytes {
        [CREDENTIAL_VERSION, rest @ ..] => fields(rest).ok_or_else(no_link),
        [version, ..] => Err(newer(version)),
        [] => Err(no_link()),
    }
}

pub(crate) fn no_link() -> Error {
    Error::new(ErrorKind::InvalidInput, "this is no link to a TPM counter; attach it anew")
}

fn newer(version: impl std::fmt::Display) -> Error {
    let message = format!(
        "the volume's TPM counter has format version {version}, which this release cannot read; \
         upgrade FlexCrypt"
    );
    Error::new(ErrorKind::NewerFormat, message)
}
