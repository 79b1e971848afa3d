//! The TPM's encoding: big-endian integers, buffers behind a 16-bit length, and frames.
//!
//! Reading never panics or allocates, whatever the bytes.

use bytes::{Buf, TryGetError};

use crate::fault::{TpmError, TpmResult};

pub(crate) const HEADER_BYTES: usize = 10;
pub(crate) const MAX_FRAME_BYTES: usize = 4096;

pub(crate) const NO_SESSIONS: u16 = 0x8001;
pub(crate) const SESSIONS: u16 = 0x8002;

pub(crate) const SHA256: u16 = 0x000b;

/// Command codes (`TPM_CC`).
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(crate) enum Op {
    NvUndefineSpace = 0x122,
    NvDefineSpace = 0x12a,
    CreatePrimary = 0x131,
    NvWrite = 0x137,
    NvRead = 0x14e,
    Create = 0x153,
    Load = 0x157,
    Unseal = 0x15e,
    FlushContext = 0x165,
    NvReadPublic = 0x169,
    PolicyAuthValue = 0x16b,
    ReadPublic = 0x173,
    StartAuthSession = 0x176,
    GetCapability = 0x17a,
    PcrRead = 0x17e,
    PolicyPcr = 0x17f,
}

#[derive(Default)]
pub(crate) struct Marshal(pub Vec<u8>);

impl Marshal {
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u8(self, value: u8) -> Self {
        self.bytes(&[value])
    }

    pub fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    /// A `TPM2B`.
    pub fn sized(self, bytes: &[u8]) -> Self {
        self.u16(bytes.len().try_into().expect("our buffers are short")).bytes(bytes)
    }
}

/// Takes a `TPM2B` off the front of `bytes`.
pub(crate) fn take_sized<'a>(bytes: &mut &'a [u8]) -> TpmResult<&'a [u8]> {
    let length = bytes.try_get_u16()?;
    bytes.split_off(..length.into()).ok_or(TpmError::Untrusted)
}

impl From<TryGetError> for TpmError {
    fn from(_: TryGetError) -> Self {
        Self::Untrusted
    }
}

/// `code` is a command's [`Op`], or a reply's response code.
pub(crate) fn frame(tag: u16, code: u32, body: &[u8]) -> Vec<u8> {
    Marshal::default().u16(tag).u32((HEADER_BYTES + body.len()) as u32).u32(code).bytes(body).0
}

/// The length that a frame claims to have, once enough of it is there.
pub(crate) fn claimed_bytes(start: &[u8]) -> Option<usize> {
    Some(start.get(2..)?.try_get_u32().ok()? as usize)
}

/// What follows the header of a reply that reports success.
pub(crate) fn reply_body(tag: u16, frame: &[u8]) -> TpmResult<&[u8]> {
    let mut reader = frame;
    let (found_tag, length, code) =
        (reader.try_get_u16()?, reader.try_get_u32()?, reader.try_get_u32()?);
    match code {
        _ if length as usize != frame.len() => Err(TpmError::Untrusted),
        0 if found_tag == tag => Ok(reader),
        0 => Err(TpmError::Untrusted),
        _ => Err(TpmError::refused(code)),
    }
}
