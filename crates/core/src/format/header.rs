//! The one block that can be read without a key: the volume's shape and its key slots.
//!
//! It ends with a MAC under the volume key, then a plain checksum. The checksum picks out a whole
//! copy before there is a key; until the MAC is verified, every field is bounded and none trusted.

use std::sync::Arc;

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::commit::Head;
use super::layout::Geometry;
use super::wire::{Reader, Writer};
use crate::crypto::keys::{self, SlotKey, VolumeKey};
use crate::units::{BLOCK_BYTES, StoreId};
use crate::{
    Crypt, Error, ErrorKind, Host, Integrity, JournalSize, KEY_BYTES, Message, NONCE_BYTES, Result,
    TAG_BYTES,
};

const MAGIC: &[u8; 12] = b"FlexCrypt\r\n\x1a";
const VERSION: u32 = 1;
/// No header has fields past this: the sectors from here to the MAC hold zeros.
pub(crate) const MAX_FIELD_BYTES: usize = 2560;
pub(crate) const MAC_AT: usize = BLOCK_BYTES - 64;
const CHECKSUM_AT: usize = BLOCK_BYTES - 32;

/// How many key slots a volume has.
pub(crate) const KEY_SLOTS: usize = 16;

/// What kind of secret opens a key slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretKind {
    /// Text that a person types.
    Passphrase = 1,
    /// The bytes of a file.
    KeyFile = 2,
    /// A generated recovery key.
    Recovery = 3,
}

/// The Argon2id parameters that turn a secret into the [`SlotKey`] of one slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySlot {
    /// What the secret is.
    pub kind: SecretKind,
    /// From 8 per lane up to 4 GiB.
    pub memory_kib: u32,
    /// 1 to 1024.
    pub passes: u32,
    /// 1 to 16.
    pub lanes: u32,
    /// Random.
    pub salt: [u8; 32],
}

impl KeySlot {
    fn is_bounded(&self) -> bool {
        (1..=16).contains(&self.lanes)
            && (8 * self.lanes..=4 << 20).contains(&self.memory_kib)
            && (1..=1024).contains(&self.passes)
    }
}

/// The volume key, sealed under a key that derives from a slot key and a fresh salt.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Wrapped {
    salt: [u8; 32],
    ciphertext: [u8; KEY_BYTES],
    tag: [u8; TAG_BYTES],
}

impl Wrapped {
    pub fn new(
        host: &dyn Host,
        crypt: &dyn Crypt,
        under: &SlotKey,
        key: &VolumeKey,
    ) -> Result<Self> {
        let mut salt = [0; 32];
        host.fill_random(&mut salt)?;
        let mut ciphertext = *key.expose();
        let mut batch = [Message::new([0; NONCE_BYTES], &mut ciphertext, &mut [])];
        crypt.seal(under.wrap_key(&salt).expose(), &mut batch);
        let tag = batch[0].tag;
        Ok(Self { salt, ciphertext, tag })
    }

    pub fn open(&self, crypt: &dyn Crypt, under: &SlotKey) -> Option<VolumeKey> {
        let mut key = Zeroizing::new(self.ciphertext);
        let message = Message::new([0; NONCE_BYTES], &mut key[..], &mut []).with_tag(self.tag);
        crypt.open(under.wrap_key(&self.salt).expose(), &mut [message]).ok()?;
        Some(VolumeKey::from_bytes(&key))
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self { salt: *reader.array()?, ciphertext: *reader.array()?, tag: *reader.array()? })
    }

    fn encode<'w, 'v>(&self, writer: &'w mut Writer<'v>) -> &'w mut Writer<'v> {
        writer.bytes(&self.salt).bytes(&self.ciphertext).bytes(&self.tag)
    }
}

/// A key slot in use.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct FilledSlot {
    pub parameters: KeySlot,
    pub wrapped: Wrapped,
}

