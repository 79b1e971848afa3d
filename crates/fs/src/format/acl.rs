//! POSIX access control lists, in the form that Linux gives them as extended attributes.
//!
//! The kernel validates and enforces them. What is left is to keep each in step with the mode.

use bytes::{Buf, BufMut};
use rustix::io::Errno;

use crate::Result;

/// The attribute that says who may use a file.
pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
/// The attribute that says what a folder's new files start with.
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const OWNING_GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

struct AclEntry {
    tag: u16,
    rights: u16,
    id: u32,
}

pub struct Acl(Vec<AclEntry>);

impl Acl {
    pub fn decode(mut bytes: &[u8]) -> Result<Self> {
        if bytes.len() % 8 != 4 || bytes.get_u32_le() != VERSION {
            return Err(Errno::INVAL.into());
        }
        let entry = |mut it: &[u8]| AclEntry {
            tag: it.get_u16_le(),
            rights: it.get_u16_le(),
            id: it.get_u32_le(),
        };
        Ok(Self(bytes.chunks(8).map(entry).collect()))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = VERSION.to_le_bytes().to_vec();
        for entry in &self.0 {
            bytes.put_u16_le(entry.tag);
            bytes.put_u16_le(entry.rights);
            bytes.put_u32_le(entry.id);
        }
        bytes
    }

    /// Whether a mode says as much.
    pub fn is_plain(&self) -> bool {
        self.0.iter().all(|entry| matches!(entry.tag, OWNER | OWNING_GROUP | OTHERS))
    }

    /// The nine bits that it shows in the mode.
    pub fn permissions(&self) -> u32 {
        let bits = |it: &AclEntry| Some(u32::from(it.rights & 7) << self.shift_of(it.tag)?);
        self.0.iter().filter_map(bits).fold(0, |all, bits| all | bits)
    }

    /// What `chmod` makes of it.
    pub fn with_permissions(&self, mode: u32) -> Self {
        let changed = |entry: &AclEntry| {
            let rights = self.shift_of(entry.tag).map_or(entry.rights, |by| (mode >> by & 7) as _);
            AclEntry { rights, ..*entry }
        };
        Self(self.0.iter().map(changed).collect())
    }

    /// Where in the mode an entry shows. A mask takes the group's place.
    fn shift_of(&self, tag: u16) -> Option<u32> {
        match tag {
            OWNER => Some(6),
            MASK => Some(3),
            OWNING_GROUP if self.0.iter().all(|entry| entry.tag != MASK) => Some(3),
            OTHERS => Some(0),
            _ => None,
        }
    }
}
