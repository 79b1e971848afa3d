//! A name in a folder, as it is stored by position.

use bytes::Buf;
use rustix::fs::FileType;

use super::{Ino, split_key, unpack};
use crate::Result;

/// The longest name of a file or of an extended attribute.
pub const MAX_NAME_BYTES: usize = 255;

/// A name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the other fields are as in `dirent`")]
pub struct DirEntry {
    /// At least 2.
    pub position: u64,
    pub ino: Ino,
    pub kind: FileType,
    pub name: Vec<u8>,
}

impl DirEntry {
    pub(crate) fn decode(key: &[u8], mut value: &[u8]) -> Result<Self> {
        let ([position], ino) = (unpack(split_key(key)?.2)?, Ino(value.try_get_u64()?));
        let kind = FileType::from_raw_mode(value.try_get_u32()?);
        Ok(Self { position, ino, kind, name: value.to_vec() })
    }
}