impl FilledSlot {
    pub fn new(
        host: &dyn Host,
        crypt: &dyn Crypt,
        (parameters, slot_key): (&KeySlot, &SlotKey),
        key: &VolumeKey,
    ) -> Result<Self> {
        if !parameters.is_bounded() {
            return Err(Error::invalid(
                "a key slot takes 1 to 16 lanes, 8 KiB per lane up to 4 GiB, and 1 to 1024 passes",
            ));
        }
        Ok(Self {
            parameters: parameters.clone(),
            wrapped: Wrapped::new(host, crypt, slot_key, key)?,
        })
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let kinds = [SecretKind::Passphrase, SecretKind::KeyFile, SecretKind::Recovery];
        let kind = reader.u8()?;
        let parameters = KeySlot {
            kind: kinds.into_iter().find(|&known| known as u8 == kind)?,
            memory_kib: reader.u32()?,
            passes: reader.u32()?,
            lanes: reader.u32()?,
            salt: *reader.array()?,
        };
        parameters.is_bounded().then_some(Self { parameters, wrapped: Wrapped::decode(reader)? })
    }

    fn encode<'w, 'v>(&self, writer: &'w mut Writer<'v>) -> &'w mut Writer<'v> {
        let KeySlot { kind, memory_kib, passes, lanes, salt } = &self.parameters;
        writer.u8(*kind as u8).u32(*memory_kib).u32(*passes).u32(*lanes).bytes(salt);
        self.wrapped.encode(writer)
    }
}

#[derive(Clone)]
pub(crate) struct Header {
    /// New with every change.
    pub stamp: Head,
    /// The header that the root named when this one was written.
    pub based_on: Head,
    pub volume_id: [u8; 16],
    /// For those without a key. The root has the size that counts.
    pub size_bytes: u64,
    pub geometry: Geometry,
    pub metadata_crypt: String,
    pub slots: [Option<FilledSlot>; KEY_SLOTS],
    /// While the volume key is being replaced: the old one, wrapped under the new.
    pub old_key: Option<Wrapped>,
}

impl Header {
    /// The two stores of a volume have the same header but for `store`.
    pub fn encode(&self, key: &VolumeKey, store: StoreId) -> Vec<u8> {
        let mut block = Vec::with_capacity(BLOCK_BYTES);
        let journal = self.geometry.journal();
        let mut writer = Writer(&mut block);
        writer.bytes(MAGIC).u32(VERSION).u64(0).flag(store.0);
        self.based_on.encode(self.stamp.encode(&mut writer)).bytes(&self.volume_id);
        writer.u64(self.size_bytes).u32(self.geometry.nugget_bytes());
        writer.u32(self.geometry.extra_room_bytes() as u32);
        writer.u32(journal.data_blocks).u32(journal.log_blocks).u32(journal.spare_slots);
        writer.u8(self.geometry.integrity() as u8).text(&self.metadata_crypt);
        for slot in &self.slots {
            writer.optional(slot.as_ref(), |writer, slot| slot.encode(writer));
        }
        writer.optional(self.old_key.as_ref(), |writer, wrapped| wrapped.encode(writer));
        assert!(block.len() <= MAX_FIELD_BYTES, "the fields of a header fit its block");
        block.resize(MAC_AT, 0);
        block.extend(key.header_mac(&block));
        block.extend(keys::digest(&block));
        block
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let (stamp, based_on) = (Head::decode(reader)?, Head::decode(reader)?);
        let (volume_id, size_bytes) = (*reader.array()?, reader.u64()?);
        let (nugget_bytes, extra_room_bytes) = (reader.u32()?, reader.u32()?);
        let journal = JournalSize {
            data_blocks: reader.u32()?,
            log_blocks: reader.u32()?,
            spare_slots: reader.u32()?,
        };
        let schemes = [Integrity::Merkle, Integrity::Entropy, Integrity::Compress];
        let integrity = *schemes.get(usize::from(reader.u8()?))?;
        let geometry =
            Geometry::new(nugget_bytes, extra_room_bytes, journal).ok()?.with_integrity(integrity);
        let metadata_crypt = reader.text().filter(|name| is_crypt_name(name))?;
        let mut slots = [const { None }; KEY_SLOTS];
        for slot in &mut slots {
            *slot = reader.optional(FilledSlot::decode)?;
        }
        let old_key = reader.optional(Wrapped::decode)?;
        Some(Self {
            stamp,
            based_on,
            volume_id,
            size_bytes,
            geometry,
            metadata_crypt,
            slots,
            old_key,
        })
    }

