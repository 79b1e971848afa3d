//! Extended attributes, among them those that choose ciphers.

use flexcrypt_fs::{BLOCK_BYTES, Ino, Result, XattrPresence};
use rustix::fs::{FileType, XattrFlags};
use rustix::io::Errno;

use super::MountedFolder;
use crate::pins::{FilePin, trim};

const CIPHER: &[u8] = b"user.flexcrypt.cipher";
const PINS: &[u8] = crate::pins::ATTRIBUTE.as_bytes();

pub fn presence(flags: i32) -> XattrPresence {
    match XattrFlags::from_bits_retain(flags as u32) {
        flags if flags.contains(XattrFlags::CREATE) => XattrPresence::Absent,
        flags if flags.contains(XattrFlags::REPLACE) => XattrPresence::Present,
        _ => XattrPresence::Either,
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
            _ => self.filesystem.attribute(ino, name)?,
        };
        Ok(value.ok_or(Errno::NODATA)?)
    }

    /// The names, each ended by a zero.
    pub(super) fn attribute_list(&self, ino: Ino, for_root: bool) -> Result<Vec<u8>> {
        let mut names = self.filesystem.attribute_names(ino)?;
        names.retain(|name| for_root || !name.starts_with(b"trusted."));
        names.extend(self.filesystem.inode(ino)?.ciphers.whole.map(|_| CIPHER.to_vec()));
        Ok(names.into_iter().flat_map(|name| name.into_iter().chain([0])).collect())
    }

    /// With `None`, removes it.
    pub(super) fn set_attribute(
        &self,
        ino: Ino,
        name: &[u8],
        value: Option<&[u8]>,
        presence: XattrPresence,
    ) -> Result<()> {
        let is_ordinary = [&b"user."[..], b"trusted.", b"security."].map(|it| name.starts_with(it));
        match (name, value) {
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
            // Nor an access control list like one that is enforced.
            _ if !is_ordinary.contains(&true) => Err(Errno::OPNOTSUPP.into()),
            _ => self.filesystem.set_attribute(ino, name, value, presence),
        }
    }

    fn allowed<'a>(&self, cipher: &'a str) -> Result<&'a str> {
        let cipher = self.filesystem.usable(cipher)?;
        let is_allowed = self.options.cipher_filter.as_ref().is_none_or(|allows| allows(cipher));
        if is_allowed { Ok(cipher) } else { Err(Errno::PERM.into()) }
    }
}
