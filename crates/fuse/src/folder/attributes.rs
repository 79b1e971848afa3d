//! Extended attributes, among them those that choose ciphers.

use flexcrypt_fs::{ACCESS_ACL, BLOCK_BYTES, DEFAULT_ACL, Ino, Result, XattrPresence};
use fuser::Request;
use rustix::fs::{FileType, Mode, XattrFlags};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::MountedFolder;
use super::caller::Caller;
use crate::pins::{FilePin, trim};

const CIPHER: &[u8] = b"user.flexcrypt.cipher";
const PINS: &[u8] = crate::pins::ATTRIBUTE.as_bytes();
const TRUSTED: &[u8] = b"trusted.";

fn presence(flags: XattrFlags) -> XattrPresence {
    match (flags.contains(XattrFlags::CREATE), flags.contains(XattrFlags::REPLACE)) {
        (false, false) => XattrPresence::Either,
        (true, false) => XattrPresence::Absent,
        (false, true) => XattrPresence::Present,
        (true, true) => XattrPresence::Neither,
    }
}

/// Fails unless an attribute of this name can be stored as it is.
fn ordinary(name: &[u8]) -> Result<&[u8]> {
    match [b"user.", TRUSTED, b"security."].iter().find_map(|&it| name.strip_prefix(it)) {
        None => Err(Errno::OPNOTSUPP.into()),
        Some([]) => Err(Errno::INVAL.into()),
        Some(_) => Ok(name),
    }
}

fn text(value: &[u8]) -> Result<&str> {
    Ok(trim(str::from_utf8(value).map_err(|_| Errno::INVAL)?))
}

impl MountedFolder {
    pub(super) fn attribute(&self, ino: Ino, name: &[u8]) -> Result<Vec<u8>> {
        let value = match name {
            CIPHER => self.filesystem.inode(ino)?.ciphers.whole.map(String::into_bytes),
            PINS => {
                let inode = self.filesystem.inode(ino)?;
                let is_file = inode.kind() == FileType::RegularFile;
                let lines = inode.ciphers.pins.into_iter().map(|(blocks, cipher)| {
                    let offset_bytes = blocks.start * BLOCK_BYTES;
                    let length_bytes = blocks.end * BLOCK_BYTES - offset_bytes;
                    format!("{}\n", FilePin { offset_bytes, length_bytes, cipher })
                });
                is_file.then(|| lines.collect::<String>().into_bytes())
            }
            ACCESS_ACL | DEFAULT_ACL => self.filesystem.attribute(ino, name)?,
            _ => self.filesystem.attribute(ino, ordinary(name)?)?,
        };
        Ok(value.ok_or(Errno::NODATA)?)
    }

    /// The names, each ended by a zero.
    pub(super) fn attribute_list(&self, ino: Ino, request: &Request) -> Result<Vec<u8>> {
        let mut names = self.filesystem.attribute_names(ino)?;
        if names.iter().any(|name| name.starts_with(TRUSTED))
            && !Caller::of(request).has(CapabilitySet::SYS_ADMIN)
        {
            names.retain(|name| !name.starts_with(TRUSTED));
        }
        names.extend(self.filesystem.inode(ino)?.ciphers.whole.map(|_| CIPHER.to_vec()));
        Ok(names.into_iter().flat_map(|name| name.into_iter().chain([0])).collect())
    }

    /// With `None`, removes it.
    pub(super) fn set_attribute(
        &self,
        ino: Ino,
        name: &[u8],
        value: Option<&[u8]>,
        flags: XattrFlags,
        request: &Request,
    ) -> Result<()> {
        let presence = presence(flags);
        match (name, value) {
            (ACCESS_ACL | DEFAULT_ACL, _) => {
                let inode = self.filesystem.inode(ino)?;
                let keeps_set_gid = inode.mode & Mode::SGID.bits() == 0
                    || Caller::of(request).may_set_gid(self.shown_owner(&inode).1);
                self.filesystem.set_acl(ino, name, value, keeps_set_gid)
            }
            (CIPHER, _) => {
                presence.check(self.filesystem.inode(ino)?.ciphers.whole.is_some())?;
                let cipher = value.map(|value| self.allowed(text(value)?)).transpose()?;
                self.filesystem.set_cipher(ino, cipher)
            }
            (PINS, Some(value)) => {
                let pin = FilePin::parse(text(value)?).ok_or(Errno::INVAL)?;
                let cipher = (!pin.cipher.is_empty()).then(|| self.allowed(&pin.cipher));
                self.filesystem.pin(ino, pin.offset_bytes, pin.length_bytes, cipher.transpose()?)
            }
            // A misspelt name must not look like a cipher that was set.
            (_, Some(_)) if name.starts_with(b"user.flexcrypt.") => Err(Errno::INVAL.into()),
            _ => self.filesystem.set_attribute(ino, ordinary(name)?, value, presence),
        }
    }

    fn allowed<'a>(&self, cipher: &'a str) -> Result<&'a str> {
        let cipher = self.filesystem.usable(cipher)?;
        let is_allowed = self.options.cipher_filter.as_ref().is_none_or(|allows| allows(cipher));
        if is_allowed { Ok(cipher) } else { Err(Errno::PERM.into()) }
    }
}