    /// Whether `block` begins like the header just before or just after this one.
    pub fn is_neighbour_of(&self, block: &[u8]) -> bool {
        let mut reader = Reader(block);
        let mut read = || {
            reader.array().filter(|&magic| magic == MAGIC)?;
            reader.u32().zip(reader.u64()).zip(reader.flag())?;
            Some((Head::decode(&mut reader)?, Head::decode(&mut reader)?, *reader.array()?))
        };
        read().is_some_and(|(stamp, _, volume_id)| {
            volume_id == self.volume_id
                && stamp.version.abs_diff(self.stamp.version) == 1
                && stamp.digest != self.stamp.digest
        })
    }

    pub fn slot(&self, parameters: &KeySlot) -> Option<&FilledSlot> {
        self.slots.iter().flatten().find(|slot| slot.parameters == *parameters)
    }
}

/// An authentic header, with the keys that it leads to.
#[derive(Clone)]
pub(crate) struct KeyedHeader {
    pub header: Header,
    pub key: Arc<VolumeKey>,
    /// The root may still be sealed under this.
    pub old_key: Option<Arc<VolumeKey>>,
}

impl KeyedHeader {
    pub fn new(header: &Header, key: VolumeKey, crypt: &dyn Crypt) -> Self {
        let mut keyed = Self { header: header.clone(), key: Arc::new(key), old_key: None };
        keyed.adopt(header, crypt);
        keyed
    }

    /// Takes another header under the same key.
    pub fn adopt(&mut self, header: &Header, crypt: &dyn Crypt) {
        let old_key =
            header.old_key.as_ref().and_then(|old| old.open(crypt, &self.key.succession_key()));
        (self.header, self.old_key) = (header.clone(), old_key.map(Arc::new));
    }

    /// The keys that a root may be sealed under.
    pub fn keys(&self) -> impl Iterator<Item = &Arc<VolumeKey>> {
        [&self.key].into_iter().chain(&self.old_key)
    }

    pub fn block_for(&self, store: StoreId) -> Vec<u8> {
        self.header.encode(&self.key, store)
    }
}

/// Names are stored and later shown, so they are kept to plain characters.
pub(crate) fn is_crypt_name(name: &str) -> bool {
    (1..=32).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// A header that is whole, and that anyone could have written.
pub(crate) struct UnverifiedHeader {
    pub claims: Header,
    pub store: StoreId,
    block: Vec<u8>,
}

impl UnverifiedHeader {
    /// The error's kind tells a foreign block, a broken header and a newer one apart.
    pub fn parse(block: &[u8; BLOCK_BYTES]) -> Result<Self> {
        let mut reader = Reader(&block[..MAC_AT]);
        if reader.array() != Some(MAGIC) {
            return Err(not_a_volume(block));
        }
        let broken =
            || Error::damaged("both copies of the volume's header are damaged; restore a backup");
        // Every version keeps the checksum here, so that a flipped bit is not taken for a version.
        if keys::digest(&block[..CHECKSUM_AT]) != block[CHECKSUM_AT..] {
            return Err(broken());
        }
        let (version, features) = reader.u32().zip(reader.u64()).ok_or_else(broken)?;
        let newer = |what: String| {
            let message =
                format!("the volume has {what}, unknown to this release; upgrade FlexCrypt");
            Error::new(ErrorKind::NewerFormat, message)
        };
        if version != VERSION {
            return Err(newer(format!("format version {version}")));
        }
        if features != 0 {
            return Err(newer(format!("feature flag {}", features.trailing_zeros())));
        }
        let store = StoreId(reader.flag().ok_or_else(broken)?);
        Ok(Self {
            claims: Header::decode(&mut reader).ok_or_else(broken)?,
            store,
            block: block.to_vec(),
        })
    }

    pub fn verify(&self, key: &VolumeKey) -> Option<&Header> {
        let mac = key.header_mac(&self.block[..MAC_AT]);
        bool::from(mac.ct_eq(&self.block[MAC_AT..CHECKSUM_AT])).then_some(&self.claims)
    }
}

fn not_a_volume(block: &[u8]) -> Error {
    let message = if block.starts_with(b"LUKS\xba\xbe") {
        "this is a LUKS volume, not a FlexCrypt one; create a FlexCrypt volume and import its data"
    } else {
        "this is not a FlexCrypt volume; check the path, or make one with `flexcrypt create`"
    };
    Error::new(ErrorKind::NotAVolume, message)
}
