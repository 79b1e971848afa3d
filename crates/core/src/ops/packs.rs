//! What a backup repository needs of the keys: sealing flakes and index pages for its packs.
//!
//! Each pack has keys of its own, from a salt that was drawn for it and its neighbours. The nonce is
//! the offset in the pack. A pack is filled once, so no nonce repeats, and whatever opens at a place
//! is what was put there.

use std::sync::Arc;

use crate::crypto::VolumeKey;
use crate::format::Record;
use crate::sealing::missing_crypt;
use crate::{Crypt, Error, FLAKE_BYTES, Host, Message, NONCE_BYTES, Result, TAG_BYTES};

/// Tells one content of a flake from any other that its volume has ever had there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mark {
    /// It reads as zeros.
    #[default]
    Unwritten,
    /// It reads as an error.
    Lost,
    /// It holds data.
    Written {
        /// The nonce that it has in the volume.
        keycount: u128,
        /// Its place in the volume's list of crypts.
        crypt: u8,
        /// Its write named that crypt.
        chosen: bool,
    },
}

impl Mark {
    pub(super) fn of(record: &Record) -> Self {
        match record {
            Record::Unwritten => Self::Unwritten,
            Record::Lost => Self::Lost,
            Record::Written(seal) => Self::written(seal.keycount, seal.crypt.0, seal.chosen),
        }
    }

    /// For data with this nonce.
    pub fn written(nonce: [u8; NONCE_BYTES], crypt: u8, chosen: bool) -> Self {
        let mut keycount = [0; 16];
        keycount[..NONCE_BYTES].copy_from_slice(&nonce);
        Self::Written { keycount: u128::from_le_bytes(keycount), crypt, chosen }
    }
}

/// Where some sealed bytes start.
#[derive(Clone, Copy)]
pub struct PackPosition {
    /// Never used for another pack with this number.
    pub salt: [u8; 16],
    /// The pack's number.
    pub pack: u32,
    /// The offset in it.
    pub offset_bytes: u32,
}

/// What is sealed. Each message is stored as its ciphertext, any extra bytes, and its tag.
#[derive(Clone, Copy)]
pub enum PackItem {
    /// One message, under the crypt of the volume's metadata.
    Page,
    /// A message for each flake, under the crypt with this number.
    Flakes(u8),
}

/// The volume key, and the volume's crypts as of one moment.
pub struct PackSealer {
    pub(super) host: Arc<dyn Host>,
    pub(super) key: Arc<VolumeKey>,
    pub(super) metadata_crypt: Arc<dyn Crypt>,
    pub(super) crypt_names: Vec<String>,
}

impl PackSealer {
    /// By their numbers.
    pub fn crypt_names(&self) -> &[String] {
        &self.crypt_names
    }

    /// How much longer each message is when it is sealed.
    ///
    /// # Errors
    /// If the crypt is missing.
    pub fn overhead_bytes(&self, item: PackItem) -> Result<usize> {
        Ok(self.crypt(item)?.extra_bytes() + TAG_BYTES)
    }

    /// Appends `plain`, sealed, to `pack`, whose length is the position's offset.
    ///
    /// # Errors
    /// If the crypt is missing.
    pub fn seal(
        &self,
        at: PackPosition,
        item: PackItem,
        plain: &[u8],
        pack: &mut Vec<u8>,
    ) -> Result<()> {
        assert_eq!(pack.len(), at.offset_bytes as usize, "another offset could repeat a nonce");
        let (crypt, length) = (self.crypt(item)?, message_bytes(item, plain));
        let stride = length + crypt.extra_bytes() + TAG_BYTES;
        for message in plain.chunks(length) {
            pack.extend_from_slice(message);
            pack.resize(pack.len() + stride - length, 0);
        }
        let (mut batch, mut tags) = (Vec::new(), Vec::new());
        for (nonce, stored) in
            nonces(at, stride).zip(pack[at.offset_bytes as usize..].chunks_mut(stride))
        {
            let (data, rest) = stored.split_at_mut(length);
            let (extra, tag) = rest.split_at_mut(crypt.extra_bytes());
            batch.push(Message::new(nonce, data, extra));
            tags.push(tag);
        }
        crypt.seal(self.key.pack_key(&at.salt, at.pack, crypt.name()).expose(), &mut batch);
        tags.into_iter().zip(&batch).for_each(|(room, message)| room.copy_from_slice(&message.tag));
        Ok(())
    }

    /// Fills `plain` from `stored`, or with zeros if that is not authentic, and says which.
    ///
    /// # Errors
    /// If the crypt is missing.
    pub fn open(
        &self,
        at: PackPosition,
        item: PackItem,
        stored: &mut [u8],
        plain: &mut [u8],
    ) -> Result<bool> {
        let (crypt, length) = (self.crypt(item)?, message_bytes(item, plain));
        let stride = length + crypt.extra_bytes() + TAG_BYTES;
        let fits = stored.len() == plain.len() / length * stride;
        let parts = stored.chunks_exact_mut(stride).zip(plain.chunks_exact_mut(length));
        let messages = nonces(at, stride).zip(parts).map(|(nonce, (stored, data))| {
            let (rest, tag) = stored.split_last_chunk_mut().expect("the stride has room for a tag");
            let (sealed, extra) = rest.split_at_mut(length);
            data.copy_from_slice(sealed);
            Message::new(nonce, data, extra).with_tag(*tag)
        });
        let key = self.key.pack_key(&at.salt, at.pack, crypt.name());
        let is_authentic = fits && crypt.open(key.expose(), &mut Vec::from_iter(messages)).is_ok();
        if !is_authentic {
            plain.fill(0);
        }
        Ok(is_authentic)
    }

    fn crypt(&self, item: PackItem) -> Result<Arc<dyn Crypt>> {
        let PackItem::Flakes(number) = item else { return Ok(self.metadata_crypt.clone()) };
        let name = self.crypt_names.get(usize::from(number));
        let name = name
            .ok_or_else(|| Error::damaged("the backup names a cipher that the volume never had"))?;
        self.host.crypt(name).ok_or_else(|| missing_crypt(name))
    }
}

fn message_bytes(item: PackItem, plain: &[u8]) -> usize {
    if matches!(item, PackItem::Page) { plain.len().max(1) } else { FLAKE_BYTES }
}

fn nonces(at: PackPosition, stride: usize) -> impl Iterator<Item = [u8; NONCE_BYTES]> {
    let offsets = (u128::from(at.offset_bytes)..).step_by(stride);
    offsets.map(|offset| *offset.to_le_bytes().first_chunk().expect("16 bytes hold 12"))
}
