//! What a volume keeps sealed about its chip, so that opening needs no key file.
//!
//! ```text
//! 0 version, 1   1 key (32)   33 block (2, big-endian)   35 CID (16, big-endian)
//! ```

use flexcrypt_core::{Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::{Cid, Key};

const VERSION: u8 = 1;

pub(crate) struct Credential {
    pub key: Key,
    pub block: u16,
    pub cid: Cid,
}

impl Credential {
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let (block, cid) = (self.block.to_be_bytes(), self.cid.0.to_be_bytes());
        Zeroizing::new([&[VERSION][..], self.key.bytes(), &block, &cid].concat())
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if let Some(version) = bytes.first().filter(|&&version| version != VERSION) {
            let message = format!(
                "the volume's RPMB counter has format version {version}, which this release \
                 cannot read; upgrade FlexCrypt"
            );
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
        let fields = || {
            let (key, rest) = bytes.get(1..)?.split_first_chunk()?;
            let (block, cid) = rest.split_first_chunk()?;
            let cid = Cid(u128::from_be_bytes(cid.try_into().ok()?));
            Some(Self { key: Key::new(key), block: u16::from_be_bytes(*block), cid })
        };
        fields().ok_or_else(no_link)
    }
}

pub(crate) fn no_link() -> Error {
    Error::new(ErrorKind::InvalidInput, "this is no link to an RPMB counter; attach it anew")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_frozen() {
        let frozen = [&[1][..], &[0x4b; 32], &[0x01, 0xfe], &[0x15], &[0; 14], &[0x2a]].concat();
        let credential = Credential::from_bytes(&frozen).unwrap();
        assert_eq!(credential.key.bytes(), &[0x4b; 32]);
        assert_eq!((credential.block, credential.cid), (510, Cid(0x15 << 120 | 0x2a)));
        assert_eq!(*credential.to_bytes(), frozen);
    }
}
